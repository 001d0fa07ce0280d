/* The first line of a report. It becomes every rank's error text, so it must stand alone. */
#include <inttypes.h>

#include "diag/analysis/report.h"
#include "diag/analysis/words.h"

enum {
    RANK_COLUMNS = 30
};

/* ---- A mismatch ---- */

static void say_label(shc_line *line, const shc_signature *call)
{
    if (call->label[0] == '\0') {
        shc_say(line, "no label");
    } else {
        shc_say(line, "label \"%.*s\"", (int)sizeof call->label, call->label);
    }
}

/* Each clause begins with a comma. */
static void say_differing_fields(shc_line *line, const shc_signature *a, const shc_signature *b)
{
    bool is_foreign = shc_signature_is_foreign(a);
    if (a->label_hash != b->label_hash) {
        shc_say(line, ", ");
        say_label(line, a);
        shc_say(line, " against ");
        say_label(line, b);
        bool look_alike = strncmp(a->label, b->label, sizeof a->label) == 0;
        shc_say(line, "%s", look_alike ? " (they differ further on)" : "");
    }
    if (a->dtype != b->dtype) {
        shc_say(line, ", dtype %s against %s", shc_element_name(a->dtype),
                shc_element_name(b->dtype));
    }
    bool converts = a->output_dtype != a->dtype || b->output_dtype != b->dtype;
    if (a->output_dtype != b->output_dtype && converts) {
        shc_say(line, ", output dtype %s against %s", shc_element_name(a->output_dtype),
                shc_element_name(b->output_dtype));
    }
    if (a->count != b->count) {
        shc_say(line, ", count %" PRIu64 " against %" PRIu64, a->count, b->count);
    } else if (a->counts_hash != b->counts_hash && is_foreign) {
        shc_say(line, ", types or counts that differ in detail");
    } else if (a->counts_hash != b->counts_hash) {
        shc_say(line, ", counts that differ, though both sum to %" PRIu64, a->count);
    }
    if (a->op != b->op) {
        shc_say(line, ", operator %s against %s", shc_operator_name(a->op),
                shc_operator_name(b->op));
    }
    if (a->root != b->root) {
        shc_say(line, ", root %d against root %d", a->root, b->root);
    }
    if (!is_foreign && a->scale != b->scale) {
        shc_say(line, ", scale %.9g against %.9g", a->scale, b->scale);
    }
}

static void say_amount(shc_line *line, const shc_signature *call)
{
    shc_say(line, "%s x %" PRIu64 " %s", shc_element_name(call->dtype), call->count,
            call->kind == SHC_CALL_SEND ? "sent" : "expected");
}

static void say_contrast(shc_line *line, const shc_signature *a, const shc_signature *b)
{
    if (shc_call_is_message(a->kind) && shc_call_is_message(b->kind)) {
        shc_say(line, ": ");
        say_amount(line, a);
        shc_say(line, " against ");
        say_amount(line, b);
        return;
    }
    if (a->kind != b->kind || a->is_internal != b->is_internal ||
        (shc_signature_is_named(a) && a->label_hash != b->label_hash)) {
        shc_say(line, ": ");
        shc_say_operation(line, a);
        shc_say(line, " against ");
        shc_say_operation(line, b);
        return;
    }
    shc_line fields = {0};
    say_differing_fields(&fields, a, b);
    if (fields.length > 0) {
        shc_say(line, ":%s", fields.text + 1);
    }
}

static size_t count_sides(const shc_finding *finding)
{
    size_t count = 0;
    while (count < finding->party_count && finding->parties[count].role == SHC_ROLE_CALLED) {
        count++;
    }
    return count;
}

static void say_mismatch(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    size_t sides = count_sides(finding);
    bool is_tie = finding->parties[0].is_culprit;
    const shc_party *odd = &finding->parties[is_tie ? 0 : 1];
    const shc_party *usual = &finding->parties[is_tie ? 1 : 0];
    const shc_ranks *subject = is_tie && sides == 2 ? &odd->ranks : &finding->culprits;
    shc_say_who(line, survey, subject);
    shc_say(line, " %s with ", shc_one_or_more(subject, "disagrees", "disagree"));
    if (!is_tie && usual->ranks.count > 1) {
        shc_say(line, "%zu others", usual->ranks.count);
    } else if (!is_tie || sides == 2) {
        shc_say_who(line, survey, &usual->ranks);
    } else {
        shc_say(line, "each other");
    }
    if (odd->comm->flags & SHC_COMM_DISPUTE) {
        shc_say(line, " about %s", odd->comm->name);
    } else {
        shc_say(line, " at %scall %" PRIu64 " on \"%s\"", finding->is_exact ? "" : "or before ",
                finding->parted_at, odd->comm->name);
    }
    if (finding->is_exact && odd->call != NULL && usual->call != NULL) {
        say_contrast(line, odd->call, usual->call);
    }
    if (sides > 2) {
        shc_say(line, "; there are %zu sides in all", sides);
    }
}

