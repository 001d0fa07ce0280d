/* The cases of the collectives, with threads for ranks. */
#include "support/threads.h"
#include "engine/cases.h"

void unit_add_tests(TCase *tests)
{
    threads_add_cases(tests, (const rank_case *const[]){ENGINE_CASES, NULL});
}
