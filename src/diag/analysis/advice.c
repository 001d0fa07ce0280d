/* How a report ends: what it could not see, and what to do. */
#include "diag/analysis/advice.h"

#include <inttypes.h>

enum {
    RANK_COLUMNS = 30
};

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

static void advise_on_dispute(shc_line *line, const shc_signature *a, const shc_signature *b)
{
    if (shc_call_is_message(a->kind)) {
        bool has_tag = a->counts_hash != UINT64_MAX;
        shc_say(line, "%s.%s", a->dtype != b->dtype ? "The dtypes differ" : "The counts differ",
                has_tag
                    ? " Messages with one tag are received in the order in which they are sent."
                    : " What a rank is to receive from another must be what that one sends it.");
        return;
    }
    if (a->kind == SHC_FOREIGN_RECEIVE || b->kind == SHC_FOREIGN_RECEIVE) {
        shc_say(line, "Look for counts that differ, or for a message that this receive should not "
                      "have matched.");
        return;
    }
    shc_say(line, "%s With SHC_CHECK=1, the job stops at the first call that differs.",
            a->kind == SHC_FOREIGN_DATA ? "The counts are sums over the v and w collectives that "
                                          "were compared, of which the last is shown."
                                        : "The calls themselves are not in the records.");
}

static void advise_on_mismatch(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    const shc_party *usual = &finding->parties[0];
    const shc_party *odd = &finding->parties[1];
    if (!finding->is_exact) {
        shc_say(line,
                "These are the sides at call %" PRIu64
                ". The call at which they parted is not in the records of both: look for one that "
                "they made differently, and that did not hold them up.",
                usual->sequence);
        return;
    }
    if ((usual->comm->flags & SHC_COMM_DISPUTE) && usual->call != NULL && odd->call != NULL) {
        advise_on_dispute(line, usual->call, odd->call);
        return;
    }
    say_last_agreement(line, survey, usual);
    if (usual->call == NULL || odd->call == NULL) {
        shc_say(line, "Look for what makes these calls differ.");
    } else if (!usual->is_culprit && (usual->call->kind != odd->call->kind ||
                                      (shc_signature_is_foreign(usual->call) &&
                                       usual->call->label_hash != odd->call->label_hash))) {
        shc_say(line, "Look for a branch that only ");
        shc_say_ranks(line, &finding->culprits, RANK_COLUMNS);
        shc_say(line, " %s.", shc_one_or_more(&finding->culprits, "takes", "take"));
    } else {
        shc_say(line, "%s.", shc_signature_difference(usual->call, odd->call));
    }
}

/* About the first party of culprits, whose ranks go between the two halves. */
static void advise_on_culprits(shc_line *line, const shc_finding *finding)
{
    static const char *const halves[SHC_ROLE_END][2] = {
        [SHC_ROLE_KILLED] =
            {"Look in the output of ",
             " for a crash or _exit(), and in the kernel's log for a kill for lack of memory."},
        [SHC_ROLE_EXITED] = {"Look in the output of ", " for the reason."},
        [SHC_ROLE_FINISHED] = {"Look for an error or an early return that takes ",
                               " past the call."},
        [SHC_ROLE_STOPPED] = {"Continue ", " with SIGCONT, or from the debugger."},
        [SHC_ROLE_FROZEN] = {"See whether ", " may be stopped, swapped out, or stuck in a driver."},
        [SHC_ROLE_ABSENT] = {"Look at what keeps ", " from the call."},
        [SHC_ROLE_OUTSIDE] = {"Let ", " test or wait for it sooner."},
        [SHC_ROLE_STREAM] = {"Look at the work that ",
                             " queued on the stream before this: a long kernel, a wait for an "
                             "event or a value, or another library's collective."},
        [SHC_ROLE_GPU] = {"See with nvidia-smi whether the GPU of ",
                          " has hung, or is filled by a kernel that does not end or by another "
                          "process."},
        [SHC_ROLE_SLOW] = {"Look at what slows ", " down."},
        [SHC_ROLE_UNKNOWN] = {"Give `shardcoll explain` the records of ", " too."},
        [SHC_ROLE_WAITING] = {"Let ",
                              " make the missing call between polls, or make the ranks call "
                              "these communicators in one order."},
    };
    const shc_party *party = finding->parties;
    while (!party->is_culprit) {
        party++;
    }
    bool is_only_one = party + 1 == finding->parties + finding->party_count ||
                       !party[1].is_culprit || party[1].role != party->role;
    bool is_queued = party->role == SHC_ROLE_OUTSIDE && (shc_party_flags(party) & SHC_COMM_OF_NCCL);
    const char *const *half =
        is_queued ? (const char *const[]){"Look at the work that ", " enqueued before it."}
                  : halves[party->role];
    shc_say(line, "%s", half[0]);
    if (is_only_one) {
        shc_say_ranks(line, &party->ranks, RANK_COLUMNS);
    } else {
        shc_say(line, "these ranks");
    }
    shc_say(line, "%s", half[1]);
    if (party->role == SHC_ROLE_EXITED) {
        shc_say(line, " Every rank must call %s before it exits.", shc_party_farewell(party));
    }
}

