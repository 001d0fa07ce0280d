/* Says things once, although a launcher may have started many copies of the command. */
#include "command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

/* Well above the second that mpirun takes to end a job after one of its ranks has failed. */
enum {
    HOLD_BACK_SECONDS = 10
};

bool command_speaks(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
    for (size_t i = 0; i < SHC_COUNT_OF(variables); i++) {
        const char *rank = getenv(variables[i]);
        if (rank != NULL) {
            return strcmp(rank, "0") == 0;
        }
    }
    return true;
}

int command_fail(int exit_status)
{
    /* A rank that left at once could get rank 0 killed before it has spoken. One that outlives
     * the wait has an error that rank 0 did not meet. */
    if (!command_speaks()) {
        sleep(HOLD_BACK_SECONDS);
    }
    shc_warn("%s", shc_last_error());
    return exit_status;
}
