/* The cases of the collectives, one table for each file. */
#ifndef SHC_TEST_ENGINE_CASES_H
#define SHC_TEST_ENGINE_CASES_H

#include "support/ranks.h"

extern const rank_case result_cases[];
extern const rank_case rooted_cases[];
extern const rank_case message_cases[];
extern const rank_case arithmetic_cases[];
extern const rank_case request_cases[];
extern const rank_case short_call_cases[];
extern const rank_case split_cases[];
extern const rank_case argument_cases[];
extern const rank_case resource_cases[];
extern const rank_case large_cases[];
extern const rank_case mismatch_cases[];
extern const rank_case absence_cases[];
extern const rank_case strand_cases[];
extern const rank_case abort_cases[];

#define ENGINE_CASES                                                                            \
    result_cases, arithmetic_cases, request_cases, split_cases, argument_cases, resource_cases, \
        large_cases, mismatch_cases, absence_cases, strand_cases, abort_cases, rooted_cases,    \
        message_cases, short_call_cases

#endif
