/* Times stalls, and says what each waits for. Nothing here runs while calls are moving. */
#include "engine/watch.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/comm.h"

#define FIRST_ALERT_NS SHC_SECOND
#define SHORTEST_ALERT_GAP_NS (500 * SHC_MILLISECOND)
#define LONGEST_ALERT_GAP_NS (16 * SHC_SECOND)
/* If the watchdog has said nothing after this long, the rank says what it knows itself. */
#define VERDICT_PATIENCE_NS (15 * SHC_SECOND)
/* Time in which nobody looked, as when the job was suspended, counts for no more than this. */
#define LONGEST_UNSEEN_NS SHC_SECOND

void shc_watch_open(shc_comm *comm, uint64_t id, const int *members)
{
    const shc_settings *settings = &comm->settings;
    shc_engine *engine = comm->engine;
    bool needs_caller = comm->spans_hosts && !comm->network->any_thread;
    shc_comm_facts facts = {.id = id,
                            .warn_after_ns = settings->warn_after_ns,
                            .timeout_ns = settings->timeout_ns,
                            .flags = (settings->threaded ? SHC_COMM_THREADED : 0) |
                                     (needs_caller ? SHC_COMM_NEEDS_CALLER : 0)};
    shc_copy_text(facts.name, sizeof facts.name, comm->name);
    shc_facts_set_members(&facts, members, comm->ranks);
    comm->watch = (shc_watch){.entry = shc_recorder_add_comm(engine->recorder, &facts),
                              .unrecorded.facts = facts,
                              .moved = true,
                              .stranger_rank = -1};
    if (comm->watch.entry == NULL) {
        comm->watch.entry = &comm->watch.unrecorded;
        if (!engine->has_warned && comm->rank == 0) {
            shc_warn("warning: rank %d has more than %d communicators, so a hang on \"%s\" or a "
                     "later one will show only at SHC_TIMEOUT",
                     engine->job_rank, SHC_RECORD_COMMS, comm->name);
        }
        engine->has_warned = true;
    }
}

void shc_watch_close(shc_comm *comm)
{
    if (comm->watch.entry != NULL && comm->watch.entry != &comm->watch.unrecorded) {
        shc_recorder_remove_comm(comm->engine->recorder, comm->watch.entry);
    }
}

void shc_watch_expect_own_calls(shc_comm *comm)
{
    shc_comm_facts facts = comm->watch.entry->facts;
    facts.flags |= SHC_COMM_POSTS_ITSELF;
    SHC_RECORDER_PUT(comm->watch.entry->facts, facts);
}

/* ---- What a stall waits for ---- */

static uint64_t messages_received(const shc_lane *lane)
{
    uint64_t count = 0;
    for (const shc_step *step = lane->slice.schedule->steps; step < lane->step; step++) {
        count += step->kind == SHC_STEP_AWAIT && step->remote && !step->sending;
    }
    return count;
}

/* The rank that holds up the oldest wave, or else keeps the next from starting. */
static int find_blocker(shc_comm *comm, uint64_t *advance)
{
    enum {
        MESSAGE_BITS = 24
    };
    for (uint64_t wave = comm->queue.waves; wave < comm->queue.waves + SHC_LANES; wave++) {
        const shc_lane *lane = &comm->lanes[wave % SHC_LANES];
        if (lane->request != NULL) {
            *advance = wave << MESSAGE_BITS | messages_received(lane);
            return lane->step->peer;
        }
    }
    *advance = (comm->queue.waves + SHC_LANES) << MESSAGE_BITS;
    int mate = shc_shm_lane_holder(&comm->shm, (int)(comm->queue.waves % SHC_LANES));
    return mate < 0 ? -1 : shc_comm_mate_rank(comm, mate);
}

static shc_call_entry describe_call(const shc_comm *comm, const shc_request *request)
{
    const shc_call_entry *recorded = shc_recorder_call(comm->engine->recorder, request->number);
    return recorded != NULL ? *recorded
                            : (shc_call_entry){.digest = request->digest,
                                               .number = request->number,
                                               .comm = comm->watch.entry->facts.id,
                                               .site = request->site,
                                               .signature = request->signature};
}

