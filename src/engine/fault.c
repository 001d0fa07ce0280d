/* Spreads a failure to every rank. The rank that finds it tells all; none passes it on to another
 * host. */
#include "engine/fault.h"

#include <stdlib.h>
#include <string.h>

#include "engine/comm.h"

typedef enum note_kind {
    NOTE_CULPRIT, /* answers a stall: the sender is stalled too, behind `culprit` */
    NOTE_STALL,   /* the sender waits for the receiver in `call` */
    NOTE_FAILURE
} note_kind;

/* Only a failure is sent with its `error`. */
typedef struct note {
    int32_t kind;
    int32_t rank; /* the sender */
    int32_t culprit;
    int32_t status;
    shc_signature call;
    char error[SHC_ERROR_BYTES];
} note;

/* A stall for each lane, and as many answers. */
enum {
    BRIEF_NOTES = 2 * SHC_LANES
};

typedef struct shc_notes {
    note incoming;
    shc_transfer receive;
    note briefs[BRIEF_NOTES];
    note failure;
    int send_count;
    shc_transfer sends[]; /* of `briefs`, and then of `failure` to each rank */
} shc_notes;

static shc_status await_note(shc_comm *comm)
{
    shc_notes *notes = comm->fault.notes;
    return shc_comm_receive(comm, SHC_ANY_PEER, SHC_TAG_NOTE, &notes->incoming, sizeof(note),
                            &notes->receive);
}

shc_status shc_fault_open(shc_comm *comm)
{
    if (!comm->spans_hosts) {
        return SHC_OK;
    }
    comm->fault.notes =
        calloc(1, sizeof(shc_notes) + (size_t)(BRIEF_NOTES + comm->ranks) * sizeof(shc_transfer));
    if (comm->fault.notes == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a communicator of %d ranks",
                        comm->ranks);
    }
    comm->fault.notes->send_count = BRIEF_NOTES;
    return await_note(comm);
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
    shc_shm_announce_failure(&comm->shm, status, fault->error);
    shc_queue_fail(comm, status);
    if (comm->spans_hosts) {
        comm->network->has_strays = true;
    }
}

static void tell_other_hosts(shc_comm *comm)
{
    shc_notes *notes = comm->fault.notes;
    notes->failure =
        (note){.kind = NOTE_FAILURE, .rank = comm->rank, .status = (int32_t)comm->fault.status};
    shc_copy_text(notes->failure.error, sizeof notes->failure.error, comm->fault.error);
    size_t bytes = offsetof(note, error) + strlen(notes->failure.error) + 1;
    for (int rank = 0; rank < comm->ranks; rank++) {
        /* A rank that cannot be told has its own deadline. */
        if (!shc_placement_are_mates(comm->placement, comm->rank, rank)) {
            (void)shc_comm_send(comm, rank, SHC_TAG_NOTE, &notes->failure, bytes,
                                &notes->sends[notes->send_count++]);
        }
    }
}

void shc_fault_raise(shc_comm *comm, shc_status status)
{
    if (comm->fault.status == SHC_OK) {
        fail_on_this_host(comm, status, shc_last_error());
        if (comm->spans_hosts) {
            tell_other_hosts(comm);
        }
    }
}

/* A fault of the job is every rank's alike. One rank's own trouble is a peer's failure to others.
 */
static void adopt(shc_comm *comm, int rank, shc_status status, const char *error)
{
    if (comm->fault.status != SHC_OK) {
        return;
    }
    if (status != SHC_ERR_MISMATCH && status != SHC_ERR_DEADLOCK && status != SHC_ERR_TIMEOUT &&
        status != SHC_ERR_PEER) {
        status = shc_fail(SHC_ERR_PEER, "rank %d (%s) failed: %s", rank,
                          shc_comm_host_name(comm, rank), error);
        error = shc_last_error();
    }
    fail_on_this_host(comm, status, error);
}

shc_status shc_fault_adopt_from_mate(shc_comm *comm, int mate)
{
    const shc_board *board = comm->shm.mates[mate].board;
    adopt(comm, shc_comm_mate_rank(comm, mate), (shc_status)atomic_load(&board->status),
          board->error);
    return shc_fault_status(comm);
}

/* Stalls are told again and again, so a note that finds its place taken is dropped. */
static shc_status send_brief(shc_comm *comm, int place, int rank, const note *brief)
{
    shc_notes *notes = comm->fault.notes;
    if (notes->sends[place].state == SHC_TRANSFER_ACTIVE) {
        return SHC_OK;
    }
    notes->briefs[place] = *brief;
    return shc_comm_send(comm, rank, SHC_TAG_NOTE, &notes->briefs[place], offsetof(note, error),
                         &notes->sends[place]);
}

shc_status shc_fault_send_stall(shc_comm *comm, int lane, int rank, const shc_signature *call)
{
    return send_brief(comm, lane, rank,
                      &(note){.kind = NOTE_STALL, .rank = comm->rank, .call = *call});
}

static shc_status send_answer(shc_comm *comm, int rank, const note *answer)
{
    int place = SHC_LANES;
    while (place + 1 < BRIEF_NOTES &&
           comm->fault.notes->sends[place].state == SHC_TRANSFER_ACTIVE) {
        place++;
    }
    return send_brief(comm, place, rank, answer);
}

shc_status shc_fault_send_aside(shc_comm *comm, int rank, const shc_signature *call)
{
    return send_answer(comm, rank, &(note){.kind = NOTE_STALL, .rank = comm->rank, .call = *call});
}

static shc_status answer_stall(shc_comm *comm, const note *stall)
{
    SHC_TRY(shc_watch_compare(comm, &stall->call, stall->rank));
    note answer = {.kind = NOTE_CULPRIT, .rank = comm->rank, .culprit = shc_watch_culprit(comm)};
    if (answer.culprit < 0 || comm->watch.is_leaving) {
        return SHC_OK;
    }
    return send_answer(comm, stall->rank, &answer);
}

static shc_status act_on(shc_comm *comm, note *incoming)
{
    if (incoming->kind == NOTE_STALL) {
        return answer_stall(comm, incoming);
    }
    if (incoming->kind == NOTE_CULPRIT) {
        shc_watch_hear(comm, incoming->rank, incoming->culprit);
    } else {
        incoming->error[sizeof incoming->error - 1] = '\0';
        adopt(comm, incoming->rank, (shc_status)incoming->status, incoming->error);
    }
    return SHC_OK;
}

static shc_status read_note(shc_comm *comm)
{
    shc_notes *notes = comm->fault.notes;
    note *incoming = &notes->incoming;
    bool whole = notes->receive.state == SHC_TRANSFER_DONE;
    notes->receive.state = SHC_TRANSFER_IDLE;
    if (!whole || incoming->rank < 0 || incoming->rank >= comm->ranks ||
        incoming->culprit >= comm->ranks) {
        return shc_fail(SHC_ERR_PEER, "the network garbled a message to rank %d on \"%s\"",
                        comm->rank, comm->name);
    }
    shc_status status = comm->fault.status == SHC_OK ? act_on(comm, incoming) : SHC_OK;
    if (status != SHC_OK) {
        shc_fault_raise(comm, status);
    }
    return await_note(comm);
}

void shc_fault_listen(shc_comm *comm)
{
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
