/* A stack shows where its thread is, or says why it does not. */
#include <alloca.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/stack/scene.h"

static const struct {
    subject_action action;
    shc_thread_state state;
    const char *blocked_in;
} doings[] = {{SUBJECT_SLEEP, SHC_THREAD_BLOCKED, "clock_nanosleep"},
              {SUBJECT_READ, SHC_THREAD_BLOCKED, "read"},
              {SUBJECT_WAIT, SHC_THREAD_BLOCKED, "futex"},
              {SUBJECT_READ_UNDER_ALLOCA, SHC_THREAD_BLOCKED, "read"},
              {SUBJECT_COMPUTE, SHC_THREAD_COMPUTING, ""}};

START_TEST(a_thread_is_shown_at_its_lines)
{
    int doing = _i / DEBUG_BUILDS;
    actor one;
    actor_start(&one, debug_builds[_i % DEBUG_BUILDS],
                (subject_job){.action = doings[doing].action, .depth = 2});
    pthread_setname_np(one.handle, "loader\033 7");
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    /* A sleeper wakes now and then, and may be seen at that. */
    while (one.job.action == SUBJECT_SLEEP && state.stacks[0].state == SHC_THREAD_COMPUTING) {
        shc_state_free(&state);
        state = take_stacks(getpid(), PATIENCE_NS);
    }
    actor_end(&one);

    ck_assert_uint_eq(state.stack_count, 1);
    const shc_stack *stack = stack_of(&state, one.thread);
    ck_assert_uint_eq(stack->state, doings[doing].state);
    ck_assert_uint_eq(stack->threads, 1);
    ck_assert_str_eq(stack->blocked_in, doings[doing].blocked_in);
    ck_assert_str_eq(stack->thread_name, "loader? 7");
    assert_at_job(&state, stack, &one.job);
    shc_state_free(&state);
}
END_TEST

START_TEST(equal_stacks_are_merged_and_computing_ones_come_first)
{
    actor actors[9];
    for (int i = 0; i < 9; i++) {
        subject_action action = i < 5 ? SUBJECT_READ : i < 6 ? SUBJECT_WAIT : SUBJECT_COMPUTE;
        actor_start(&actors[i], "O0", (subject_job){.action = action});
    }
    pthread_setname_np(actors[0].handle, "shc-progress");
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    uint32_t computing = 0;
    size_t first_blocked = 0;
    while (state.stacks[first_blocked].state == SHC_THREAD_COMPUTING) {
        computing += state.stacks[first_blocked++].threads;
    }
    ck_assert_uint_eq(computing, 3);
    ck_assert(first_blocked == 1 || !HAS_LIBDW); /* which alone knows what is on one line */
    ck_assert_uint_eq(state.stack_count, first_blocked + 2);
    ck_assert_uint_eq(stack_of(&state, actors[1].thread)->threads, 4);
    ck_assert_uint_eq(stack_of(&state, actors[5].thread)->threads, 1);
    for (int i = 0; i < 9; i++) {
        actor_end(&actors[i]);
    }
    shc_state_free(&state);
}
END_TEST

/* A state in which thread i has one frame of the program's, at line i + 1. */
static shc_state with_program_frames(int process, const int *threads, size_t count)
{
    shc_state state = {.head.identity.pid = process,
                       .stacks = calloc(count, sizeof(shc_stack)),
                       .frames = calloc(count, sizeof(shc_site)),
                       .stack_count = count,
                       .frame_count = count};
    for (uint32_t i = 0; i < count; i++) {
        state.stacks[i] = (shc_stack){.state = SHC_THREAD_UNKNOWN,
                                      .threads = 1,
                                      .thread = threads[i],
                                      .first_frame = i,
                                      .frame_count = 1};
        state.frames[i] = (shc_site){
            .seal = 2, .key = 3, .kind = SHC_SITE_PROGRAM, .line = (int)i + 1, .function = "step"};
    }
    shc_symbols *symbols = NULL;
    shc_stacks_take(&state, &symbols, shc_now_ns() + PATIENCE_NS);
    shc_symbols_free(symbols);
    return state;
}