/* ---- Waits ---- */

/* The waiters that say most about the fault, or NULL. */
static const shc_party *chief_waiters(const shc_finding *finding)
{
    const shc_party *chief = NULL;
    int best = 0;
    for (size_t i = 0; i < finding->party_count; i++) {
        const shc_party *party = &finding->parties[i];
        int score = 4 * party->is_overdue + 2 * party->waits_for_culprit;
        score += !party->is_culprit;
        if (party->role == SHC_ROLE_WAITING &&
            (chief == NULL || score > best ||
             (score == best && party->waited_ns > chief->waited_ns))) {
            chief = party;
            best = score;
        }
    }
    return chief;
}

static const shc_party *chief_culprits(const shc_finding *finding)
{
    for (size_t i = 0; i < finding->party_count; i++) {
        if (finding->parties[i].is_culprit) {
            return &finding->parties[i];
        }
    }
    return NULL;
}

static void say_how_many(shc_line *line, const shc_survey *survey, const shc_ranks *ranks)
{
    if (ranks->count == 1) {
        shc_say_who(line, survey, ranks);
    } else {
        shc_say(line, "%zu ranks", ranks->count);
    }
}

static void say_in_call(shc_line *line, const shc_party *party)
{
    shc_say(line, " in ");
    shc_say_place(line, party);
    if (party->call != NULL && party->stall->activity[0] == '\0') {
        shc_say(line, " (");
        shc_say_operation(line, party->call);
        shc_say(line, ")");
    }
}

static void say_have_waited(shc_line *line, const shc_survey *survey, const shc_party *waiters)
{
    say_how_many(line, survey, &waiters->ranks);
    shc_say(line, " %s waited ", shc_one_or_more(&waiters->ranks, "has", "have"));
    shc_say_seconds(line, waiters->waited_ns);
}

/* Culprits may be those of other waits, which these depend on or not. */
static void say_for_whom_in_what(shc_line *line, const shc_survey *survey,
                                 const shc_finding *finding, const shc_party *waiters)
{
    const shc_ranks *culprits = &finding->culprits;
    size_t awaited = 0;
    while (awaited < culprits->count &&
           shc_ranks_have(&waiters->awaited, culprits->items[awaited])) {
        awaited++;
    }
    bool are_theirs =
        awaited == culprits->count || (culprits->count == 1 && waiters->awaited.count == 0);
    if (!are_theirs) {
        say_in_call(line, waiters);
    }
    shc_say(line, "%s for ", are_theirs ? "" : ", and the job as a whole waits");
    shc_say_who(line, survey, culprits);
    if (are_theirs) {
        say_in_call(line, waiters);
    }
}

static void say_wait_in_cycle(shc_line *line, const shc_survey *survey, const shc_party *party)
{
    shc_say_who(line, survey, &party->ranks);
    shc_say(line, " %s", shc_one_or_more(&party->ranks, "waits", "wait"));
    say_in_call(line, party);
}

static void say_cycle(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    const shc_party *culprits = chief_culprits(finding);
    const shc_party *next = NULL;
    size_t length = 0;
    bool has_others = false;
    for (size_t i = 0; i < finding->party_count; i++) {
        const shc_party *party = &finding->parties[i];
        bool is_in_it = party->cycle == culprits->cycle;
        length += is_in_it;
        has_others |= !is_in_it && party->cycle != 0;
        if (is_in_it && next == NULL && shc_ranks_have(&culprits->waits_for, (int)i)) {
            next = party;
        }
    }
    say_wait_in_cycle(line, survey, culprits);
    if (next != NULL) {
        shc_say(line, ", while ");
        say_wait_in_cycle(line, survey, next);
    }
    if (length > 2) {
        shc_say(line, ", in a cycle of %zu calls", length);
    } else {
        shc_say(line, length == 2 ? ", and each needs the other" : ", which no other rank can end");
    }
    shc_say(line, "%s", has_others ? "; there are other cycles too" : "");
}

