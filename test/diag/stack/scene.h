/* Threads that do known things in known places, and assertions about their stacks. */
#ifndef SHC_TEST_SCENE_H
#define SHC_TEST_SCENE_H

#include <pthread.h>
#include <semaphore.h>

#include "base/clock.h"
#include "config.h"
#include "diag/stack/stacks.h"
#include "diag/stack/subject.h"
#include "support/unit.h"

#ifdef HAVE_LIBDW
#define HAS_LIBDW true
#else
#define HAS_LIBDW false
#endif

/* It only has to end a hang. */
#define PATIENCE_NS (120 * SHC_SECOND)

/* The builds of the subject that have debug information. */
#define DEBUG_BUILDS 3
extern const char *const debug_builds[DEBUG_BUILDS];

typedef struct actor {
    subject_job job; /* first, so that a callback can find its actor */
    void (*run)(subject_job *job);
    pthread_t handle;
    atomic_int thread;
    int pipe_fds[2];
    sem_t semaphore;
} actor;

/* A function of subject-BUILD.so, which is beside the test. */
void *subject_find(const char *build, const char *function);

/* Readies all but the thread. `job` has the action, and what that needs beyond a pipe. */
void actor_prepare(actor *self, const char *build, subject_job job);

/* Returns when the thread is at its action, and asleep if that is a system call. */
void actor_start(actor *self, const char *build, subject_job job);

/* Asserts that nothing was cut short. */
void actor_end(actor *self);

/* `state` is as ps shows it. */
void await_state(int process, int thread, char state);

shc_state take_stacks(int process, uint64_t allowed_ns);

/* Whether this kernel lets running threads be sampled. */
bool can_sample(void);

/* The stack whose first thread is `thread`. */
const shc_stack *stack_of(const shc_state *state, int thread);

/* The place of a function in a stack, or -1. */
int find_frame(const shc_state *state, const shc_stack *stack, const char *function);

/* Asserts that the stack is whole, and goes through the lines that the job noted. Without libdw,
 * that it has one address and says why. */
void assert_at_job(const shc_state *state, const shc_stack *stack, const subject_job *job);

#define assert_has(text, words) \
    ck_assert_msg(strstr((text), (words)) != NULL, "\"%s\" lacks \"%s\"", (text), (words))

#endif