START_TEST(the_programs_frames_go_on_top_of_a_living_threads)
{
    actor actors[3];
    for (int i = 0; i < 3; i++) {
        actor_start(&actors[i], "O2", (subject_job){.action = SUBJECT_READ});
    }
    shc_state state = with_program_frames(getpid(), (int[]){INT_MAX, actors[1].thread}, 2);
    ck_assert_uint_eq(state.stack_count, 2);
    ck_assert_int_eq(state.stacks[0].thread, actors[1].thread);
    ck_assert_uint_eq(state.stacks[1].threads, 2);
    ck_assert_uint_eq(state.stacks[0].frame_count, state.stacks[1].frame_count + 1);
    const shc_site *top = &state.frames[state.stacks[0].first_frame];
    ck_assert(top->kind == SHC_SITE_PROGRAM && top->line == 2 && top->key == 0 && top->seal == 0);
    assert_at_job(&state, &state.stacks[0], &actors[1].job);
    for (int i = 0; i < 3; i++) {
        actor_end(&actors[i]);
    }
    shc_state_free(&state);
}
END_TEST

START_TEST(the_programs_frames_stay_if_threads_cannot_be_listed)
{
    shc_state state = with_program_frames(INT_MAX, (int[]){5, 6}, 2);
    ck_assert(state.stack_count == 2 && state.frame_count == 2);
    ck_assert_int_eq(find_frame(&state, stack_of(&state, 6), "step"), 0);
    assert_has(state.stacks[1].problem, "cannot be listed");
    shc_state_free(&state);

    state = take_stacks(INT_MAX, PATIENCE_NS);
    ck_assert(state.stack_count == 1 && state.stacks[0].frame_count == 0);
    assert_has(state.stacks[0].problem, "cannot be listed");
    shc_state_free(&state);
}
END_TEST

START_TEST(the_last_stack_counts_the_threads_that_have_no_room)
{
    enum {
        THREADS = SHC_MOST_STACKS + 6
    };
    static actor actors[THREADS];
    int threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        actor_start(&actors[i], "O2", (subject_job){.action = SUBJECT_READ});
        threads[i] = actors[i].thread;
    }
    shc_state state = with_program_frames(getpid(), threads, THREADS);
    ck_assert_uint_eq(state.stack_count, SHC_MOST_STACKS);
    ck_assert_uint_eq(state.stacks[SHC_MOST_STACKS - 1].threads, 7);
    assert_has(state.stacks[SHC_MOST_STACKS - 1].problem, "no room");
    for (int i = 0; i < THREADS; i++) {
        actor_end(&actors[i]);
    }
    shc_state_free(&state);
}
END_TEST

START_TEST(after_the_deadline_there_are_still_states_and_addresses)
{
    actor reader;
    actor computer;
    actor_start(&reader, "O2", (subject_job){.action = SUBJECT_READ});
    actor_start(&computer, "O2", (subject_job){.action = SUBJECT_COMPUTE});
    shc_state state = take_stacks(getpid(), 0);
    const shc_stack *stack = stack_of(&state, reader.thread);
    ck_assert_str_eq(stack->blocked_in, "read");
    assert_has(state.frames[stack->first_frame].file, "libc");
    assert_has(stack->problem, HAS_LIBDW ? "no time" : "without libdw");
    stack = stack_of(&state, computer.thread);
    ck_assert_uint_eq(stack->state, SHC_THREAD_COMPUTING);
    assert_has(stack->problem, can_sample() ? "not sampled in time" : "running thread");
    actor_end(&reader);
    actor_end(&computer);
    shc_state_free(&state);
}
END_TEST

/* ---- Another process ---- */

/* Its only thread does the job, which is in shared memory. */
static int start_stopped_child(actor **shared, const char *build, subject_action action,
                               bool is_readable)
{
    actor *self =
        mmap(NULL, sizeof *self, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    actor_prepare(self, build, (subject_job){.action = action});
    int child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        close(self->pipe_fds[1]);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_DUMPABLE, (long)is_readable);
        self->run(&self->job);
        _exit(self->job.was_cut_short);
    }
    while (!self->job.has_arrived) {
        usleep(1000);
    }
    await_state(child, child, action == SUBJECT_COMPUTE ? 'R' : 'S');
    kill(child, SIGSTOP);
    ck_assert_int_eq(waitpid(child, NULL, WUNTRACED), child);
    *shared = self;
    return child;
}

