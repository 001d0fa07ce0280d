/* A communicator's plumbing, and its end. */
#include "engine/comm.h"

#include <stdlib.h>

#include "engine/open.h"
#include "engine/progress.h"

int shc_comm_rank(const shc_comm *comm)
{
    return comm != NULL ? comm->rank : -1;
}

int shc_comm_size(const shc_comm *comm)
{
    return comm != NULL ? comm->ranks : -1;
}

const shc_placement *shc_comm_placement(const shc_comm *comm)
{
    return comm->placement;
}

const shc_settings *shc_comm_settings(const shc_comm *comm)
{
    return &comm->settings;
}

shc_transport_id shc_comm_transport(const shc_comm *comm)
{
    return comm->spans_hosts ? comm->network->transport : SHC_TRANSPORT_AUTO;
}

shc_upkeep shc_comm_upkeep(const shc_comm *comm)
{
    shc_engine *engine = comm->engine;
    shc_engine_enter(engine);
    shc_upkeep upkeep = {engine->recorder->calls, shc_watchdog_cpu_ns(engine->watchdog)};
    shc_engine_leave(engine);
    return upkeep;
}

shc_status shc_comm_check_caller(const shc_comm *comm)
{
    SHC_TRY(shc_engine_check_process(comm->engine));
    const shc_network *brought = comm->brought;
    SHC_TRY(brought != NULL && brought->ops->check != NULL ? brought->ops->check(brought) : SHC_OK);
    if (comm->spans_hosts && !shc_network_admits_caller(comm->network)) {
        return shc_fail(SHC_ERR_STATE,
                        "\"%s\" spans hosts, and MPI was started for its main thread alone: call "
                        "from that thread, or ask for MPI_THREAD_MULTIPLE",
                        comm->name);
    }
    return SHC_OK;
}

shc_status shc_comm_send(shc_comm *comm, int rank, int tag, shc_gpu *gpu, void *data, size_t bytes,
                         shc_transfer *transfer)
{
    const shc_address *address = &comm->addresses[rank];
    *transfer = (shc_transfer){.peer = address->peer,
                               .tag = address->first_tag + tag,
                               .data = data,
                               .gpu = gpu,
                               .bytes = bytes};
    return comm->network->ops->send(comm->network, transfer);
}

shc_status shc_comm_receive(shc_comm *comm, int rank, int tag, shc_gpu *gpu, void *data,
                            size_t bytes, shc_transfer *transfer)
{
    *transfer =
        (shc_transfer){.peer = rank == SHC_ANY_PEER ? SHC_ANY_PEER : comm->addresses[rank].peer,
                       .tag = comm->addresses[comm->rank].first_tag + tag,
                       .data = data,
                       .gpu = gpu,
                       .bytes = bytes};
    return comm->network->ops->receive(comm->network, transfer);
}

bool shc_comm_abandon(shc_comm *comm, shc_transfer *transfer)
{
    bool released = transfer->state != SHC_TRANSFER_ACTIVE ||
                    comm->network->ops->abandon(comm->network, transfer);
    transfer->state = SHC_TRANSFER_IDLE;
    comm->gpu.has_lost_memory |= !released && transfer->gpu != NULL;
    return released;
}

/* Closing may wait for peers, so the other communicators must be free to run. */
void shc_comm_leave_network(shc_comm *comm, shc_network *network)
{
    shc_engine *engine = comm->engine;
    if (network == NULL) {
        return;
    }
    if (engine != NULL) {
        shc_engine_enter(engine);
    }
    bool is_last = --network->users == 0;
    if (engine != NULL) {
        for (int nics = 0; is_last && nics < SHC_NIC_CHOICES; nics++) {
            engine->ucx[nics] = engine->ucx[nics] == network ? NULL : engine->ucx[nics];
        }
        shc_engine_leave(engine);
    }
    if (is_last) {
        network->ops->close(network);
    }
}

void shc_comm_add_service(shc_comm *comm, shc_service *service)
{
    service->next = comm->services;
    comm->services = service;
}

