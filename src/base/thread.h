/* The library's own threads. */
#ifndef SHC_BASE_THREAD_H
#define SHC_BASE_THREAD_H

#include <pthread.h>

#include "base/util.h"

/* The thread takes no signals: those are the program's. Its name starts with "shc-", by which it is
 * left out of a straggler's stacks. */
SHC_PRIVATE shc_status shc_thread_start(pthread_t *thread, const char *name, void *(*body)(void *),
                                        void *argument);

#endif