static void end_child(int child, actor *shared)
{
    await_state(child, child, 'T');
    shared->job.must_end = true;
    close(shared->pipe_fds[1]);
    kill(child, SIGCONT);
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

/* Yama's stricter settings refuse even a parent. */
static bool may_read(int process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", process);
    int fd = open(path, O_RDONLY);
    return fd >= 0 && close(fd) == 0;
}

START_TEST(a_stopped_process_is_shown_at_its_lines)
{
    bool computes = _i / DEBUG_BUILDS;
    actor *shared;
    int child = start_stopped_child(&shared, debug_builds[_i % DEBUG_BUILDS],
                                    computes ? SUBJECT_COMPUTE : SUBJECT_READ, true);
    shc_state state = take_stacks(child, PATIENCE_NS);
    const shc_stack *stack = stack_of(&state, child);
    ck_assert_uint_eq(stack->state, SHC_THREAD_STOPPED);
    if (may_read(child)) {
        ck_assert_str_eq(stack->blocked_in, computes ? "" : "read");
        assert_at_job(&state, stack, &shared->job);
    } else {
        assert_has(stack->problem, "permission");
    }
    end_child(child, shared);
    shc_state_free(&state);
}
END_TEST

START_TEST(a_process_that_may_not_be_read_is_still_shown_as_stopped)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};
    ck_assert_int_eq(syscall(SYS_capset, &header, none), 0);
    actor *shared;
    int child = start_stopped_child(&shared, "O2", SUBJECT_READ, false);
    shc_state state = with_program_frames(child, &child, 1);
    ck_assert_uint_eq(state.stack_count, 1);
    ck_assert_uint_eq(state.stacks[0].state, SHC_THREAD_STOPPED);
    ck_assert_int_eq(find_frame(&state, state.stacks, "step"), 0);
    assert_has(state.stacks[0].problem, "permission");
    end_child(child, shared);
    shc_state_free(&state);
}
END_TEST

/* ---- Unwinding ---- */

#ifdef HAVE_LIBDW

START_TEST(a_deep_stack_keeps_its_innermost_frames)
{
    actor one;
    actor_start(&one, "O0", (subject_job){.action = SUBJECT_READ, .depth = 200});
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    ck_assert_uint_eq(state.stacks[0].frame_count, SHC_MOST_STACK_FRAMES);
    ck_assert_int_gt(find_frame(&state, state.stacks, "act"), 0);
    assert_has(state.stacks[0].problem, "more frames");
    actor_end(&one);
    shc_state_free(&state);
}
END_TEST

START_TEST(stripped_code_is_unwound_through)
{
    actor one;
    actor_start(&one, "stripped", (subject_job){.action = SUBJECT_READ});
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    ck_assert_str_eq(state.stacks[0].problem, "");
    int run = find_frame(&state, state.stacks, "subject_run");
    ck_assert_int_ge(run, 3);
    assert_has(state.frames[run - 2].file, "subject-stripped.so");
    ck_assert_ptr_null(strstr(state.frames[run - 3].file, "subject"));
    ck_assert_int_eq(find_frame(&state, state.stacks, "actor_main"), run + 1);
    actor_end(&one);
    shc_state_free(&state);
}
END_TEST

static atomic_bool is_inside;

static void read_the_clock(subject_job *job)
{
    for (is_inside = true; !job->must_end;) {
        shc_now_ns();
    }
}

static subject_job *handled_job;

static void block_in_handler(int number)
{
    char byte;
    is_inside = true;
    handled_job->was_cut_short = read(handled_job->fd, &byte, 1) < 0 || number != SIGUSR1;
}

static void enter_a_handler(subject_job *job)
{
    handled_job = job;
    signal(SIGUSR1, block_in_handler);
    raise(SIGUSR1);
}

static void block_under_a_huge_frame(subject_job *job)
{
    char buffer[1 << 20];
    is_inside = true;
    job->was_cut_short = read(job->fd, buffer, sizeof buffer) < 0;
}

static void block_under_alloca(subject_job *job)
{
    size_t bytes = 3000 + (size_t)job->fd;
    char *buffer = alloca(bytes);
    is_inside = true;
    job->was_cut_short = read(job->fd, buffer, bytes) < 0;
}

