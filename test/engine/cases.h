/* The cases of the collectives, one table for each file. */
#ifndef SHC_TEST_ENGINE_CASES_H
#define SHC_TEST_ENGINE_CASES_H

#include "support/ranks.h"

extern const rank_case result_cases[];

#define ENGINE_CASES result_cases

#endif
