/* Finds stalls, and says what each waits for. Nothing here runs while calls are moving. */
#include "engine/watch.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/comm.h"
#include "engine/open.h"

/* A thread that has not polled for this long has turned to other work. */
#define POLLING_NS SHC_SECOND
/* Timed waits that follow each other within this long are one wait. */
#define PAUSE_NS (250 * SHC_MILLISECOND)

shc_comm_facts shc_watch_facts(const shc_comm *comm)
{
    const shc_settings *settings = &comm->settings;
    bool needs_caller = comm->spans_hosts && !comm->network->any_thread;
    shc_comm_facts facts = {.warn_after_ns = settings->warn_after_ns,
                            .timeout_ns = settings->timeout_ns,
                            .flags = (settings->threaded ? SHC_COMM_THREADED : 0) |
                                     (needs_caller ? SHC_COMM_NEEDS_CALLER : 0)};
    shc_copy_text(facts.name, sizeof facts.name, comm->name);
    return facts;
}

void shc_watch_open(shc_comm *comm, uint64_t id, const int *members)
{
    shc_engine *engine = comm->engine;
    shc_comm_facts facts = shc_watch_facts(comm);
    facts.id = id;
    shc_facts_set_members(&facts, members, comm->ranks);
    comm->watch = (shc_watch){.timer = {.watchdog = engine->watchdog,
                                        .entry = shc_recorder_add_comm(engine->recorder, &facts)},
                              .unrecorded.facts = facts,
                              .moved = true,
                              .stranger_rank = -1,
                              .broken_rank = -1};
    if (comm->watch.timer.entry == NULL) {
        comm->watch.timer.entry = &comm->watch.unrecorded;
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
    if (comm->watch.timer.entry != NULL && comm->watch.timer.entry != &comm->watch.unrecorded) {
        shc_recorder_remove_comm(comm->engine->recorder, comm->watch.timer.entry);
    }
}

void shc_comm_hide(shc_comm *comm)
{
    shc_engine_enter(comm->engine);
    shc_watch_close(comm);
    comm->watch.timer.entry = &comm->watch.unrecorded;
    comm->watch.is_hidden = true;
    shc_engine_leave(comm->engine);
}

void shc_watch_expect_own_calls(shc_comm *comm)
{
    shc_comm_facts facts = comm->watch.timer.entry->facts;
    facts.flags |= SHC_COMM_POSTS_ITSELF;
    SHC_RECORDER_PUT(comm->watch.timer.entry->facts, facts);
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
            return lane->step != lane->end ? lane->step->peer : -1;
        }
    }
    *advance = (comm->queue.waves + SHC_LANES) << MESSAGE_BITS;
    const shc_request *starting = comm->queue.starting;
    int mate = starting != NULL && !starting->gate.is_open
                   ? starting->gate.awaited_mate
                   : shc_shm_lane_holder(&comm->shm, (int)(comm->queue.waves % SHC_LANES));
    return mate < 0 ? -1 : shc_comm_mate_rank(comm, mate);
}

shc_call_entry shc_watch_call(const shc_request *request, const shc_signature *call)
{
    const shc_comm *comm = request->comm;
    const shc_call_entry *recorded = shc_recorder_call(comm->engine->recorder, request->number);
    return recorded != NULL ? *recorded
                            : (shc_call_entry){.digest = shc_signature_digest(call),
                                               .number = request->number,
                                               .comm = comm->watch.timer.entry->facts.id,
                                               .site = request->site,
                                               .signature = *call};
}

/* Whether the call cannot end here before every rank has made it. */
static bool needs_all(const shc_comm *comm, const shc_signature *call)
{
    shc_collective collective = shc_call_collective(call->kind);
    bool collects = collective == SHC_REDUCE || collective == SHC_GATHER;
    return !shc_collective_has_root(collective) || (collects && call->root == comm->rank);
}

