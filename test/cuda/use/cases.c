/* Runs the cases that are peculiar to CUDA, on whichever driver the loader finds. */
#include "cuda/use/cases.h"

#include "support/processes.h"

int main(void)
{
    return processes_run_cases((const rank_case *const[]){
        ipc_cases, stream_cases, context_cases, cuda_argument_cases, cuda_failure_cases, NULL});
}