static void start_inside(actor *self, void (*callback)(subject_job *job))
{
    actor_start(self, "O0", (subject_job){.action = SUBJECT_CALL, .callback = callback});
    while (!is_inside) {
        usleep(1000);
    }
}

/* It goes through a PLT entry, the C library and the vDSO. */
START_TEST(a_thread_that_reads_the_clock_is_unwound_from_anywhere)
{
    actor one;
    start_inside(&one, read_the_clock);
    shc_symbols *symbols = NULL;
    for (int round = 0; round < 100; round++) {
        shc_state state = {.head.identity.pid = getpid()};
        shc_stacks_take(&state, &symbols, shc_now_ns() + PATIENCE_NS);
#if defined(__x86_64__)
        assert_at_job(&state, state.stacks, &one.job);
#else /* whose PLT entries have no unwind table */
        if (strstr(state.stacks[0].problem, "unwind table") == NULL) {
            assert_at_job(&state, state.stacks, &one.job);
        }
#endif
        shc_state_free(&state);
    }
    actor_end(&one);
    shc_symbols_free(symbols);
}
END_TEST

START_TEST(a_signal_handler_is_unwound_through)
{
    actor one;
    start_inside(&one, enter_a_handler);
    await_state(getpid(), one.thread, 'S');
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    ck_assert_int_gt(find_frame(&state, state.stacks, "block_in_handler"), 0);
#if defined(__x86_64__) /* elsewhere the way back from a handler has no unwind table */
    assert_at_job(&state, state.stacks, &one.job);
#endif
    actor_end(&one);
    shc_state_free(&state);
}
END_TEST

START_TEST(a_frame_larger_than_the_copy_cuts_the_stack)
{
    actor one;
    start_inside(&one, block_under_a_huge_frame);
    await_state(getpid(), one.thread, 'S');
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    ck_assert_uint_gt(state.stacks[0].frame_count, 0);
    ck_assert_int_eq(find_frame(&state, state.stacks, "act"), -1);
    assert_has(state.stacks[0].problem, "the stack is cut");
    actor_end(&one);
    shc_state_free(&state);
}
END_TEST

/* Its frame has no fixed size, and no call names it. Whether an inner frame has saved its frame
 * pointer depends on the C library. */
START_TEST(a_frame_that_cannot_be_found_for_sure_is_not_made_up)
{
    actor one;
    start_inside(&one, block_under_alloca);
    await_state(getpid(), one.thread, 'S');
    shc_state state = take_stacks(getpid(), PATIENCE_NS);
    int at = find_frame(&state, state.stacks, "block_under_alloca");
    if (state.stacks[0].problem[0] != '\0') {
        assert_has(state.stacks[0].problem, "register that is not known");
        ck_assert_int_eq(at, state.stacks[0].frame_count - 1);
    } else {
        ck_assert_int_eq(find_frame(&state, state.stacks, "act"), at + 1);
    }
    actor_end(&one);
    shc_state_free(&state);
}
END_TEST

#endif

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_thread_is_shown_at_its_lines, 0,
                        SHC_COUNT_OF(doings) * DEBUG_BUILDS);
    tcase_add_test(tests, equal_stacks_are_merged_and_computing_ones_come_first);
    tcase_add_test(tests, the_programs_frames_go_on_top_of_a_living_threads);
    tcase_add_test(tests, the_programs_frames_stay_if_threads_cannot_be_listed);
    tcase_add_test(tests, the_last_stack_counts_the_threads_that_have_no_room);
    tcase_add_test(tests, after_the_deadline_there_are_still_states_and_addresses);
    tcase_add_loop_test(tests, a_stopped_process_is_shown_at_its_lines, 0, 2 * DEBUG_BUILDS);
    tcase_add_test(tests, a_process_that_may_not_be_read_is_still_shown_as_stopped);
#ifdef HAVE_LIBDW
    tcase_add_test(tests, a_deep_stack_keeps_its_innermost_frames);
    tcase_add_test(tests, stripped_code_is_unwound_through);
    tcase_add_test(tests, a_thread_that_reads_the_clock_is_unwound_from_anywhere);
    tcase_add_test(tests, a_signal_handler_is_unwound_through);
    tcase_add_test(tests, a_frame_larger_than_the_copy_cuts_the_stack);
    tcase_add_test(tests, a_frame_that_cannot_be_found_for_sure_is_not_made_up);
#endif
}
