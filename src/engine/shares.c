/* Lets the ranks of a host map each other's device memory. */
#include <stdlib.h>

#include "engine/comm.h"
#include "engine/exchange.h"

/* Staging gives the same results far more slowly, which nobody should have to find out alone. */
static void warn_of_staging(shc_comm *comm)
{
    if (!comm->engine->has_warned_of_ipc) {
        comm->engine->has_warned_of_ipc = true;
        shc_warn("warning: rank %d (%s) cannot use CUDA IPC, so its host's GPUs exchange data "
                 "through host memory (SHC_CUDA_IPC=off does so silently): %s",
                 comm->engine->job_rank, shc_comm_host_name(comm, comm->rank), shc_last_error());
    }
}

shc_status shc_shares_open(shc_comm *comm, shc_shares *shares, size_t bytes, shc_export *export)
{
    shares->mappings = calloc((size_t)comm->shm.size, sizeof(shc_mapping *));
    if (shares->mappings == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %d host-mates", comm->shm.size);
    }
    shc_mapping **own = &shares->mappings[comm->shm.self];
    shc_status status = shc_gpu_share(comm->gpu.gpu, bytes, own);
    if (status != SHC_OK) {
        return shc_fail(status, "cannot allocate %zu bytes on GPU %d: %s", bytes,
                        shc_gpu_ordinal(comm->gpu.gpu), shc_last_error());
    }
    if (comm->shm.size > 1 && comm->settings.cuda_ipc != SHC_IPC_OFF &&
        shc_gpu_export_share(comm->gpu.gpu, *own, export) != SHC_OK) {
        warn_of_staging(comm);
    }
    return SHC_OK;
}

bool shc_shares_map(shc_comm *comm, shc_shares *shares, int mate, const shc_export *export)
{
    if (shares->mappings == NULL || mate == comm->shm.self) {
        return shares->mappings != NULL;
    }
    if (export->bytes == 0 || comm->settings.cuda_ipc == SHC_IPC_OFF) {
        return false;
    }
    atomic_store(&shc_shm_own_board(&comm->shm)->gpu.has_mappings, true);
    if (shc_gpu_map(comm->gpu.gpu, export, &shares->mappings[mate]) != SHC_OK) {
        warn_of_staging(comm);
    }
    return shares->mappings[mate] != NULL;
}

void shc_shares_leave_mates(shc_comm *comm, shc_shares *shares)
{
    for (int mate = 0; shares->mappings != NULL && mate < comm->shm.size; mate++) {
        if (mate != comm->shm.self && !comm->gpu.has_lost_work) {
            shc_gpu_unmap(comm->gpu.gpu, &shares->mappings[mate], false);
        }
    }
}

void shc_shares_close(shc_comm *comm, shc_shares *shares)
{
    if (shares->mappings != NULL && !comm->gpu.has_lost_memory) {
        shc_gpu_unmap(comm->gpu.gpu, &shares->mappings[comm->shm.self], false);
    }
    free(shares->mappings);
    *shares = (shc_shares){0};
}

typedef struct offer {
    shc_export export;
    uint64_t has_mapped; /* all its mates' */
} offer;

static shc_status exchange(shc_comm *comm, const char *function, shc_shares *shares, offer *offers)
{
    offer *own = &offers[comm->rank];
    SHC_TRY(shc_exchange_gather(comm, function, own, offers, sizeof *own));
    shc_engine_enter(comm->engine);
    own->has_mapped = true;
    for (int mate = 0; mate < comm->shm.size && own->has_mapped; mate++) {
        own->has_mapped =
            shc_shares_map(comm, shares, mate, &offers[shc_comm_mate_rank(comm, mate)].export);
    }
    shc_engine_leave(comm->engine);
    SHC_TRY(shc_exchange_gather(comm, function, own, offers, sizeof *own));
    shares->is_common = true;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        shares->is_common &= offers[shc_comm_mate_rank(comm, mate)].has_mapped != 0;
    }
    return SHC_OK;
}

shc_status shc_shares_exchange(shc_comm *comm, const char *function, shc_shares *shares,
                               size_t bytes)
{
    uint8_t any_has_gpu = bytes > 0;
    SHC_TRY(shc_exchange_reduce(comm, function, &any_has_gpu, 1, SHC_U8, SHC_MAX));
    if (!any_has_gpu) {
        return SHC_OK;
    }
    offer *offers = calloc((size_t)comm->ranks, sizeof *offers);
    shc_status status = SHC_OK;
    if (offers == NULL) {
        status = shc_fail(SHC_ERR_MEMORY, "out of memory for a list of %d ranks", comm->ranks);
    } else if (bytes > 0) {
        shc_engine_enter(comm->engine);
        status = shc_shares_open(comm, shares, bytes, &offers[comm->rank].export);
        shc_engine_leave(comm->engine);
    }
    status = shc_exchange_agree(comm, function, status);
    if (status == SHC_OK && offers != NULL) {
        status = exchange(comm, function, shares, offers);
    }
    free(offers);
    return status;
}