/* Only a model's communicator posts its own calls, and those are its gradients'. */
static bool waits_for_gradients(const shc_finding *finding)
{
    bool waits = false;
    for (size_t i = 0; i < finding->party_count; i++) {
        const shc_party *party = &finding->parties[i];
        waits |= party->cycle != 0 && (party->comm->flags & SHC_COMM_POSTS_ITSELF) &&
                 party->stall->activity[0] == '\0';
    }
    return waits;
}

/* A bit for each manner. */
static unsigned manners_in_cycles(const shc_finding *finding)
{
    unsigned manners = 0;
    for (size_t i = 0; i < finding->party_count; i++) {
        manners |= finding->parties[i].cycle != 0 ? 1U << finding->parties[i].stall->manner : 0;
    }
    return manners;
}

static void advise_on_cycle(shc_line *line, const shc_finding *finding)
{
    unsigned flags = shc_party_flags(finding->parties);
    unsigned manners = manners_in_cycles(finding);
    if (waits_for_gradients(finding)) {
        shc_say(line, "Ranks that take different paths through a model must call "
                      "shc_model_finish_gradients before any other collective. ");
    }
    if (manners >= 1U << SHC_WAITS_FOR_ANY_WANT) {
        shc_say(line, flags & SHC_COMM_OF_NCCL
                          ? "Check the peers, and put sends and receives that cross into one group."
                          : "Check the peers, tags and communicators, and start sends and receives "
                            "before waiting for any.");
    } else {
        shc_say(line, "Make the ranks call these communicators in one order, or start all the "
                      "calls before waiting for any.");
    }
    if (finding->verdict == SHC_VERDICT_DEADLOCK) {
        shc_say(line, "%s",
                flags & SHC_COMM_OF_MPI
                    ? ""
                    : " If another thread may yet make the missing call, set SHC_THREADED=1.");
    } else if (finding->is_overdue) {
        shc_say(line, " If a thread is only slow to make the missing call, raise SHC_TIMEOUT.");
    } else if (!(flags & SHC_COMM_THREADED) && (manners & 1U << SHC_MAY_WAIT_FOR_CALL)) {
        shc_say(
            line,
            " MPI may end such a collective without all ranks, so this fails only at SHC_TIMEOUT.");
    } else {
        shc_say(line, " Another thread may yet make the missing call (SHC_THREADED), so this fails "
                      "only at SHC_TIMEOUT.");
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
        if (finding->parties[0].role == SHC_ROLE_WAITING) {
            advise_on_cycle(line, finding);
        } else {
            advise_on_culprits(line, finding);
        }
        return;
    case SHC_VERDICT_DEAD_RANK:
        advise_on_culprits(line, finding);
        return;
    case SHC_VERDICT_STRAGGLER:
        if (finding->culprits.count > 0) {
            advise_on_culprits(line, finding);
        } else {
            shc_say(line, "`shardcoll status` shows where each rank is.");
        }
        break;
    case SHC_VERDICT_NETWORK:
        shc_say(line, "Check that these hosts are up, and the links and firewalls between them.");
        break;
    default:
        return;
    }
    if (finding->is_overdue) {
        shc_say(line, " If the job is only slow, raise SHC_TIMEOUT.");
    } else if (!survey->is_past) {
        shc_say(line, " The job is still waiting.");
    }
}
