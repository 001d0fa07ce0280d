/* Runs the cases of the collectives and the model in processes. CHECK_MEMORY says on what. */
#include "engine/cases.h"
#include "model/cases.h"
#include "support/processes.h"

int main(void)
{
    return processes_run_cases((const rank_case *const[]){ENGINE_CASES, MODEL_CASES, NULL});
}
