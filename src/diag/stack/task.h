/* What /proc says of a process's threads. It is read without stdio, whose list of streams has a
 * lock that a stuck thread may hold. */
#ifndef SHC_DIAG_TASK_H
#define SHC_DIAG_TASK_H

#include <stdint.h>

#include "base/util.h"

typedef struct shc_task {
    int process;
    int thread;
} shc_task;

typedef struct shc_task_status {
    char state; /* as ps shows it */
    char name[20];
    uint64_t blocked_signals; /* bit 0 is signal 1 */
    uint64_t sleeps;          /* how often it has given up the CPU */
    uint64_t preemptions;     /* how often it has lost it */
} shc_task_status;

/* Where a thread that is not running has entered the kernel. */
typedef struct shc_task_rest {
    long system_call; /* negative if it is in none */
    uint64_t stack_pointer;
    uint64_t pc;
} shc_task_rest;

/* The caller frees *threads. */
bool shc_task_list(int process, int **threads, size_t *count);

/* Opens one of the thread's files for reading. */
int shc_task_open(shc_task task, const char *name);

/* All of such a file, for the caller to free. NULL, with errno, if it cannot be read. */
char *shc_task_read(shc_task task, const char *name);

/* False if the thread has ended. */
bool shc_task_read_status(shc_task task, shc_task_status *status);

/* Gives 0, EAGAIN if the thread is running, or another errno. */
int shc_task_read_rest(shc_task task, shc_task_rest *rest);

void shc_name_system_call(long number, char *name, size_t capacity);

/* True of the common ways to sleep that take no signal mask. */
bool shc_system_call_keeps_mask(long number);

#endif
