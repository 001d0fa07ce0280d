/* Reads a rank's position from its state, and puts it into words and into JSON. */
#include "position.h"

#include <inttypes.h>

static const struct {
    const char *name;
    const char *phrase;
} conditions[CONDITION_END] = {
    [CONDITION_DEAD] = {"dead", "dead: killed or crashed"},
    [CONDITION_EXITED] = {"exited", "exited with communicators open"},
    [CONDITION_REFUSED] = {"refused", "refusing connections: dead, or behind a firewall"},
    [CONDITION_UNREACHABLE] = {"unreachable", "unreachable"},
    [CONDITION_FROZEN] = {"frozen", "frozen: the host answers, but the process does not"},
    [CONDITION_UNKNOWN] = {"unknown", "not heard from"},
    [CONDITION_FAILED] = {"failed", "failed"},
    [CONDITION_FINALIZED] = {"finalized", "past MPI_Finalize"},
    [CONDITION_LEFT] = {"left", "done, with all communicators destroyed"},
    [CONDITION_OUTSIDE] = {"outside", "outside the library"},
    [CONDITION_CALLING] = {"calling", "under way"},
    [CONDITION_PENDING] = {"pending", "stalled in the background"},
    [CONDITION_POLLING] = {"polling", "polling"},
    [CONDITION_WAITING] = {"waiting", "waiting"},
};

const char *condition_name(condition which)
{
    return conditions[which].name;
}

static void place_at_call(position *at, const shc_state *state, const shc_call_entry *call)
{
    const shc_comm_entry *comm = shc_state_comm(state, call->comm);
    at->comm = comm != NULL ? comm->facts.name : NULL;
    at->sequence = call->signature.sequence;
    at->call = &call->signature;
    at->site = shc_state_site(state, call->site);
}

/* Of several stalls, the one that holds a thread most firmly, and then the longest. */
static const shc_comm_entry *chief_stall(const shc_state *state)
{
    const shc_comm_entry *chief = NULL;
    for (size_t i = 0; i < state->comm_count; i++) {
        const shc_stall *stall = &state->comms[i].stall;
        if (stall->seal != SHC_SEAL_EMPTY && !state->comms[i].tally.failed &&
            (chief == NULL || stall->waiting > chief->stall.waiting ||
             (stall->waiting == chief->stall.waiting &&
              stall->stalled_ns > chief->stall.stalled_ns))) {
            chief = &state->comms[i];
        }
    }
    return chief;
}

static void place_in_stall(position *at, const shc_state *state, const shc_comm_entry *comm)
{
    static const condition by_waiting[SHC_WAITING_END] = {
        [SHC_WAITING_NOBODY] = CONDITION_PENDING,
        [SHC_WAITING_POLLED] = CONDITION_POLLING,
        [SHC_WAITING_BLOCKED] = CONDITION_WAITING,
    };
    const shc_stall *stall = &comm->stall;
    at->condition = by_waiting[stall->waiting];
    at->manner = stall->manner;
    if (stall->activity[0] != '\0') {
        at->activity = stall->activity;
    } else if (stall->call.signature.sequence != 0) {
        place_at_call(at, state, &stall->call);
    }
    at->comm = comm->facts.name;
    at->site = stall->site != 0 ? shc_state_site(state, stall->site) : at->site;
    at->waited_ns = stall->waiting == SHC_WAITING_NOBODY ? stall->stalled_ns : stall->waited_ns;
}

static const shc_call_entry *oldest_open_call(const shc_state *state)
{
    for (size_t i = 0; i < state->call_count; i++) {
        const shc_call_entry *call = &state->calls[i];
        const shc_comm_entry *comm = shc_state_comm(state, call->comm);
        if (comm != NULL && !comm->tally.failed && call->signature.sequence > comm->tally.ended) {
            return call;
        }
    }
    return NULL;
}

/* As far as the head alone tells. */
static condition condition_of(const shc_state_head *head)
{
    if (head->source >= SHC_SOURCE_MUTE) {
        return head->source == SHC_SOURCE_MUTE      ? CONDITION_FROZEN
               : head->source == SHC_SOURCE_REFUSED ? CONDITION_REFUSED
                                                    : CONDITION_UNREACHABLE;
    }
    if (head->presence.life == SHC_LIFE_EXITED) {
        return CONDITION_EXITED;
    }
    if (head->presence.life != SHC_LIFE_LEFT && head->process == SHC_PROCESS_GONE) {
        return CONDITION_DEAD;
    }
    if (head->failure.status != SHC_OK) {
        return CONDITION_FAILED;
    }
    return head->presence.life == SHC_LIFE_LEFT        ? CONDITION_LEFT
           : head->presence.life == SHC_LIFE_FINALIZED ? CONDITION_FINALIZED
                                                       : CONDITION_OUTSIDE;
}

