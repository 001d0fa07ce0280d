/* Built as several shared objects, with different flags. */
#include "diag/stack/subject.h"

#include <alloca.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

#define INLINED static inline __attribute__((always_inline))
#if __has_attribute(noipa)
#define APART static __attribute__((noipa))
#else
#define APART static __attribute__((noinline))
#endif

#define AT(line, call) ((line) = __LINE__, (call))
#define ARRIVE(call) (job->act_line = __LINE__, atomic_store(&job->has_arrived, true), (call))
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

/* As a macro, the whole loop is on one line. */
#define SPIN()           \
    do {                 \
        (void)ARRIVE(0); \
    } while (!job->must_end)

/* Leaves return addresses, which lead to the root, where act() will have its unused variables. */
APART void litter(subject_job *job, int depth)
{
    if (depth > 0) {
        litter(job, depth - 1);
    }
    job->returns++;
}

APART void act(subject_job *job)
{
    char unused[9000];
    KEEP(unused);
    switch (job->action) {
    case SUBJECT_SLEEP:
        while (!job->must_end) {
            job->was_cut_short |= ARRIVE(nanosleep(&(struct timespec){0, 50000000}, NULL)) != 0;
        }
        break;
    case SUBJECT_READ:
        job->was_cut_short = ARRIVE(read(job->fd, unused, 1)) < 0;
        break;
    case SUBJECT_WAIT:
        job->was_cut_short = ARRIVE(sem_wait(job->semaphore)) != 0;
        break;
    case SUBJECT_COMPUTE:
        KEEP(unused); /* or GCC would give the loop's last jump the line of the label */
        SPIN();
        break;
    default:
        ARRIVE(job->callback(job));
    }
    job->returns++;
}

APART void act_under_alloca(subject_job *job)
{
    char *unused = alloca(2000 + (size_t)job->fd);
    KEEP(unused);
    job->was_cut_short = ARRIVE(read(job->fd, unused, 1)) < 0;
    job->returns++;
}

INLINED void inlined(subject_job *job)
{
    void (*volatile indirectly)(subject_job *) = act;
    litter(job, 400);
    if (job->action == SUBJECT_READ_UNDER_ALLOCA) {
        AT(job->inlined_line, act_under_alloca(job));
    } else {
        AT(job->inlined_line, indirectly(job));
    }
    job->returns++;
}

APART void recurse(subject_job *job, int depth)
{
    if (depth > 0) {
        recurse(job, depth - 1);
    } else {
        AT(job->recurse_line, inlined(job));
    }
    job->returns++;
}

void subject_run(subject_job *job)
{
    AT(job->run_line, recurse(job, job->depth));
    job->returns++;
}

APART char *address_of_call(void)
{
    char *address = __builtin_return_address(0);
    KEEP(address);
    return address - 1;
}

INLINED char *locate(int *line)
{
    char *address = AT(*line, address_of_call());
    KEEP(address);
    return address;
}

char *subject_locate(int *line, int *caller_line)
{
    return AT(*caller_line, locate(line));
}

/* clang-format off */
#line 1000 "/start/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/bell\a.c"
char *subject_locate_far_away(void)
{
    char *address = address_of_call();
    KEEP(address);
    return address;
}