/* Returns the rank of the communicator that is awaited, or -1. */
static int describe_wait(shc_comm *comm, shc_stall *stall)
{
    const shc_request *oldest = comm->queue.oldest;
    stall->call = oldest != NULL ? shc_watch_call(oldest, &oldest->signature) : (shc_call_entry){0};
    stall->needs = stall->advance = stall->want_count = 0;
    stall->manner = SHC_WAITS_FOR_CALL;
    memset(stall->activity, 0, sizeof stall->activity);
    if (comm->gpu.awaited != NULL) {
        shc_copy_text(stall->activity, sizeof stall->activity, comm->gpu.awaited_in);
        return -1;
    }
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
    stall->needs = needs_all(comm, &oldest->signature) ? oldest->signature.sequence : 0;
    return find_blocker(comm, &stall->advance);
}

static int job_rank_of(const shc_comm *comm, int rank)
{
    return rank >= 0 ? comm->job_ranks[rank] : -1;
}

/* A stream may hold up a later call or read, while the oldest waits for a rank. */
static shc_manner find_manner(const shc_comm *comm, int awaited, shc_manner otherwise)
{
    if (comm->gpu.polls_own) {
        return SHC_WAITS_FOR_GPU;
    }
    return comm->gpu.polls_program && awaited < 0 ? SHC_WAITS_FOR_STREAM : otherwise;
}

static void show_stall(shc_comm *comm, uint64_t now_ns)
{
    shc_watch *watch = &comm->watch;
    shc_stall *stall = &watch->timer.stall;
    int awaited = describe_wait(comm, stall);
    stall->manner = find_manner(comm, awaited, stall->manner);
    stall->awaited = !shc_manner_is_own(stall->manner) ? job_rank_of(comm, awaited) : -1;
    stall->stranger_rank = job_rank_of(comm, watch->stranger_rank);
    stall->stranger = watch->stranger;
    shc_timer_show(&watch->timer, now_ns);
}

static bool is_between_timed_waits(const shc_watch *watch, uint64_t now_ns)
{
    return watch->tested != NULL && !watch->tested->done && watch->paused_ns != 0 &&
           now_ns < watch->paused_ns + PAUSE_NS;
}

static shc_waiting find_waiting(const shc_watch *watch, uint64_t now_ns)
{
    if (watch->waiters > 0 || is_between_timed_waits(watch, now_ns)) {
        return SHC_WAITING_BLOCKED;
    }
    bool polls = watch->tested_ns != 0 && now_ns - watch->tested_ns < POLLING_NS;
    return polls ? SHC_WAITING_POLLED : SHC_WAITING_NOBODY;
}

void shc_watch_moved(shc_comm *comm)
{
    comm->watch.moved = true;
    if (comm->fault.status == SHC_OK) {
        shc_timer_reset(&comm->watch.timer);
    }
}

/* Where the background thread may not look, nobody would notice that no further wait has come. So
 * the record says at once that the thread is free, until the next wait shows the stall again. */
void shc_watch_pause(shc_comm *comm, uint64_t now_ns)
{
    shc_watch *watch = &comm->watch;
    shc_comm_entry *entry = watch->timer.entry;
    if (!(entry->facts.flags & SHC_COMM_NEEDS_CALLER)) {
        watch->paused_ns = now_ns;
    } else if (watch->waiters == 0 && watch->timer.stall.epoch != 0 &&
               entry->stall.waiting == SHC_WAITING_BLOCKED) {
        shc_stall shown = watch->timer.stall;
        shown.waiting = SHC_WAITING_POLLED;
        shc_recorder_set_stall(entry, &shown);
    }
}

void shc_watch_stranger(shc_comm *comm, const shc_signature *ours, const shc_signature *theirs,
                        int rank)
{
    shc_watch *watch = &comm->watch;
    if (watch->stranger_rank < 0) {
        uint64_t now_ns = shc_now_ns();
        watch->stranger_rank = rank;
        watch->stranger = *theirs;
        watch->expected = *ours;
        watch->timer.stall.waiting = find_waiting(watch, now_ns);
        watch->timer.is_urgent = true;
        show_stall(comm, now_ns);
    }
}

