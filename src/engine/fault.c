/* Spreads a failure to every rank. The rank that finds it tells the next 64 in the ring, and beyond
 * those the ones at a power of two. In a job that is larger, whoever is told does the same. */
#include "engine/fault.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/comm.h"

enum {
    TOLD_DIRECTLY = 64,
    MOST_NOTES = TOLD_DIRECTLY + 16
};

_Static_assert((TOLD_DIRECTLY << (MOST_NOTES - TOLD_DIRECTLY)) >= SHC_MOST_RANKS, "too few notes");

typedef struct note {
    int32_t rank; /* the sender */
    int32_t status;
    char error[SHC_ERROR_BYTES];
} note;

typedef struct shc_notes {
    note incoming;
    shc_transfer receive;
    bool is_connected;
    note failure;
    int send_count;
    shc_transfer sends[MOST_NOTES]; /* of `failure` */
} shc_notes;

static shc_status await_note(shc_comm *comm)
{
    shc_notes *notes = comm->fault.notes;
    notes->is_connected = true;
    return shc_comm_receive(comm, SHC_ANY_PEER, SHC_TAG_NOTE, NULL, &notes->incoming, sizeof(note),
                            &notes->receive);
}

static void count_fault(shc_engine *engine, shc_status status, const char *summary,
                        bool must_spread)
{
    engine->faults++;
    engine->fault.status = status;
    engine->fault.must_spread = must_spread;
    shc_copy_text(engine->fault.summary, sizeof engine->fault.summary, summary);
}

uint64_t shc_fault_count(shc_engine *engine)
{
    const shc_sentence *sentence = atomic_load_explicit(&engine->sentence, memory_order_acquire);
    if (sentence != engine->heeded && shc_now_ns() >= atomic_load(&sentence->due_ns)) {
        engine->heeded = sentence;
        count_fault(engine, sentence->status, sentence->summary, sentence->must_spread);
    }
    return engine->faults;
}

shc_status shc_fault_open(shc_comm *comm)
{
    comm->fault.spared = shc_fault_count(comm->engine);
    if (!comm->spans_hosts) {
        return SHC_OK;
    }
    comm->fault.notes = calloc(1, sizeof(shc_notes));
    if (comm->fault.notes == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a communicator of %d ranks",
                        comm->ranks);
    }
    return SHC_OK;
}

void shc_fault_connect(shc_comm *comm)
{
    shc_status status = comm->spans_hosts ? await_note(comm) : SHC_OK;
    if (status != SHC_OK) {
        shc_fault_raise(comm, status);
    }
}

void shc_fault_close(shc_comm *comm)
{
    shc_notes *notes = comm->fault.notes;
    if (notes == NULL) {
        return;
    }
    bool released = shc_comm_abandon(comm, &notes->receive);
    for (int i = 0; i < notes->send_count; i++) {
        released &= shc_comm_abandon(comm, &notes->sends[i]);
    }
    if (notes->is_connected && comm->fault.status != SHC_OK && comm->network->ops->retire != NULL) {
        comm->network->ops->retire(comm->network, comm->addresses[comm->rank].first_tag, SHC_TAGS);
    }
    if (released) {
        free(notes);
    }
}

shc_status shc_fault_status(const shc_comm *comm)
{
    return comm->fault.status == SHC_OK ? SHC_OK
                                        : shc_fail(comm->fault.status, "%s", comm->fault.error);
}

static void fail_on_this_host(shc_comm *comm, shc_status status, const char *error)
{
    shc_fault *fault = &comm->fault;
    fault->status = status;
    shc_copy_text(fault->error, sizeof fault->error, error);
    shc_recorder_set_failure(comm->engine->recorder, status, fault->error);
    shc_recorder_fail_comm(comm->watch.timer.entry);
    shc_disputes_close(comm);
    shc_shm_announce_failure(&comm->shm, status, fault->error);
    shc_queue_fail(comm, status);
    shc_messages_fail(comm, status);
    if (comm->gpu.gpu != NULL) {
        shc_comm_show_gpu_work(comm);
    }
    if (comm->spans_hosts) {
        comm->network->has_strays = true;
    }
}

static void tell_other_hosts(shc_comm *comm)
{
    shc_notes *notes = comm->fault.notes;
    notes->failure = (note){.rank = comm->rank, .status = (int32_t)comm->fault.status};
    shc_copy_text(notes->failure.error, sizeof notes->failure.error, comm->fault.error);
    size_t bytes = offsetof(note, error) + strlen(notes->failure.error) + 1;
    int position = comm->placement->seats[comm->rank].position;
    for (int distance = 1; distance < comm->ranks;
         distance += distance < TOLD_DIRECTLY ? 1 : distance) {
        int rank = comm->placement->ring[(position + distance) % comm->ranks];
        /* A rank that cannot be told has its own deadline. */
        if (!shc_placement_are_mates(comm->placement, comm->rank, rank)) {
            (void)shc_comm_send(comm, rank, SHC_TAG_NOTE, NULL, &notes->failure, bytes,
                                &notes->sends[notes->send_count++]);
        }
    }
}

