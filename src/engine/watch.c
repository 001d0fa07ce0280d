/* Mismatches and deadlines.
 *
 * Ranks that disagree may send each other nothing. So a stalled rank shows its call to its
 * host-mates and to the ranks it waits for. Schedules cannot deadlock among ranks that agree, so
 * some chain of waits leads to one that does not, and that rank sees the difference.
 *
 * The same chain leads to a rank that has not come. Each stalled rank passes back whom it found at
 * the end, so that a warning or a timeout names that rank and not a neighbour who did no wrong. */
#include "engine/watch.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "engine/comm.h"

#define FIRST_COMPARISON_NS (250 * SHC_MILLISECOND)
#define LONGEST_COMPARISON_GAP_NS (2 * SHC_SECOND)
#define STRANGER_PATIENCE_NS (2 * SHC_SECOND)
/* Time in which nobody looked, as when the job was suspended, counts for no more than this. */
#define LONGEST_UNSEEN_NS SHC_SECOND

enum {
    WHAT_BYTES = SHC_SIGNATURE_TEXT_BYTES + 128
};

static shc_status mismatch(const shc_comm *comm, const shc_signature *ours,
                           const shc_signature *theirs, int rank)
{
    /* Lower rank first, so that both sides tell the same story. */
    int us = comm->rank > rank;
    int ranks[2];
    char calls[2][SHC_SIGNATURE_TEXT_BYTES];
    ranks[us] = comm->rank;
    ranks[!us] = rank;
    shc_signature_describe(ours, calls[us]);
    shc_signature_describe(theirs, calls[!us]);
    return shc_fail(SHC_ERR_MISMATCH,
                    "mismatch: at call %" PRIu64
                    " on \"%s\", rank %d (%s) calls %s, but rank %d (%s) calls %s. %s.",
                    ours->sequence, comm->name, ranks[0], shc_comm_host_name(comm, ranks[0]),
                    calls[0], ranks[1], shc_comm_host_name(comm, ranks[1]), calls[1],
                    shc_signature_difference(ours, theirs));
}

static void note_stranger(shc_watch *watch, const shc_signature *ours, const shc_signature *theirs,
                          int rank)
{
    if (!watch->has_stranger || ours->sequence < watch->expected.sequence) {
        watch->has_stranger = true;
        watch->stranger_rank = rank;
        watch->stranger = *theirs;
        watch->expected = *ours;
    }
}

static shc_status show_suspect(shc_comm *comm, int rank)
{
    const shc_signature *suspect = shc_queue_recall(&comm->queue, comm->watch.suspect);
    if (suspect == NULL) {
        return SHC_OK;
    }
    shc_shm_show_stall(&comm->shm, suspect);
    return shc_placement_are_mates(comm->placement, comm->rank, rank)
               ? SHC_OK
               : shc_fault_send_aside(comm, rank, suspect);
}

shc_status shc_watch_compare(shc_comm *comm, const shc_signature *theirs, int rank)
{
    shc_watch *watch = &comm->watch;
    const shc_signature *ours = shc_queue_recall(&comm->queue, theirs->sequence);
    if (ours != NULL && !shc_signature_same_call(ours, theirs)) {
        return mismatch(comm, ours, theirs, rank);
    }
    if (ours == NULL || ours->past == theirs->past ||
        (watch->suspect != 0 && watch->suspect < ours->sequence)) {
        return SHC_OK;
    }
    note_stranger(watch, ours, theirs, rank);
    watch->suspect = ours->sequence - 1;
    return show_suspect(comm, rank);
}

shc_status shc_watch_stranger(shc_comm *comm, const shc_signature *ours,
                              const shc_signature *theirs, int rank)
{
    note_stranger(&comm->watch, ours, theirs, rank);
    return shc_watch_compare(comm, theirs, rank);
}

static shc_status compare_with_others(shc_comm *comm)
{
    if (comm->watch.suspect != 0) {
        SHC_TRY(show_suspect(comm, comm->watch.stranger_rank));
    } else if (comm->queue.oldest != NULL) {
        shc_shm_show_stall(&comm->shm, &comm->queue.oldest->signature);
    }
    for (int i = 0; i < SHC_LANES; i++) {
        const shc_lane *lane = &comm->lanes[i];
        if (lane->request != NULL && lane->step->remote) {
            SHC_TRY(shc_fault_send_stall(comm, i, lane->step->peer, &lane->request->signature));
        }
    }
    return SHC_OK;
}

static shc_status compare_with_mates(shc_comm *comm)
{
    for (int mate = 0; mate < comm->shm.size; mate++) {
        shc_signature theirs;
        if (shc_shm_read_stall(&comm->shm, mate, &theirs)) {
            SHC_TRY(shc_watch_compare(comm, &theirs, shc_comm_mate_rank(comm, mate)));
        }
    }
    return SHC_OK;
}

/* The rank that holds up the oldest wave, or else keeps the next from starting. */
static int find_blocker(shc_comm *comm)
{
    for (unsigned age = 0; age < SHC_LANES; age++) {
        const shc_lane *lane = &comm->lanes[(comm->queue.waves + age) % SHC_LANES];
        if (lane->request != NULL) {
            return lane->step->peer;
        }
    }
    int mate = shc_shm_lane_holder(&comm->shm, (int)(comm->queue.waves % SHC_LANES));
    return mate < 0 ? -1 : shc_comm_mate_rank(comm, mate);
}