bool shc_comm_is_busy(const shc_comm *comm)
{
    bool busy = comm->queue.oldest != NULL || comm->gpu.awaited != NULL;
    for (const shc_service *service = comm->services; service != NULL && !busy;
         service = service->next) {
        busy = service->ops->is_busy(service);
    }
    return busy;
}

/* Takes the communicator out of its engine and off its network. */
static void withdraw(shc_comm *comm)
{
    shc_comm **link = &comm->engine->comms;
    while (*link != NULL && *link != comm) {
        link = &(*link)->next;
    }
    if (*link != NULL) {
        *link = comm->next;
    }
    for (shc_service *service = comm->services, *next; service != NULL; service = next) {
        next = service->next;
        if (service->ops->close != NULL) {
            service->ops->close(service);
        }
    }
    shc_fault_close(comm);
    shc_watch_close(comm);
    if (comm->spans_hosts && comm->network != NULL && comm->shm.size > 0) {
        shc_network_unregister(comm->network, comm->shm.mates[comm->shm.self].segment);
    }
}

void shc_comm_free(shc_comm *comm)
{
    if (comm->engine != NULL) {
        shc_engine_enter(comm->engine);
        withdraw(comm);
        shc_engine_leave(comm->engine);
    }
    shc_comm_leave_network(comm, comm->network);
    shc_comm_leave_network(comm, comm->brought);
    if (comm->engine != NULL) {
        shc_engine_release(comm->engine);
    }
    shc_comm_close_gpu(comm);
    shc_queue_free(&comm->queue);
    shc_programs_free(&comm->programs, comm->ranks);
    for (int lane = 0; lane < SHC_LANES; lane++) {
        free(comm->lanes[lane].slice.ends);
    }
    shc_heap_close(comm);
    shc_shm_close(&comm->shm);
    shc_placement_free(comm->placement);
    free(comm->addresses);
    free(comm->job_ranks);
    free(comm);
}

static bool is_quiet(const shc_comm *comm, const void *unused)
{
    (void)unused;
    return !shc_comm_is_busy(comm);
}

static shc_status await_quiet(shc_comm *comm)
{
    shc_engine_enter(comm->engine);
    shc_status status = shc_progress_until(comm, is_quiet, NULL);
    shc_engine_leave(comm->engine);
    return status;
}

/* The conclusion checks that all ranks have made the same calls. What this rank still has on the
 * network after that has been received, and only needs to be seen to end. */
static shc_status say_goodbye(shc_comm *comm, const char *function)
{
    SHC_TRY(shc_messages_conclude(comm, function));
    return await_quiet(comm);
}

shc_status shc_comm_end(shc_comm *comm, const char *function)
{
    if (comm == NULL) {
        return SHC_OK;
    }
    SHC_TRY(shc_comm_check_caller(comm));
    shc_status status = say_goodbye(comm, function);
    if (status != SHC_OK) {
        shc_engine_enter(comm->engine);
        shc_fault_raise(comm, status);
        shc_progress_flush_failure(comm);
        status = shc_fault_status(comm);
        shc_engine_leave(comm->engine);
    }
    shc_comm_free(comm);
    return status;
}

shc_status shc_comm_part(shc_comm *comm)
{
    SHC_TRY(await_quiet(comm));
    shc_comm_unmap_mates(comm);
    return SHC_OK;
}

void shc_comm_leave(shc_comm *comm)
{
    (void)await_quiet(comm); /* its calls have returned any failure */
    shc_comm_free(comm);
}

shc_status shc_comm_destroy(shc_comm *comm)
{
    SHC_NOTE_CALLER();
    return shc_comm_end(comm, __func__);
}

shc_status shc_comm_abort(shc_comm *comm, const char *reason)
{
    SHC_REQUIRE(comm);
    SHC_TRY(shc_engine_check_process(comm->engine));
    shc_engine_enter(comm->engine);
    shc_fault_abort(comm, reason);
    shc_engine_leave(comm->engine);
    return SHC_OK;
}
