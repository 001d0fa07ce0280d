/* The cases that are peculiar to CUDA, one table for each file. Their ranks must be processes. */
#ifndef SHC_TEST_CUDA_CASES_H
#define SHC_TEST_CUDA_CASES_H

#include "support/ranks.h"

extern const rank_case ipc_cases[];
extern const rank_case stream_cases[];
extern const rank_case context_cases[];
extern const rank_case cuda_argument_cases[];
extern const rank_case cuda_failure_cases[];

#endif