void shc_watch_broken(shc_comm *comm, const shc_transfer *transfer, int rank)
{
    shc_watch *watch = &comm->watch;
    if (watch->broken_rank < 0) {
        watch->broken_rank = rank;
        watch->broken = *transfer;
        watch->broken_ns = shc_now_ns();
        watch->timer.is_urgent = true;
    }
}

/* ---- When the watchdog says nothing ---- */

static uint64_t patience_ns(const shc_comm *comm)
{
    return comm->watch.timer.entry != &comm->watch.unrecorded ? SHC_VERDICT_PATIENCE_NS : 0;
}

static shc_status own_break(const shc_comm *comm)
{
    const shc_watch *watch = &comm->watch;
    int rank = watch->broken_rank;
    if (watch->broken.state != SHC_TRANSFER_BROKEN) {
        return shc_fail(SHC_ERR_MISMATCH,
                        "mismatch: on \"%s\", rank %d (%s) has sent another amount of data than "
                        "the call of rank %d (%s) needs",
                        comm->name, comm->job_ranks[rank], shc_comm_host_name(comm, rank),
                        comm->engine->job_rank, shc_comm_host_name(comm, comm->rank));
    }
    return shc_fail(SHC_ERR_PEER,
                    "network: the connection from rank %d (%s) to rank %d (%s) on \"%s\" has "
                    "broken: %s",
                    comm->engine->job_rank, shc_comm_host_name(comm, comm->rank),
                    comm->job_ranks[rank], shc_comm_host_name(comm, rank), comm->name,
                    watch->broken.cause != NULL ? watch->broken.cause : "no cause is known");
}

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
                    shc_comm_host_name(comm, comm->rank), ours, watch->timer.stall.stranger_rank,
                    shc_comm_host_name(comm, watch->stranger_rank), theirs);
}

static shc_status own_timeout(const shc_comm *comm)
{
    const shc_stall *stall = &comm->watch.timer.stall;
    char call[SHC_SIGNATURE_TEXT_BYTES];
    char whom[32] = "";
    shc_signature_describe(&stall->call.signature, call);
    if (stall->awaited >= 0) {
        snprintf(whom, sizeof whom, " for rank %d", stall->awaited);
    } else if (shc_manner_is_own(stall->manner)) {
        snprintf(whom, sizeof whom, " for its own %s",
                 stall->manner == SHC_WAITS_FOR_STREAM ? "CUDA stream" : "GPU");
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
    const shc_stall *stall = &comm->watch.timer.stall;
    uint64_t timeout_ns = comm->settings.timeout_ns;
    if (stall->stranger_rank >= 0 && stall->stalled_ns >= patience_ns(comm)) {
        return own_mismatch(comm);
    }
    bool is_late = timeout_ns != 0 && stall->waited_ns >= timeout_ns + patience_ns(comm);
    return is_late ? own_timeout(comm) : SHC_OK;
}

shc_status shc_watch_look(shc_comm *comm, uint64_t now_ns, bool is_caller)
{
    shc_watch *watch = &comm->watch;
    shc_timer *timer = &watch->timer;
    if (watch->broken_rank >= 0 && now_ns >= watch->broken_ns + patience_ns(comm)) {
        return own_break(comm);
    }
    SHC_TRY(shc_disputes_look(comm, now_ns));
    watch->tested_ns = watch->is_testing ? now_ns : watch->tested_ns;
    bool has_work = watch->waiters > 0 || shc_comm_is_busy(comm);
    if (watch->moved || !has_work) {
        if (!has_work) {
            shc_watch_moved(comm);
        }
        watch->moved = !has_work; /* so that the next wait starts from its own first look */
        timer->looked_ns = now_ns;
        return SHC_OK;
    }

    if (is_caller) {
        timer->stall.site = shc_recorder_site(comm->engine->recorder);
        timer->stall.thread = shc_caller_thread();
    }
    if (!shc_timer_count(timer, find_waiting(watch, now_ns), now_ns)) {
        return SHC_OK;
    }
    show_stall(comm, now_ns);
    return check_patience(comm);
}