/* Returns the rank of the communicator that is awaited, or -1. */
static int describe_wait(shc_comm *comm, shc_stall *stall)
{
    const shc_request *oldest = comm->queue.oldest;
    stall->call = oldest != NULL ? describe_call(comm, oldest) : (shc_call_entry){0};
    stall->needs = stall->advance = 0;
    memset(stall->activity, 0, sizeof stall->activity);
    int awaited = -1;
    for (const shc_service *service = comm->services; service != NULL; service = service->next) {
        if (service->ops->describe != NULL && service->ops->describe(service, stall, &awaited)) {
            return awaited;
        }
    }
    if (oldest == NULL) {
        return -1;
    }
    /* Calls end in order, so whichever the program waits for, it waits for this one. */
    stall->needs = oldest->signature.kind != SHC_CALL_BROADCAST ? oldest->signature.sequence : 0;
    return find_blocker(comm, &stall->advance);
}

static int job_rank_of(const shc_comm *comm, int rank)
{
    return rank >= 0 ? comm->job_ranks[rank] : -1;
}

static void show_stall(shc_comm *comm, uint64_t now_ns)
{
    shc_watch *watch = &comm->watch;
    shc_stall *stall = &watch->stall;
    shc_waiting waiting = watch->waiters > 0 ? SHC_WAITING_BLOCKED
                          : watch->is_tested ? SHC_WAITING_POLLED
                                             : SHC_WAITING_NOBODY;
    if (stall->epoch == 0 || stall->waiting != waiting) {
        stall->epoch = stall->epoch != 0 ? stall->epoch : ++comm->engine->recorder->stalls;
        watch->shown_ns = now_ns;
        watch->next_alert_ns = FIRST_ALERT_NS;
        watch->alert_gap_ns = FIRST_ALERT_NS;
    }
    stall->waiting = waiting;
    stall->awaited = job_rank_of(comm, describe_wait(comm, stall));
    stall->stranger_rank = job_rank_of(comm, watch->stranger_rank);
    stall->stranger = watch->stranger;
    shc_recorder_set_stall(watch->entry, stall);
}

void shc_watch_moved(shc_comm *comm)
{
    shc_watch *watch = &comm->watch;
    watch->moved = true;
    if (watch->stall.epoch != 0 && comm->fault.status == SHC_OK) {
        watch->stall = (shc_stall){0};
        shc_recorder_set_stall(watch->entry, NULL);
    }
}

/* ---- When to alert the watchdog ---- */

/* It is told again, less and less often, in case the inquiry came to nothing. */
static void alert_now(shc_comm *comm, uint64_t now_ns)
{
    shc_watch *watch = &comm->watch;
    shc_watchdog_alert(comm->engine->watchdog, now_ns);
    watch->alert_gap_ns = SHORTEST_ALERT_GAP_NS;
    watch->next_alert_ns = watch->stall.stalled_ns + watch->alert_gap_ns;
}

/* Another rank's inquiry will do, if it is recent and has seen this stall. */
static void alert_again(shc_comm *comm, uint64_t now_ns)
{
    shc_watch *watch = &comm->watch;
    shc_watchdog_alert(comm->engine->watchdog,
                       shc_max(watch->shown_ns, now_ns - watch->alert_gap_ns / 2));
    watch->next_alert_ns = watch->stall.stalled_ns + watch->alert_gap_ns;
    watch->alert_gap_ns = shc_min(2 * watch->alert_gap_ns, LONGEST_ALERT_GAP_NS);
}

void shc_watch_stranger(shc_comm *comm, const shc_signature *ours, const shc_signature *theirs,
                        int rank)
{
    shc_watch *watch = &comm->watch;
    if (watch->stranger_rank < 0) {
        watch->stranger_rank = rank;
        watch->stranger = *theirs;
        watch->expected = *ours;
        show_stall(comm, shc_now_ns());
        alert_now(comm, shc_now_ns());
    }
}