static void say_deadlock(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    if (chief_culprits(finding)->role == SHC_ROLE_WAITING) {
        say_cycle(line, survey, finding);
        return;
    }
    const shc_party *waiters = chief_waiters(finding);
    say_how_many(line, survey, &waiters->ranks);
    shc_say(line, " %s", shc_one_or_more(&waiters->ranks, "waits", "wait"));
    say_for_whom_in_what(line, survey, finding, waiters);
    shc_say(line, ", but %s called MPI_Finalize",
            shc_one_or_more(&finding->culprits, "it has", "they have"));
}

static void say_dead_rank(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    shc_party dead = *chief_culprits(finding);
    bool is_alike = true;
    for (size_t i = 0; i < finding->party_count; i++) {
        const shc_party *party = &finding->parties[i];
        is_alike &=
            !party->is_culprit || (party->role == SHC_ROLE_KILLED && dead.role == party->role);
    }
    size_t others = is_alike ? 0 : finding->culprits.count - dead.ranks.count;
    dead.ranks = is_alike ? finding->culprits : dead.ranks;
    shc_say_who(line, survey, &dead.ranks);
    shc_say(line, " ");
    shc_say_role(line, survey, &dead);
    if (others > 0) {
        shc_say(line, ", and %zu more ended too", others);
    }
    const shc_party *waiters = chief_waiters(finding);
    if (waiters != NULL) {
        shc_say(line, "; ");
        say_how_many(line, survey, &waiters->ranks);
        shc_say(line, " %s", shc_one_or_more(&waiters->ranks, "waits", "wait"));
        say_in_call(line, waiters);
    } else if (dead.call != NULL && dead.comm != NULL) {
        shc_say(line, ", after ");
        shc_say_place(line, &dead);
    }
}

static void say_culprits(shc_line *line, const shc_survey *survey, const shc_party *culprits)
{
    shc_say(line, "; ");
    shc_say_ranks(line, &culprits->ranks, RANK_COLUMNS);
    shc_say(line, " ");
    shc_say_role(line, survey, culprits);
}

/* Of the culprits that wait for their own stream or GPU, those that have done so longest; or NULL.
 */
static const shc_party *chief_own_wait(const shc_finding *finding)
{
    const shc_party *chief = NULL;
    for (size_t i = 0; i < finding->party_count; i++) {
        const shc_party *party = &finding->parties[i];
        if ((party->role == SHC_ROLE_STREAM || party->role == SHC_ROLE_GPU) &&
            (chief == NULL || party->waited_ns > chief->waited_ns)) {
            chief = party;
        }
    }
    return chief;
}

/* No rank waits for another. */
static void say_own_wait(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    const shc_party *held = chief_own_wait(finding);
    const shc_ranks *ranks = &held->ranks;
    shc_say_who(line, survey, ranks);
    shc_say(line, " %s waited ", shc_one_or_more(ranks, "has", "have"));
    shc_say_seconds(line, held->waited_ns);
    shc_say(line, " for %s own %s%s", shc_one_or_more(ranks, "its", "their"),
            held->role == SHC_ROLE_STREAM ? "CUDA stream" : "GPU", shc_one_or_more(ranks, "", "s"));
    say_in_call(line, held);
    if (chief_culprits(finding) != held) {
        say_culprits(line, survey, chief_culprits(finding));
    }
}

static void say_straggler(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    const shc_party *waiters = chief_waiters(finding);
    const shc_party *culprits = chief_culprits(finding);
    if (culprits != NULL && culprits->role == SHC_ROLE_WAITING) {
        say_cycle(line, survey, finding);
        shc_say(line, "; ");
        shc_say_ranks(line, &finding->culprits, RANK_COLUMNS);
        shc_say(line, " may yet break it, having only polled");
        return;
    }
    if (waiters == NULL) {
        say_own_wait(line, survey, finding);
        return;
    }
    say_have_waited(line, survey, waiters);
    if (culprits == NULL) {
        say_in_call(line, waiters);
        shc_say(line, ", and no rank is known to be at fault");
        return;
    }
    say_for_whom_in_what(line, survey, finding, waiters);
    const shc_party *unusual =
        culprits->role != SHC_ROLE_ABSENT ? culprits : chief_own_wait(finding);
    if (unusual != NULL) {
        say_culprits(line, survey, unusual);
    }
}

