/* Starts a thread. */
#include "base/thread.h"

#include <signal.h>
#include <string.h>

#include "base/error.h"

shc_status shc_thread_start(pthread_t *thread, const char *name, void *(*body)(void *),
                            void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot start the thread %s: %s", name, strerror(error));
    }
    pthread_setname_np(*thread, name);
    return SHC_OK;
}
