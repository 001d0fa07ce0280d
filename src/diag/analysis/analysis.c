/* Tries the verdicts in their order of precedence. */
#include "diag/analysis/analysis.h"

#include <stdlib.h>

#include "diag/analysis/inquiry.h"

const char *shc_verdict_name(shc_verdict verdict)
{
    static const char *const names[SHC_VERDICT_END] = {
        [SHC_VERDICT_NONE] = "none",
        [SHC_VERDICT_MISMATCH] = "mismatch",
        [SHC_VERDICT_DEADLOCK] = "deadlock",
        [SHC_VERDICT_SUSPECTED_DEADLOCK] = "suspected_deadlock",
        [SHC_VERDICT_DEAD_RANK] = "dead_rank",
        [SHC_VERDICT_STRAGGLER] = "straggler",
        [SHC_VERDICT_NETWORK] = "network",
    };
    return verdict < SHC_VERDICT_END ? names[verdict] : "?";
}

static void list_lost_and_missing(shc_inquiry *inquiry)
{
    shc_ranks *missing = &inquiry->finding->missing;
    for (size_t i = 0; i < inquiry->survey->count; i++) {
        const shc_state *state = &inquiry->survey->states[i];
        const shc_few_ranks *losses = &state->head.losses;
        for (size_t l = 0; l < shc_min(losses->count, SHC_FEW_RANKS); l++) {
            shc_inquiry_check(inquiry, shc_ranks_add(&inquiry->lost, losses->ranks[l]));
        }
        if (!shc_state_is_known(state)) {
            shc_inquiry_check(inquiry, shc_ranks_add(missing, shc_state_rank(state)));
        }
    }
    for (size_t r = 0; r < inquiry->index.roster_count; r++) {
        const shc_ranks *unseated = &inquiry->index.rosters[r].unseated;
        for (size_t i = 0; i < unseated->count; i++) {
            if (shc_survey_find(inquiry->survey, unseated->items[i]) == NULL) {
                shc_inquiry_check(inquiry, shc_ranks_add(missing, unseated->items[i]));
            }
        }
    }
    shc_ranks_sort(&inquiry->lost);
    shc_ranks_sort(missing);
    inquiry->finding->is_abridged = inquiry->index.is_abridged;
}

static void check_deadlines(const shc_index *index, shc_finding *finding)
{
    for (const shc_seat *seat = index->seats; seat < index->seats + index->seat_count; seat++) {
        finding->is_due |= shc_seat_is_due(seat);
        if (shc_seat_is_overdue(seat)) {
            finding->is_overdue = true;
            finding->timeout_ns = shc_max(finding->timeout_ns, seat->entry->facts.timeout_ns);
        }
    }
}

static void find_deaths(shc_inquiry *inquiry)
{
    shc_find_dead_ranks(inquiry, false);
    if (inquiry->finding->verdict == SHC_VERDICT_NONE && !inquiry->survey->is_past) {
        shc_find_dead_ranks(inquiry, true);
    }
}

/* Once a job is over, its ranks have exited because of a deadlock, and not the other way round. */
static void find_deaths_after_failures(shc_inquiry *inquiry)
{
    if (inquiry->survey->is_past) {
        shc_find_dead_ranks(inquiry, true);
    }
}

/* A warning that blames nobody adds nothing to any other. */
static bool waiters_were_warned(const shc_inquiry *inquiry)
{
    uint32_t warned = 0;
    for (size_t i = 0; i < inquiry->part_count; i++) {
        warned |= inquiry->parts[i].seat != NULL ? inquiry->parts[i].state->head.warned : 0;
    }
    bool names_nobody =
        inquiry->part_count > 0 && inquiry->finding->verdict == SHC_VERDICT_STRAGGLER;
    for (size_t i = 0; i < inquiry->part_count; i++) {
        names_nobody &= !inquiry->parts[i].is_culprit;
    }
    return names_nobody ? warned != 0 : (warned & 1U << inquiry->finding->verdict) != 0;
}

static void inquire(shc_inquiry *inquiry)
{
    static void (*const searches[])(shc_inquiry *) = {shc_find_mismatch, find_deaths,
                                                      shc_find_deadlock, find_deaths_after_failures,
                                                      shc_find_straggler};
    shc_finding *finding = inquiry->finding;
    list_lost_and_missing(inquiry);
    check_deadlines(&inquiry->index, finding);
    for (size_t i = 0; i < SHC_COUNT_OF(searches) && finding->verdict == SHC_VERDICT_NONE; i++) {
        searches[i](inquiry);
    }
    finding->is_news |= !waiters_were_warned(inquiry);
    shc_inquiry_form_parties(inquiry);
    if (inquiry->status != SHC_OK) {
        return;
    }
    if (finding->verdict == SHC_VERDICT_MISMATCH) {
        shc_blame_smaller_sides(finding);
    } else if (finding->verdict == SHC_VERDICT_DEADLOCK ||
               finding->verdict == SHC_VERDICT_SUSPECTED_DEADLOCK) {
        shc_blame_smallest_in_cycles(finding);
    }
    shc_inquiry_relate_parties(inquiry);
}

shc_status shc_analyse(const shc_survey *survey, shc_finding *finding)
{
    *finding = (shc_finding){0};
    shc_inquiry inquiry = {.survey = survey, .finding = finding};
    if (shc_inquiry_check(&inquiry, shc_index_build(&inquiry.index, survey))) {
        inquire(&inquiry);
    }
    shc_index_free(&inquiry.index);
    shc_ranks_free(&inquiry.lost);
    free(inquiry.parts);
    if (inquiry.status != SHC_OK) {
        shc_finding_free(finding);
    }
    return inquiry.status;
}

void shc_finding_free(shc_finding *finding)
{
    for (size_t i = 0; i < finding->party_count; i++) {
        shc_ranks_free(&finding->parties[i].ranks);
        shc_ranks_free(&finding->parties[i].awaited);
        shc_ranks_free(&finding->parties[i].waits_for);
    }
    free(finding->parties);
    free(finding->links);
    shc_ranks_free(&finding->culprits);
    shc_ranks_free(&finding->missing);
    *finding = (shc_finding){0};
}