/* Returns the rank that this one waits for, or -1, and writes what for. */
static int find_awaited(shc_comm *comm, char *what)
{
    int awaited = -1;
    what[0] = '\0';
    for (shc_service *service = comm->services; service != NULL && awaited < 0;
         service = service->next) {
        awaited = service->ops->waits_for != NULL
                      ? service->ops->waits_for(service, what, WHAT_BYTES)
                      : -1;
    }
    if (awaited < 0 && comm->queue.oldest != NULL) {
        char call[SHC_SIGNATURE_TEXT_BYTES];
        shc_signature_describe(&comm->queue.oldest->signature, call);
        snprintf(what, WHAT_BYTES, " in call %" PRIu64 ", %s,",
                 comm->queue.oldest->signature.sequence, call);
        awaited = find_blocker(comm);
    }
    return awaited;
}

static void show_culprit(const shc_comm *comm, int culprit)
{
    atomic_store(&comm->shm.mates[comm->shm.self].board->culprit, 1 + culprit);
}

static void follow_waits(shc_comm *comm)
{
    shc_watch *watch = &comm->watch;
    char what[WHAT_BYTES];
    int awaited = find_awaited(comm, what);
    if (awaited != watch->awaited) {
        watch->awaited = watch->culprit = awaited;
    }
    if (awaited >= 0 && shc_placement_are_mates(comm->placement, comm->rank, awaited)) {
        int theirs = atomic_load(&comm->shm.mates[shc_comm_mate(comm, awaited)].board->culprit) - 1;
        watch->culprit = theirs >= 0 && theirs != comm->rank ? theirs : awaited;
    }
    show_culprit(comm, watch->culprit);
}

int shc_watch_culprit(const shc_comm *comm)
{
    return comm->watch.stalled_ns > 0 ? comm->watch.culprit : -1;
}

void shc_watch_hear(shc_comm *comm, int rank, int culprit)
{
    if (rank == comm->watch.awaited && culprit >= 0 && culprit != comm->rank) {
        comm->watch.culprit = culprit;
    }
}

void shc_watch_moved(shc_comm *comm)
{
    if (comm->watch.stalled_ns > 0) {
        comm->watch.stalled_ns = comm->watch.waited_ns = 0;
        show_culprit(comm, -1);
    }
    comm->watch.moved = true;
}

/* Sets the error text to who waits for whom, and in what. */
static void describe_wait(shc_comm *comm, const char *verdict, const char *advice)
{
    const shc_watch *watch = &comm->watch;
    char what[WHAT_BYTES];
    char whom[SHC_HOST_BYTES + 64] = "another host";
    find_awaited(comm, what);
    if (watch->culprit >= 0) {
        int length = snprintf(whom, sizeof whom, "rank %d (%s)", watch->culprit,
                              shc_comm_host_name(comm, watch->culprit));
        if (watch->culprit != watch->awaited) {
            snprintf(whom + length, sizeof whom - (size_t)length, ", which holds up rank %d,",
                     watch->awaited);
        }
    }
    const char *more = "";
    for (const shc_service *service = comm->services; service != NULL; service = service->next) {
        more = service->advice != NULL && service->ops->is_busy(service) ? service->advice : more;
    }
    shc_set_error("%s: rank %d (%s) has waited %.1f s for %s%s on \"%s\". %s%s", verdict,
                  comm->rank, shc_comm_host_name(comm, comm->rank), shc_seconds(watch->stalled_ns),
                  whom, what, comm->name, advice, more);
}

static shc_status check_deadlines(shc_comm *comm)
{
    shc_watch *watch = &comm->watch;
    const shc_settings *settings = &comm->settings;
    bool timed_out = settings->timeout_ns != 0 && watch->waited_ns >= settings->timeout_ns;
    if (watch->has_stranger && (timed_out || watch->stalled_ns >= STRANGER_PATIENCE_NS)) {
        return mismatch(comm, &watch->expected, &watch->stranger, watch->stranger_rank);
    }
    if (timed_out) {
        describe_wait(comm, "timeout",
                      "See what that rank is doing; if it is only slow, raise SHC_TIMEOUT.");
        return SHC_ERR_TIMEOUT;
    }
    if (settings->warn_after_ns != 0 && watch->stalled_ns >= settings->warn_after_ns &&
        !watch->warned) {
        watch->warned = true;
        if (watch->culprit == watch->awaited) { /* those further back would only repeat it */
            describe_wait(comm, "straggler", "It is still waiting.");
            shc_warn("%s", shc_last_error());
        }
    }
    return SHC_OK;
}

shc_status shc_watch_look(shc_comm *comm, uint64_t now_ns)
{
    shc_watch *watch = &comm->watch;
    uint64_t unseen_ns = now_ns - watch->looked_ns;
    watch->looked_ns = now_ns;
    bool waiting = watch->waiters > 0 || shc_comm_is_busy(comm);
    if (watch->moved || !waiting) {
        shc_watch_moved(comm);
        watch->moved = !waiting; /* so that the next wait starts from its own first look */
        watch->awaited = watch->culprit = -1;
        watch->next_comparison_ns = FIRST_COMPARISON_NS;
        watch->warned = false;
        return SHC_OK;
    }

    unseen_ns = unseen_ns < LONGEST_UNSEEN_NS ? unseen_ns : LONGEST_UNSEEN_NS;
    watch->stalled_ns += unseen_ns;
    watch->waited_ns += watch->waiters > 0 || watch->is_tested ? unseen_ns : 0;
    follow_waits(comm);
    if (watch->stalled_ns >= FIRST_COMPARISON_NS && !watch->is_leaving) {
        if (watch->stalled_ns >= watch->next_comparison_ns) {
            uint64_t gap_ns = watch->stalled_ns < LONGEST_COMPARISON_GAP_NS
                                  ? watch->stalled_ns
                                  : LONGEST_COMPARISON_GAP_NS;
            watch->next_comparison_ns = watch->stalled_ns + gap_ns;
            SHC_TRY(compare_with_others(comm));
        }
        SHC_TRY(compare_with_mates(comm));
    }
    return check_deadlines(comm);
}
