/* The verifier's outline, and its check of the waves. */
#include "schedule/verify.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "schedule/verify_parts.h"

typedef struct verifier {
    const shc_claim *claim;
    shc_terms terms;
    shc_channels *channels;
    shc_meter *meter;
} verifier;

void shc_verify_blame(int rank, int step, const char *format, ...)
{
    char text[SHC_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    shc_set_error("rank %d, step %d: %s", rank, step, text);
}

static shc_status check_arguments(const shc_claim *claim)
{
    int ranks = claim->placement->ranks;
    if (ranks > SHC_VERIFY_MOST_RANKS) {
        return shc_fail(SHC_ERR_UNSUPPORTED, "the verifier takes at most %d ranks, not %d",
                        SHC_VERIFY_MOST_RANKS, ranks);
    }
    if (claim->root < 0 || claim->root >= ranks) {
        return shc_fail(SHC_ERR_ARGUMENT, "root %d is not one of %d ranks", claim->root, ranks);
    }
    return SHC_OK;
}

static shc_status check_waves(const shc_claim *claim)
{
    const shc_plan *plan = &claim->plan;
    size_t elements = claim->task.block_elements;
    if (plan->slice_elements == 0 ||
        plan->waves != shc_max(shc_divide_up(elements, plan->slice_elements), 1)) {
        return shc_fail(SHC_ERR_INTERNAL, "%zu waves of %zu elements do not make a block of %zu",
                        plan->waves, plan->slice_elements, elements);
    }
    return SHC_OK;
}

static shc_status build_planned(const shc_claim *claim, int rank, shc_schedule **schedule)
{
    return shc_plan_schedule(&claim->plan, claim->placement, claim->task.collective, rank,
                             claim->root, schedule);
}

static shc_status examine(verifier *v, const shc_schedule *schedule)
{
    SHC_TRY(shc_verify_shape(v->claim, schedule));
    shc_meter_add(v->meter, schedule);
    shc_channels_begin_rank(v->channels, schedule->rank);
    SHC_TRY(shc_verify_walk(v->claim, schedule, &v->terms, v->channels));
    return shc_channels_end_rank(v->channels);
}

static shc_status prove(verifier *v, shc_proof *proof)
{
    const shc_claim *claim = v->claim;
    int ranks = claim->placement->ranks;
    SHC_TRY(shc_terms_init(&v->terms, ranks, shc_collective_blocks(claim->task.collective, ranks)));
    SHC_TRY(shc_channels_create(ranks, claim->task.collective == SHC_ALL_TO_ALL, &v->channels));
    SHC_TRY(shc_meter_create(claim, &proof->traffic, &v->meter));
    for (int rank = 0; rank < ranks; rank++) {
        shc_schedule *schedule;
        SHC_TRY((claim->build != NULL ? claim->build : build_planned)(claim, rank, &schedule));
        shc_status status = examine(v, schedule);
        shc_schedule_free(schedule);
        SHC_TRY(status);
    }
    SHC_TRY(shc_channels_check_progress(v->channels));
    return shc_terms_check(&v->terms, claim, proof);
}

shc_status shc_verify(const shc_claim *claim, shc_proof *proof)
{
    *proof = (shc_proof){0};
    SHC_TRY(check_arguments(claim));
    SHC_TRY(check_waves(claim));
    verifier v = {.claim = claim};
    shc_status status = prove(&v, proof);
    shc_terms_clear(&v.terms);
    shc_channels_free(v.channels);
    free(v.meter);
    return status;
}
