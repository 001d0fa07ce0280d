/* The cases of the UCX transport. ucx.sh names those that each job runs. */
#ifndef SHC_TEST_TRANSPORT_CASES_H
#define SHC_TEST_TRANSPORT_CASES_H

#include "support/ranks.h"

extern const rank_case ucx_cases[];

#endif