position position_of(const shc_state *state)
{
    position at = {.rank = shc_state_rank(state),
                   .head = &state->head,
                   .condition = condition_of(&state->head),
                   .is_stopped = state->head.process == SHC_PROCESS_STOPPED};
    /* After a failure it may carry on with other communicators. */
    bool can_work = at.condition == CONDITION_OUTSIDE || at.condition == CONDITION_FAILED;
    const shc_comm_entry *stalled = can_work ? chief_stall(state) : NULL;
    const shc_call_entry *open = can_work ? oldest_open_call(state) : NULL;
    if (stalled != NULL) {
        place_in_stall(&at, state, stalled);
    } else if (open != NULL) {
        at.condition = CONDITION_CALLING;
        place_at_call(&at, state, open);
    } else if (state->call_count > 0) {
        place_at_call(&at, state, &state->calls[state->call_count - 1]);
    }
    return at;
}

static void say_place(shc_line *line, const position *at)
{
    if (at->sequence != 0) {
        shc_say(line, "call %" PRIu64, at->sequence);
    } else {
        shc_say(line, "%s", at->activity != NULL ? at->activity : "the library");
    }
    if (at->comm != NULL) {
        shc_say(line, " on \"%s\"", at->comm);
    }
}

static void say_doing(shc_line *line, const position *at)
{
    shc_say(line, "%s%s", at->is_stopped ? "stopped while " : "", conditions[at->condition].phrase);
    if (at->waited_ns != 0) {
        shc_say(line, " for ");
        shc_say_seconds(line, at->waited_ns);
    }
    if (at->condition >= CONDITION_CALLING) {
        shc_say(line, " in ");
        say_place(line, at);
    } else if (at->condition == CONDITION_EXITED) {
        shc_say(line, ", and status %d", at->head->presence.exit_status);
    }
    if (shc_manner_is_own(at->manner)) {
        shc_say(line, ", held by its own %s",
                at->manner == SHC_WAITS_FOR_STREAM ? "CUDA stream" : "GPU");
    }
    if (at->head != NULL && at->head->phase.name[0] != '\0') {
        shc_say(line, ", in phase \"%s\"", at->head->phase.name);
    }
    if (at->condition == CONDITION_FAILED) {
        shc_say(line, ": %s", at->head->failure.error);
    }
}

void position_describe(const position *at, shc_line *doing, shc_line *call)
{
    say_doing(doing, at);
    if (at->call != NULL && at->condition < CONDITION_CALLING) {
        shc_say(call, "last made ");
        say_place(call, at);
        shc_say(call, ": ");
    }
    if (at->call != NULL) {
        shc_say_call(call, at->call);
    }
    if (at->site != NULL) {
        shc_say(call, "%sat ", call->length > 0 ? "  " : "");
        shc_say_site(call, at->site);
    }
}

uint64_t position_hash(const position *at)
{
    position timeless = *at;
    timeless.waited_ns = 0;
    shc_line doing = {0};
    shc_line call = {0};
    position_describe(&timeless, &doing, &call);
    return shc_hash_text(shc_hash_text(0, doing.text), call.text);
}

static void put_known_text(json_object *object, const char *key, const char *text)
{
    put_text(object, key, text != NULL && text[0] != '\0' ? text : NULL);
}

static void put_known_integer(json_object *object, const char *key, int64_t value)
{
    if (value != 0) {
        put_integer(object, key, value);
    } else {
        put_text(object, key, NULL);
    }
}

void position_put(json_object *object, const position *at)
{
    static const shc_state_head nothing;
    const shc_state_head *head = at->head != NULL ? at->head : &nothing;
    shc_line call = {0};
    shc_line site = {0};
    if (at->call != NULL) {
        shc_say_call(&call, at->call);
    }
    if (at->site != NULL) {
        shc_say_site(&site, at->site);
    }
    put_integer(object, "rank", at->rank);
    put_known_text(object, "host", head->identity.host_name);
    put_known_integer(object, "pid", head->identity.pid);
    put_text(object, "state", condition_name(at->condition));
    put_flag(object, "stopped", at->is_stopped);
    put_known_text(object, "phase", head->phase.name);
    put_known_text(object, "comm", at->comm);
    put_known_integer(object, "sequence", (int64_t)at->sequence);
    put_known_text(object, "call", call.text);
    put_known_text(object, "activity", at->activity);
    put_text(object, "held_by",
             at->manner == SHC_WAITS_FOR_STREAM ? "stream"
             : at->manner == SHC_WAITS_FOR_GPU  ? "gpu"
                                                : NULL);
    put_known_text(object, "site", site.text);
    put_known_integer(object, "waited_ns", (int64_t)at->waited_ns);
    put_known_text(object, "error", head->failure.error);
}
