/* The cases of the sharded model, one table for each file. */
#ifndef SHC_TEST_MODEL_CASES_H
#define SHC_TEST_MODEL_CASES_H

#include "support/ranks.h"

extern const rank_case layout_cases[];
extern const rank_case misuse_cases[];
extern const rank_case forecast_cases[];
extern const rank_case gather_cases[];
extern const rank_case gradient_cases[];
extern const rank_case training_cases[];
extern const rank_case stage_cases[];
extern const rank_case scaling_cases[];
extern const rank_case sharing_cases[];
extern const rank_case policy_cases[];
extern const rank_case host_copy_cases[];
extern const rank_case slice_cases[];
extern const rank_case scatter_cases[];
extern const rank_case report_cases[];
extern const rank_case random_model_cases[];
extern const rank_case model_abort_cases[];
extern const rank_case checkpoint_cases[];
extern const rank_case checkpoint_refusal_cases[];

#define MODEL_CASES                                                                              \
    layout_cases, misuse_cases, gather_cases, gradient_cases, training_cases, stage_cases,       \
        scaling_cases, sharing_cases, policy_cases, host_copy_cases, slice_cases, scatter_cases, \
        report_cases, random_model_cases, model_abort_cases, checkpoint_cases,                   \
        checkpoint_refusal_cases, forecast_cases

#endif
