/* The harness whose ranks are the threads of a Check test. */
#ifndef SHC_TEST_THREADS_H
#define SHC_TEST_THREADS_H

#include "support/ranks.h"
#include "support/unit.h"

/* Adds a test for each case on each of its layouts. `tables` ends with NULL. */
void threads_add_cases(TCase *tests, const rank_case *const *tables);

#endif
