/* What the tests of schedules share. */
#ifndef SHC_TEST_SCHEDULE_CLAIMS_H
#define SHC_TEST_SCHEDULE_CLAIMS_H

#include "schedule/verify.h"
#include "support/unit.h"
#include "topo/fixtures.h"

/* A sum of bf16, the dtype in which forms differ most, in blocks that take many waves. */
static inline shc_task bf16_task(shc_collective collective)
{
    return (shc_task){collective, SHC_BF16, SHC_BF16, SHC_SUM, .block_elements = 1000003};
}

static inline shc_claim claim_of(shc_algorithm_id algorithm, const shc_placement *placement,
                                 shc_task task)
{
    const shc_settings defaults = {0};
    return (shc_claim){placement, task, shc_plan_with(algorithm, placement, &defaults, &task),
                       .root = 0};
}

static inline shc_proof prove(shc_claim claim)
{
    shc_proof proof;
    ck_assert_msg(shc_verify(&claim, &proof) == SHC_OK, "%s %s on %d ranks of %d hosts: %s",
                  shc_algorithm_name(claim.plan.algorithm),
                  shc_collective_name(claim.task.collective), claim.placement->ranks,
                  claim.placement->host_count, shc_last_error());
    return proof;
}

#endif