static void say_network(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    const shc_party *silent = finding->parties;
    while (silent->role == SHC_ROLE_CUT_OFF) {
        silent++; /* there are waiters at least */
    }
    if (silent->role != SHC_ROLE_WAITING && finding->parties[0].role != SHC_ROLE_CUT_OFF) {
        shc_say_who(line, survey, &silent->ranks);
        shc_say(line, " ");
        shc_say_role(line, survey, silent);
    } else if (silent->role != SHC_ROLE_WAITING) {
        shc_say_who(line, survey, &finding->parties[0].ranks);
        shc_say(line, " cannot reach ");
        shc_say_who(line, survey, &silent->ranks);
        shc_say(line, "%s", silent->role == SHC_ROLE_REFUSED ? ", which may have ended" : "");
    } else {
        shc_say(line, "the calls match, but data does not move for ");
        shc_say_who(line, survey, &finding->culprits);
    }
    if (finding->link_count > 0) {
        shc_say(line, "; ");
        shc_say_link(line, &finding->links[0]);
    }
    shc_say(line, "; ");
    say_have_waited(line, survey, chief_waiters(finding));
    say_in_call(line, chief_waiters(finding));
}

static void say_no_fault(shc_line *line, const shc_survey *survey, const shc_finding *finding)
{
    size_t known = 0;
    size_t killed = 0;
    const shc_state *failed = NULL;
    for (size_t i = survey->count; i-- > 0;) {
        known += shc_state_is_known(&survey->states[i]);
        killed += survey->states[i].head.process == SHC_PROCESS_GONE &&
                  survey->states[i].head.presence.life == SHC_LIFE_IN_JOB;
        failed = survey->states[i].head.failure.status != SHC_OK ? &survey->states[i] : failed;
    }
    shc_say(line, "no fault is seen in %zu %s", known, known == 1 ? "rank" : "ranks");
    if (finding->missing.count > 0) {
        shc_say(line, ", with %zu missing", finding->missing.count);
    }
    if (failed != NULL) {
        shc_say(line, ", but rank %d (%s) has failed: %s", shc_state_rank(failed),
                failed->head.identity.host_name, failed->head.failure.error);
    } else if (killed > 0) {
        shc_say(line,
                ", but %zu ended in the midst of the job, as when it is cancelled or a rank calls "
                "MPI_Abort",
                killed);
    }
}

void shc_report_summary(const shc_survey *survey, const shc_finding *finding,
                        char summary[SHC_SUMMARY_BYTES])
{
    static void (*const say[SHC_VERDICT_END])(shc_line *, const shc_survey *,
                                              const shc_finding *) = {
        [SHC_VERDICT_NONE] = say_no_fault,       [SHC_VERDICT_MISMATCH] = say_mismatch,
        [SHC_VERDICT_DEADLOCK] = say_deadlock,   [SHC_VERDICT_SUSPECTED_DEADLOCK] = say_deadlock,
        [SHC_VERDICT_DEAD_RANK] = say_dead_rank, [SHC_VERDICT_STRAGGLER] = say_straggler,
        [SHC_VERDICT_NETWORK] = say_network,
    };
    shc_line line = {0};
    shc_say(&line, "%s: ", shc_verdict_name(finding->verdict));
    say[finding->verdict](&line, survey, finding);

    /* This must survive even the longest names. */
    shc_line ending = {0};
    bool is_proof = finding->verdict == SHC_VERDICT_MISMATCH ||
                    finding->verdict == SHC_VERDICT_DEADLOCK ||
                    finding->verdict == SHC_VERDICT_DEAD_RANK;
    if (finding->is_overdue && !is_proof) {
        shc_say(&ending, "; SHC_TIMEOUT (");
        shc_say_seconds(&ending, finding->timeout_ns);
        shc_say(&ending, ") has passed");
    }
    shc_copy_text(summary, SHC_SUMMARY_BYTES - ending.length, line.text);
    memcpy(summary + strlen(summary), ending.text, ending.length + 1);
}
