/* Taking stacks does not disturb the program, and the program cannot make it hang. */
#include <errno.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "diag/stack/sampler.h"
#include "diag/stack/scene.h"

static atomic_int ready;

/* Each callback counts itself in `ready`. */
static void start_calling(actor *self, void (*callback)(subject_job *job))
{
    int before = ready;
    actor_start(self, "O2", (subject_job){.action = SUBJECT_CALL, .callback = callback});
    while (ready == before) {
        usleep(1000);
    }
}

static void compute_for(uint64_t ns)
{
    for (uint64_t end_ns = shc_now_ns() + ns; shc_now_ns() < end_ns;) {
    }
}

/* It spends much of its CPU time on the way into a sleep, where a plain signal would end that. */
static void alternate(subject_job *job)
{
    const struct timespec moment = {.tv_nsec = 5000};
    struct pollfd never[200];
    for (size_t i = 0; i < SHC_COUNT_OF(never); i++) {
        never[i] = (struct pollfd){.fd = job->fd, .events = POLLIN};
    }
    prctl(PR_SET_TIMERSLACK, 1L);
    ready++;
    for (uint64_t round = 0; !job->must_end; round++) {
        errno = EDOM;
        compute_for(round % 16 * SHC_MICROSECOND);
        job->was_cut_short |= *(volatile int *)&errno != EDOM;
        job->was_cut_short |= nanosleep(&moment, NULL) != 0;
        job->was_cut_short |= ppoll(never, SHC_COUNT_OF(never), &moment, NULL) < 0;
    }
}

START_TEST(no_sample_cuts_a_sleep_short)
{
    int rounds = getenv("CHECK_FULL") != NULL ? 3000 : 150;
    actor actors[2];
    start_calling(&actors[0], alternate);
    start_calling(&actors[1], alternate);
    for (int round = 0; round < rounds; round++) {
        shc_sample *samples[2];
        const char *problem = "";
        for (int i = 0; i < 2; i++) {
            samples[i] = shc_sample_start(actors[i].thread, 0, &problem);
            ck_assert_msg(samples[i] != NULL, "%s", problem);
        }
        for (int i = 0; i < 2; i++) {
            while (shc_sample_snapshot(samples[i]) == NULL) {
                usleep(500);
            }
            shc_sample_end(samples[i]);
        }
    }
    actor_end(&actors[0]);
    actor_end(&actors[1]);
}
END_TEST

START_TEST(a_sample_may_be_given_up_at_any_moment)
{
    actor one;
    actor_start(&one, "O2", (subject_job){.action = SUBJECT_COMPUTE});
    /* More than there are samples, so that a leak of them would show. */
    for (uint64_t round = 0; round < 20000; round++) {
        const char *problem = "";
        shc_sample *sample = shc_sample_start(one.thread, 0, &problem);
        ck_assert_msg(sample != NULL, "%s", problem);
        compute_for(round % 50 * SHC_MICROSECOND);
        shc_sample_end(sample);
    }
    /* A signal that comes when nobody waits for it. */
    ck_assert_int_eq(raise(SIGRTMAX), 0);
    actor_end(&one);
}
END_TEST

static atomic_int handled;

static void count_signal(int number)
{
    (void)number;
    handled++;
}

START_TEST(the_programs_handlers_are_left_alone)
{
    int spare = _i == 0 ? SIGRTMIN + 3 : 0;
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++) {
        signal(number, number == spare ? SIG_DFL : number % 2 ? count_signal : SIG_IGN);
    }
    actor one;
    actor_start(&one, "O2", (subject_job){.action = SUBJECT_COMPUTE});
    shc_state state = take_stacks(getpid(), spare != 0 ? PATIENCE_NS : SHC_SECOND);
    actor_end(&one);
    if (spare != 0) {
        assert_at_job(&state, stack_of(&state, one.thread), &one.job);
    } else {
        ck_assert_uint_eq(stack_of(&state, one.thread)->frame_count, 0);
    }
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++) {
        ck_assert(number == spare ||
                  signal(number, SIG_DFL) == (number % 2 ? count_signal : SIG_IGN));
    }
    ck_assert_int_eq(handled, 0);
    shc_state_free(&state);
}
END_TEST

static void compute_with_signals_blocked(subject_job *job)
{
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    for (ready++; !job->must_end;) {
    }
    sigpending(&signals);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++) {
        job->was_cut_short |= sigismember(&signals, number);
    }
}

START_TEST(a_thread_that_blocks_all_signals_is_sent_none)
{
    actor one;
    start_calling(&one, compute_with_signals_blocked);
    /* On a busy machine, the time may run out before the thread is seen to run. */
    for (bool is_explained = false; !is_explained;) {
        shc_state state = take_stacks(getpid(), SHC_SECOND / 4);
        const shc_stack *stack = stack_of(&state, one.thread);
        ck_assert(stack->state == SHC_THREAD_COMPUTING && stack->frame_count == 0);
        is_explained = strstr(stack->problem, "in time") == NULL;
        assert_has(stack->problem, is_explained ? "signal is blocked" : "not sampled");
        shc_state_free(&state);
    }
    actor_end(&one);
}
END_TEST

