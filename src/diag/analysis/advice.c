/* How a report ends: what it could not see, and what to do. */
#include "diag/analysis/advice.h"

#include <inttypes.h>

enum {
    RANK_COLUMNS = 30
};

uint64_t shc_host_now_unix_ns(const shc_survey *survey, const shc_state *state)
{
    uint64_t now_ns = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const shc_state_head *head = &survey->states[i].head;
        if (head->identity.host == state->head.identity.host) {
            now_ns = shc_max(now_ns, head->pulse.unix_ns);
        }
    }
    return now_ns;
}

uint64_t shc_ns_since(const shc_survey *survey, const shc_state *state, uint64_t ticks)
{
    uint64_t now_ns = shc_host_now_unix_ns(survey, state);
    uint64_t then_ns = shc_state_unix_ns(state, ticks);
    return then_ns != 0 && then_ns < now_ns ? now_ns - then_ns : 0;
}

void shc_say_what_is_missing(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    if (finding->missing.count > 0) {
        shc_say(line, "%s ", survey->is_past ? "There is no record of" : "There is no answer from");
        shc_say_ranks(line, &finding->missing, RANK_COLUMNS);
        shc_say_hosts(line, survey, &finding->missing, 3);
        shc_say(line, ".%s", finding->is_abridged ? " " : "");
    }
    if (finding->is_abridged) {
        shc_say(line, "There are too many ranks to list all that are missing or awaited.");
    }
}

static void say_last_agreement(shc_line *line, const shc_survey *survey, const shc_party *usual)
{
    if (usual->sequence == 1) {
        shc_say(line, "It is their first call on \"%s\". ", usual->comm->name);
        return;
    }
    shc_say(line, "The last call they agreed on was %" PRIu64, usual->sequence - 1);
    for (size_t i = 0; usual->speaker != NULL && i < usual->speaker->call_count; i++) {
        const shc_call_entry *call = &usual->speaker->calls[i];
        if (call->comm == usual->comm->id && call->signature.sequence == usual->sequence - 1) {
            shc_say(line, ", ");
            uint64_t ticks = call->ended != 0 ? call->ended : call->enqueued;
            shc_say_seconds(line, shc_ns_since(survey, usual->speaker, ticks));
            shc_say(line, "%s", survey->is_past ? " before the records end" : " ago");
            break;
        }
    }
    shc_say(line, ". ");
}

static void advise_on_mismatch(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    const shc_party *usual = &finding->parties[0];
    const shc_party *odd = &finding->parties[1];
    if (!finding->is_exact) {
        shc_say(line, "The call at which they parted is not in the records of both sides. Look for "
                      "an earlier call that they made differently, and that did not hold them up.");
        return;
    }
    say_last_agreement(line, survey, usual);
    if (usual->call == NULL || odd->call == NULL) {
        shc_say(line, "Look for what makes these calls differ.");
    } else if (!usual->is_culprit && usual->call->kind != odd->call->kind) {
        shc_say(line, "Look for a branch that only ");
        shc_say_ranks(line, &finding->culprits, RANK_COLUMNS);
        shc_say(line, " %s.", shc_one_or_more(&finding->culprits, "takes", "take"));
    } else {
        shc_say(line, "%s.", shc_signature_difference(usual->call, odd->call));
    }
}

static void advise_on_deadlock(shc_line *line, const shc_finding *finding)
{
    if (finding->parties[0].role == SHC_ROLE_FINISHED) {
        shc_say(line, "Look for an error or an early return that takes ");
        shc_say_ranks(line, &finding->culprits, RANK_COLUMNS);
        shc_say(line, " past the call.");
    } else if (finding->verdict == SHC_VERDICT_DEADLOCK) {
        shc_say(line,
                "Make the ranks call these communicators in one order, or start all the calls "
                "before waiting for any. If another thread may yet make the missing call, set "
                "SHC_THREADED=1.");
    } else if (finding->is_overdue) {
        shc_say(line, "No other thread has made the missing call. Make the ranks call these "
                      "communicators in one order, or raise SHC_TIMEOUT if a thread is only slow.");
    } else {
        shc_say(line, "Another thread may yet make the missing call (SHC_THREADED), so this fails "
                      "only at SHC_TIMEOUT. If none will, make the ranks call these communicators "
                      "in one order.");
    }
}

static const char *advice_on_culprit(const shc_survey *survey, shc_role role)
{
    switch (role) {
    case SHC_ROLE_KILLED:
        return "Look in its output and its host's kernel log for a crash, or for a kill for lack "
               "of "
               "memory.";
    case SHC_ROLE_EXITED:
        return "Look in its output for why it left. Every rank must call shc_comm_destroy before "
               "it "
               "exits.";
    case SHC_ROLE_FINISHED:
        return "Look for an error or an early return that takes it past the call.";
    case SHC_ROLE_STOPPED:
        return "Continue it with SIGCONT, or from its debugger.";
    case SHC_ROLE_FROZEN:
        return "Look on its host for a process that is stopped, swapped out, or stuck in a driver.";
    case SHC_ROLE_OUTSIDE:
        return "Let it call shc_test or shc_wait sooner.";
    case SHC_ROLE_UNKNOWN:
        return "Give `shardcoll explain` the records of the other hosts too.";
    case SHC_ROLE_WAITING:
        return "A rank that polls may still make the missing call. If none will, make the ranks "
               "call "
               "these communicators in one order.";
    default:
        return survey->is_past ? "Find out what kept it." : "Find out what keeps it.";
    }
}

void shc_say_what_to_do(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    switch (finding->verdict) {
    case SHC_VERDICT_MISMATCH:
        advise_on_mismatch(line, survey, finding);
        return;
    case SHC_VERDICT_DEADLOCK:
    case SHC_VERDICT_SUSPECTED_DEADLOCK:
        advise_on_deadlock(line, finding);
        return;
    case SHC_VERDICT_DEAD_RANK:
        shc_say(line, "%s", advice_on_culprit(survey, finding->parties[0].role));
        return;
    case SHC_VERDICT_STRAGGLER:
        shc_say(line, "%s",
                finding->culprits.count > 0 ? advice_on_culprit(survey, finding->parties[0].role)
                                            : "`shardcoll status` shows where each rank is.");
        break;
    case SHC_VERDICT_NETWORK:
        shc_say(line, "Check that these hosts are up, and the links and firewalls between them.");
        break;
    default:
        return;
    }
    if (finding->is_overdue) {
        shc_say(line, " If it is only slow, raise SHC_TIMEOUT.");
    } else if (!survey->is_past) {
        shc_say(line, " The job is still waiting.");
    }
}
