/* Says things once, although a launcher may have started many copies of the command. */
#include "command.h"

#include <unistd.h>

#include "base/error.h"

/* Well above the second that mpirun takes to end a job after one of its ranks has failed. */
enum {
    HOLD_BACK_SECONDS = 10
};

int command_fail(int exit_status)
{
    /* A rank that left at once could get rank 0 killed before it has spoken. One that outlives
     * the wait has an error that rank 0 did not meet. */
    if (!shc_speaks_for_job()) {
        sleep(HOLD_BACK_SECONDS);
    }
    shc_warn("%s", shc_last_error());
    return exit_status;
}