/* It takes signals only while it waits, as event loops do. */
static void lift_the_mask_to_wait(subject_job *job)
{
    sigset_t all;
    sigset_t none;
    sigfillset(&all);
    sigemptyset(&none);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (ready++; !job->must_end;) {
        compute_for(300 * SHC_MICROSECOND);
        job->was_cut_short |= ppoll(NULL, 0, &(struct timespec){.tv_nsec = 100000}, &none) < 0;
    }
}

START_TEST(a_thread_that_takes_signals_only_as_it_waits_is_not_woken)
{
    actor one;
    start_calling(&one, lift_the_mask_to_wait);
    for (int round = 0; round < 50; round++) {
        shc_state state = take_stacks(getpid(), SHC_SECOND / 5);
        ck_assert_int_eq(stack_of(&state, one.thread)->threads, 1);
        shc_state_free(&state);
    }
    actor_end(&one);
}
END_TEST

static int block_in_the_loader(struct dl_phdr_info *module, size_t bytes, void *job)
{
    (void)module;
    (void)bytes;
    char byte;
    flockfile(stdout);
    flockfile(stderr);
    ready++;
    ((subject_job *)job)->was_cut_short = read(((subject_job *)job)->fd, &byte, 1) < 0;
    funlockfile(stderr);
    funlockfile(stdout);
    return 1;
}

static void hold_locks(subject_job *job)
{
    dl_iterate_phdr(block_in_the_loader, job);
}

/* Once released, it waits for stderr's lock, and holds that of the list of streams meanwhile. */
static void flush_all(subject_job *job)
{
    ready++;
    sem_wait(job->semaphore);
    ready++;
    fflush(NULL);
    job->returns++;
}

START_TEST(the_locks_of_the_loader_and_of_stdio_are_not_needed)
{
    actor computer;
    actor flusher;
    actor holder;
    actor_start(&computer, "O0", (subject_job){.action = SUBJECT_COMPUTE});
    start_calling(&flusher, flush_all);
    start_calling(&holder, hold_locks);
    await_state(getpid(), holder.thread, 'S');
    sem_post(&flusher.semaphore);
    while (ready < 3) {
        usleep(1000);
    }
    await_state(getpid(), flusher.thread, 'S');
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    actor_end(&holder);
    actor_end(&flusher);
    actor_end(&computer);
    assert_at_job(&state, stack_of(&state, computer.thread), &computer.job);
    assert_at_job(&state, stack_of(&state, holder.thread), &holder.job);
    shc_state_free(&state);
}
END_TEST

enum {
    WATCHDOGS = 4,
    ROUNDS = 10
};

static void nap(subject_job *job)
{
    for (ready++; !job->must_end;) {
        compute_for(100 * SHC_MICROSECOND);
        job->was_cut_short |= usleep(20) != 0;
    }
}

static void *watch(void *states)
{
    prctl(PR_SET_NAME, "shc-watchdog");
    shc_symbols *symbols = NULL;
    for (shc_state *state = states; state < (shc_state *)states + ROUNDS; state++) {
        *state = (shc_state){.head.identity.pid = getpid()};
        shc_stacks_take(state, &symbols, shc_now_ns() + PATIENCE_NS);
    }
    shc_symbols_free(symbols);
    return NULL;
}

START_TEST(several_watchdogs_may_look_at_once)
{
    static shc_state states[WATCHDOGS][ROUNDS];
    actor actors[3];
    actor_start(&actors[0], "O0", (subject_job){.action = SUBJECT_COMPUTE});
    actor_start(&actors[1], "O0", (subject_job){.action = SUBJECT_READ});
    start_calling(&actors[2], nap);
    pthread_t watchdogs[WATCHDOGS];
    for (int i = 0; i < WATCHDOGS; i++) {
        ck_assert_int_eq(pthread_create(&watchdogs[i], NULL, watch, states[i]), 0);
    }
    for (int i = 0; i < WATCHDOGS; i++) {
        pthread_join(watchdogs[i], NULL);
    }
    for (int i = 0; i < 3; i++) {
        actor_end(&actors[i]);
    }
    for (int i = 0; i < WATCHDOGS * ROUNDS; i++) {
        shc_state *state = &states[i / ROUNDS][i % ROUNDS];
        assert_at_job(state, stack_of(state, actors[0].thread), &actors[0].job);
        assert_at_job(state, stack_of(state, actors[1].thread), &actors[1].job);
        ck_assert(!can_sample() || stack_of(state, actors[2].thread)->frame_count > 0);
        shc_state_free(state);
    }
}
END_TEST

static void skip(int index)
{
    (void)index;
}

void unit_add_tests(TCase *tests)
{
    if (can_sample()) {
        tcase_add_test(tests, no_sample_cuts_a_sleep_short);
        tcase_add_test(tests, a_sample_may_be_given_up_at_any_moment);
        tcase_add_test(tests, a_thread_that_blocks_all_signals_is_sent_none);
    } else {
        /* Check cannot skip, but it prints a test's name where TAP looks for the directive. */
        static const TTest skipped = {"sampling # SKIP not on this kernel or CPU", skip, __FILE__,
                                      __LINE__};
        tcase_add_test(tests, &skipped);
    }
    tcase_add_loop_test(tests, the_programs_handlers_are_left_alone, 0, 2);
    tcase_add_test(tests, a_thread_that_takes_signals_only_as_it_waits_is_not_woken);
    tcase_add_test(tests, the_locks_of_the_loader_and_of_stdio_are_not_needed);
    tcase_add_test(tests, several_watchdogs_may_look_at_once);
}
