/* The cases of the sharded model, with threads for ranks. */
#include "support/threads.h"
#include "model/cases.h"

void unit_add_tests(TCase *tests)
{
    threads_add_cases(tests, (const rank_case *const[]){MODEL_CASES, NULL});
}