/* ---- When the watchdog says nothing ---- */

static shc_status own_mismatch(const shc_comm *comm)
{
    const shc_watch *watch = &comm->watch;
    char ours[SHC_SIGNATURE_TEXT_BYTES];
    char theirs[SHC_SIGNATURE_TEXT_BYTES];
    shc_signature_describe(&watch->expected, ours);
    shc_signature_describe(&watch->stranger, theirs);
    return shc_fail(SHC_ERR_MISMATCH,
                    "mismatch: at or before call %" PRIu64
                    " on \"%s\": rank %d (%s) calls %s, and rank %d (%s) calls %s",
                    watch->expected.sequence, comm->name, comm->engine->job_rank,
                    shc_comm_host_name(comm, comm->rank), ours, watch->stall.stranger_rank,
                    shc_comm_host_name(comm, watch->stranger_rank), theirs);
}

static shc_status own_timeout(const shc_comm *comm)
{
    const shc_stall *stall = &comm->watch.stall;
    char call[SHC_SIGNATURE_TEXT_BYTES];
    char whom[32] = "";
    shc_signature_describe(&stall->call.signature, call);
    if (stall->awaited >= 0) {
        snprintf(whom, sizeof whom, " for rank %d", stall->awaited);
    }
    return shc_fail(SHC_ERR_TIMEOUT,
                    "timeout: rank %d (%s) has waited %.1f s%s in %s on \"%s\", and SHC_TIMEOUT "
                    "has passed",
                    comm->engine->job_rank, shc_comm_host_name(comm, comm->rank),
                    shc_seconds(stall->waited_ns), whom,
                    stall->activity[0] != '\0' ? stall->activity : call, comm->name);
}

static shc_status check_patience(const shc_comm *comm)
{
    const shc_stall *stall = &comm->watch.stall;
    uint64_t timeout_ns = comm->settings.timeout_ns;
    uint64_t patience_ns = comm->watch.entry != &comm->watch.unrecorded ? VERDICT_PATIENCE_NS : 0;
    if (stall->stranger_rank >= 0 && stall->stalled_ns >= patience_ns) {
        return own_mismatch(comm);
    }
    bool is_late = timeout_ns != 0 && stall->waited_ns >= timeout_ns + patience_ns;
    return is_late ? own_timeout(comm) : SHC_OK;
}

static bool passes(uint64_t limit_ns, uint64_t before_ns, uint64_t after_ns)
{
    return before_ns < limit_ns && limit_ns <= after_ns;
}

shc_status shc_watch_look(shc_comm *comm, uint64_t now_ns, bool is_caller)
{
    shc_watch *watch = &comm->watch;
    shc_stall *stall = &watch->stall;
    uint64_t unseen_ns = shc_min(now_ns - watch->looked_ns, LONGEST_UNSEEN_NS);
    watch->looked_ns = now_ns;
    bool has_work = watch->waiters > 0 || shc_comm_is_busy(comm);
    if (watch->moved || !has_work) {
        if (!has_work) {
            shc_watch_moved(comm);
        }
        watch->moved = !has_work; /* so that the next wait starts from its own first look */
        return SHC_OK;
    }

    uint64_t before_ns = stall->waited_ns;
    stall->stalled_ns += unseen_ns;
    stall->waited_ns += watch->waiters > 0 || watch->is_tested ? unseen_ns : 0;
    if (is_caller) {
        stall->site = shc_recorder_site(comm->engine->recorder);
        stall->thread = shc_caller_thread();
    }
    show_stall(comm, now_ns);
    if (passes(comm->settings.warn_after_ns, before_ns, stall->waited_ns) ||
        passes(comm->settings.timeout_ns, before_ns, stall->waited_ns)) {
        alert_now(comm, now_ns);
    } else if (stall->stalled_ns >= watch->next_alert_ns) {
        alert_again(comm, now_ns);
    }
    return check_patience(comm);
}