void shc_fault_heed(shc_comm *comm)
{
    shc_engine *engine = comm->engine;
    if (comm->fault.abort_is_due && comm->fault.status == SHC_OK) {
        shc_fault_raise(comm, shc_fail(SHC_ERR_ABORTED, "%s", comm->fault.error));
    }
    if (shc_fault_count(engine) != comm->fault.spared && comm->fault.status == SHC_OK &&
        !comm->watch.is_hidden) {
        fail_on_this_host(comm, engine->fault.status, engine->fault.summary);
        if (engine->fault.must_spread && comm->spans_hosts) {
            tell_other_hosts(comm);
        }
    }
}

/* A fault of the job fails all communicators, even if no watchdog has brought the news. If one has,
 * and its sentence is not due yet, that is the same fault and not another. A rank's own trouble is
 * one to its peers, so it must not go on to wait for them in its other communicators. */
static void fail(shc_comm *comm, shc_status status, const char *error)
{
    shc_engine *engine = comm->engine;
    if (status != SHC_ERR_ABORTED) {
        engine->heeded = atomic_load_explicit(&engine->sentence, memory_order_acquire);
        count_fault(engine, status, error, !shc_is_fault_of_job(status));
    }
    fail_on_this_host(comm, status, error);
}

void shc_fault_raise(shc_comm *comm, shc_status status)
{
    if (comm->fault.status == SHC_OK) {
        fail(comm, status, shc_last_error());
        if (comm->spans_hosts) {
            tell_other_hosts(comm);
        }
    }
}

void shc_fault_abort(shc_comm *comm, const char *reason)
{
    shc_fault *fault = &comm->fault;
    if (fault->status != SHC_OK || fault->abort_is_due) {
        return;
    }
    bool has_reason = reason != NULL && reason[0] != '\0';
    snprintf(fault->error, sizeof fault->error, "rank %d (%s) has aborted \"%s\"%s%.1000s",
             comm->engine->job_rank, shc_comm_host_name(comm, comm->rank), comm->name,
             has_reason ? ": " : "", has_reason ? reason : "");
    fault->abort_is_due = true;
    /* With MPI_THREAD_SERIALIZED, another thread may be in MPI now. */
    const shc_network *network = comm->network;
    if (!comm->spans_hosts || network->any_thread ||
        (network->one_thread && shc_network_admits_caller(network))) {
        shc_fault_heed(comm);
    }
}

static void adopt(shc_comm *comm, int rank, shc_status status, const char *error)
{
    if (comm->fault.status != SHC_OK) {
        return;
    }
    if (status != SHC_ERR_ABORTED) {
        status =
            shc_fail_after(comm->job_ranks[rank], shc_comm_host_name(comm, rank), status, error);
        error = shc_last_error();
    }
    fail(comm, status, error);
    if (comm->spans_hosts && comm->ranks > TOLD_DIRECTLY + 1) {
        tell_other_hosts(comm);
    }
}

shc_status shc_fault_drop_out(shc_comm *comm, shc_status status)
{
    shc_fault_raise(comm,
                    shc_fail(status, "%s, midway through a call on \"%s\", so the job cannot go on",
                             shc_last_error(), comm->name));
    return shc_fault_status(comm);
}

shc_status shc_fault_adopt_from_mate(shc_comm *comm, int mate)
{
    const shc_board *board = comm->shm.mates[mate].board;
    adopt(comm, shc_comm_mate_rank(comm, mate), (shc_status)atomic_load(&board->status),
          board->error);
    return shc_fault_status(comm);
}

static shc_status read_note(shc_comm *comm)
{
    shc_notes *notes = comm->fault.notes;
    note *incoming = &notes->incoming;
    bool whole = notes->receive.state == SHC_TRANSFER_DONE;
    notes->receive.state = SHC_TRANSFER_IDLE;
    if (!whole || incoming->rank < 0 || incoming->rank >= comm->ranks) {
        return shc_fail(SHC_ERR_PEER, "the network garbled a message to rank %d on \"%s\"",
                        comm->rank, comm->name);
    }
    incoming->error[sizeof incoming->error - 1] = '\0';
    adopt(comm, incoming->rank, (shc_status)incoming->status, incoming->error);
    return await_note(comm);
}

void shc_fault_listen(shc_comm *comm)
{
    shc_fault_heed(comm);
    int alarm = atomic_load(&comm->shm.mates[comm->shm.self].board->alarm);
    if (alarm != 0 && comm->fault.status == SHC_OK) {
        shc_fault_adopt_from_mate(comm, alarm - 1);
    }
    /* A failed rank goes on receiving, so that others who found the fault can finish sending. */
    const shc_notes *notes = comm->fault.notes;
    if (notes != NULL && notes->receive.state != SHC_TRANSFER_ACTIVE &&
        notes->receive.state != SHC_TRANSFER_IDLE) {
        shc_status status = read_note(comm);
        if (status != SHC_OK) {
            shc_fault_raise(comm, status);
        }
    }
}

bool shc_fault_is_sending(const shc_comm *comm)
{
    const shc_notes *notes = comm->fault.notes;
    for (int i = 0; notes != NULL && i < notes->send_count; i++) {
        if (notes->sends[i].state == SHC_TRANSFER_ACTIVE) {
            return true;
        }
    }
    return false;
}
