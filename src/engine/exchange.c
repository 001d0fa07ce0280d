/* Blocking collectives for the library's own use. */
#include "engine/exchange.h"

#include "engine/comm.h"

shc_status shc_exchange(shc_comm *comm, const shc_call *call)
{
    SHC_TRY(shc_comm_check_caller(comm));
    shc_engine_enter(comm->engine);
    shc_status status = shc_request_run(comm, call);
    shc_engine_leave(comm->engine);
    return status;
}

static shc_status exchange_within(shc_comm *comm, const char *function, shc_call call)
{
    call.options = &(shc_options){.size = sizeof(shc_options), .label = function};
    call.is_internal = true;
    return shc_exchange(comm, &call);
}

shc_status shc_exchange_barrier(shc_comm *comm, const char *function)
{
    return exchange_within(comm, function, (shc_call){.kind = SHC_CALL_BARRIER, .dtype = SHC_U8});
}

shc_status shc_exchange_gather(shc_comm *comm, const char *function, const void *send, void *recv,
                               size_t bytes)
{
    return exchange_within(
        comm, function,
        (shc_call){.kind = SHC_CALL_ALL_GATHER, .buffer = {send, recv, bytes}, .dtype = SHC_U8});
}

shc_status shc_exchange_broadcast(shc_comm *comm, const char *function, void *data, size_t bytes,
                                  int root)
{
    return exchange_within(comm, function,
                           (shc_call){.kind = SHC_CALL_BROADCAST,
                                      .buffer = {data, data, bytes},
                                      .dtype = SHC_U8,
                                      .root = root});
}

shc_status shc_exchange_reduce(shc_comm *comm, const char *function, void *data, size_t count,
                               shc_dtype dtype, shc_op op)
{
    return exchange_within(
        comm, function,
        (shc_call){
            .kind = SHC_CALL_ALL_REDUCE, .buffer = {data, data, count}, .dtype = dtype, .op = op});
}

void shc_exchange_blame(int job_rank, const char *host_name, const char *error)
{
    shc_set_error("rank %d (%s): %s", job_rank, host_name, error);
}

shc_status shc_exchange_agree(shc_comm *comm, const char *function, shc_status status)
{
    struct {
        int32_t status;
        char error[SHC_ERROR_BYTES];
    } outcome = {.status = (int32_t)status};
    shc_copy_text(outcome.error, sizeof outcome.error, status == SHC_OK ? "" : shc_last_error());

    int32_t failed = status == SHC_OK ? comm->ranks : comm->rank;
    SHC_TRY(shc_exchange_reduce(comm, function, &failed, 1, SHC_I32, SHC_MIN));
    if (failed == comm->ranks) {
        return status;
    }
    SHC_TRY(shc_exchange_broadcast(comm, function, &outcome, sizeof outcome, failed));
    shc_exchange_blame(comm->job_ranks[failed], shc_comm_host_name(comm, failed), outcome.error);
    return (shc_status)outcome.status;
}
