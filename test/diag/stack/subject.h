/* Code for the tests to look at. It notes the lines that it passes. */
#ifndef SHC_TEST_SUBJECT_H
#define SHC_TEST_SUBJECT_H

#include <stdatomic.h>
#include <stdbool.h>

typedef enum subject_action {
    SUBJECT_SLEEP, /* in steps of 50 ms */
    SUBJECT_READ,
    SUBJECT_WAIT, /* for a semaphore */
    SUBJECT_COMPUTE,
    SUBJECT_READ_UNDER_ALLOCA,
    SUBJECT_CALL /* `callback` */
} subject_action;

/* subject_run() calls recurse(), which calls itself `depth` times and then inlined(). That calls
 * act(), or act_under_alloca(). */
typedef struct subject_job {
    subject_action action;
    int depth;
    int fd;
    void *semaphore;
    void (*callback)(struct subject_job *job);
    atomic_bool has_arrived;
    atomic_bool must_end;
    bool was_cut_short;
    int run_line;
    int recurse_line;
    int inlined_line;
    int act_line;
    volatile int returns; /* keeps calls from becoming jumps */
} subject_job;

__attribute__((visibility("default"))) void subject_run(subject_job *job);

/* An address in locate(), which is inlined here. */
__attribute__((visibility("default"))) char *subject_locate(int *line, int *caller_line);

/* An address on line 1002 of a file with a long path, which ends in "bell\a.c". */
__attribute__((visibility("default"))) char *subject_locate_far_away(void);

#endif
