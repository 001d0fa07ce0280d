/* Watches creations. Their threads are inside a bootstrap, so the background thread does the
 * looking. */
#include "engine/lobby.h"

#include "engine/comm.h"

#define FUNCTION "shc_comm_create"
#define NAP_NS (5 * SHC_MILLISECOND)

static bool is_recorded(const shc_lobby *lobby)
{
    return lobby->timer.entry != &lobby->unrecorded;
}

static void record(shc_lobby *lobby, shc_comm_facts facts, const int *members)
{
    shc_engine *engine = lobby->comm->engine;
    for (int i = 0; i < lobby->comm->ranks; i++) {
        facts.id = shc_hash_word(facts.id + 1, (uint64_t)members[i]);
    }
    facts.flags |= SHC_COMM_FORMING;
    shc_facts_set_members(&facts, members, lobby->comm->ranks);
    shc_comm_entry *entry =
        facts.run_count > 0 ? shc_recorder_add_comm(engine->recorder, &facts) : NULL;
    if (entry == NULL) {
        return;
    }
    shc_signature call = {.kind = SHC_CALL_BARRIER,
                          .dtype = SHC_U8,
                          .output_dtype = SHC_U8,
                          .sequence = 1,
                          .is_internal = true,
                          .label = FUNCTION};
    lobby->timer = (shc_timer){.watchdog = engine->watchdog, .entry = entry};
    lobby->site = shc_recorder_site(engine->recorder);
    lobby->call_number = shc_recorder_post(engine->recorder, entry, &call,
                                           shc_signature_digest(&call), lobby->site, true);
}

void shc_lobby_open(shc_lobby *lobby, const shc_comm *comm, const int *members)
{
    shc_engine *engine = comm->engine;
    shc_engine_enter(engine);
    *lobby = (shc_lobby){.comm = comm,
                         .thread = pthread_self(),
                         .spared = shc_fault_count(engine),
                         .timer.entry = &lobby->unrecorded,
                         .unrecorded.facts = shc_watch_facts(comm),
                         .thread_id = shc_caller_thread(),
                         .next = engine->lobbies};
    if (engine->watchdog != NULL && members != NULL) {
        record(lobby, lobby->unrecorded.facts, members);
    }
    engine->lobbies = lobby;
    shc_engine_leave(engine);
}

void shc_lobby_begin_round(shc_lobby *lobby)
{
    if (lobby->comm != NULL) {
        shc_engine_enter(lobby->comm->engine);
        lobby->rounds++;
        lobby->is_waiting = true;
        lobby->timer.looked_ns = shc_now_ns();
        shc_engine_leave(lobby->comm->engine);
    }
}

static shc_status status_of(const shc_lobby *lobby)
{
    shc_engine *engine = lobby->comm->engine;
    return shc_fault_count(engine) == lobby->spared
               ? SHC_OK
               : shc_fail(engine->fault.status, "%s", engine->fault.summary);
}

/* The bootstrap's deadline and the stall's are the same, and the verdict takes a moment longer. */
static shc_status await_verdict(shc_lobby *lobby)
{
    shc_engine *engine = lobby->comm->engine;
    uint64_t timeout_ns = lobby->comm->settings.timeout_ns;
    bool is_due = is_recorded(lobby) && timeout_ns != 0 &&
                  lobby->timer.stall.waited_ns + SHC_SECOND >= timeout_ns;
    uint64_t deadline_ns = shc_now_ns() + (is_due ? SHC_VERDICT_PATIENCE_NS : 0);
    while (status_of(lobby) == SHC_OK && shc_now_ns() < deadline_ns) {
        struct timespec nap = shc_timespec(NAP_NS);
        shc_engine_leave(engine);
        nanosleep(&nap, NULL);
        shc_engine_enter(engine);
        shc_lobbies_look(engine, shc_now_ns());
    }
    return status_of(lobby) != SHC_OK ? status_of(lobby) : SHC_ERR_TIMEOUT;
}

shc_status shc_lobby_end_round(shc_lobby *lobby, shc_status gathered)
{
    if (lobby->comm == NULL) {
        return gathered;
    }
    shc_engine_enter(lobby->comm->engine);
    shc_status status = gathered == SHC_ERR_TIMEOUT ? await_verdict(lobby) : gathered;
    lobby->is_waiting = false;
    if (status != SHC_OK && shc_fault_count(lobby->comm->engine) != lobby->spared) {
        shc_recorder_fail_comm(lobby->timer.entry);
    }
    shc_timer_reset(&lobby->timer);
    shc_engine_leave(lobby->comm->engine);
    return status;
}

void shc_lobby_close(shc_lobby *lobby)
{
    if (lobby->comm == NULL) {
        return;
    }
    shc_engine *engine = lobby->comm->engine;
    shc_engine_enter(engine);
    shc_lobby **link = &engine->lobbies;
    while (*link != lobby) {
        link = &(*link)->next;
    }
    *link = lobby->next;
    if (is_recorded(lobby)) {
        if (!shc_recorder_has_failed(lobby->timer.entry)) {
            shc_recorder_end(engine->recorder, lobby->timer.entry, lobby->call_number);
        }
        shc_recorder_remove_comm(engine->recorder, lobby->timer.entry);
    }
    shc_engine_leave(engine);
}

/* No rank can leave a creation while another is in its first round. In later ones, a member that
 * has no entry may be done with it. */
static void show(shc_lobby *lobby, uint64_t now_ns)
{
    shc_stall *stall = &lobby->timer.stall;
    const shc_call_entry *call =
        shc_recorder_call(lobby->comm->engine->recorder, lobby->call_number);
    stall->call = call != NULL ? *call : stall->call;
    stall->needs = lobby->rounds == 1;
    stall->site = lobby->site;
    stall->thread = lobby->thread_id;
    stall->awaited = stall->stranger_rank = -1;
    shc_copy_text(stall->activity, sizeof stall->activity, FUNCTION);
    shc_timer_show(&lobby->timer, now_ns);
}

static void warn_if_due(shc_lobby *lobby)
{
    const shc_comm *comm = lobby->comm;
    uint64_t waited_ns = lobby->timer.stall.waited_ns;
    uint64_t warn_after_ns = comm->settings.warn_after_ns;
    if (!lobby->has_warned && warn_after_ns != 0 && waited_ns >= warn_after_ns) {
        lobby->has_warned = true;
        shc_warn("straggler: rank %d has waited %.1f s for all %d ranks to create \"%s\". It is "
                 "still waiting.",
                 comm->engine->job_rank, shc_seconds(waited_ns), comm->ranks, comm->name);
    }
}

void shc_lobbies_look(shc_engine *engine, uint64_t now_ns)
{
    for (shc_lobby *lobby = engine->lobbies; lobby != NULL; lobby = lobby->next) {
        if (!lobby->is_waiting || !shc_timer_count(&lobby->timer, SHC_WAITING_BLOCKED, now_ns)) {
            continue;
        }
        if (is_recorded(lobby)) {
            show(lobby, now_ns);
        } else {
            warn_if_due(lobby);
        }
    }
}

shc_status shc_lobbies_status(shc_engine *engine)
{
    const shc_lobby *lobby = engine->lobbies;
    while (lobby != NULL && !pthread_equal(lobby->thread, pthread_self())) {
        lobby = lobby->next;
    }
    return lobby != NULL ? status_of(lobby) : SHC_OK;
}
