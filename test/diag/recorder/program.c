/* What a program says of itself: its phase, and its threads' frames. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "diag/recorder/program.h"
#include "diag/recorder/scratch.h"

static const shc_frame frames[] = {{"backward", "model.py", 212}, {"main", "train.py", 31}};
static shc_recorder *recorder;

static void start_recorder(void)
{
    recorder = open_recorder(1, 0, 1);
}

START_TEST(a_phase_lasts_until_the_next)
{
    start_recorder();
    ck_assert_str_eq(load(recorder)->head.phase.name, "");
    shc_set_phase("checkpoint");
    shc_set_phase("compile");
    ck_assert_str_eq(load(recorder)->head.phase.name, "compile");
    ck_assert_uint_ne(load(recorder)->head.phase.since_ticks, 0);
    shc_set_phase(NULL);
    ck_assert_str_eq(load(recorder)->head.phase.name, "");
}

START_TEST(the_librarys_chores_hide_the_phase_until_the_last_ends)
{
    start_recorder();
    shc_set_phase("epoch 3");
    shc_program_begin_chore("shc_model_save");
    shc_program_begin_chore("shc_model_save");
    shc_program_end_chore();
    ck_assert_str_eq(load(recorder)->head.phase.name, "shc_model_save");
    shc_program_end_chore();
    ck_assert_str_eq(load(recorder)->head.phase.name, "epoch 3");
}

START_TEST(what_was_said_before_a_recorder_existed_is_in_it)
{
    shc_set_phase("load");
    assert_ok(shc_set_frames(frames, 2));
    start_recorder();
    const shc_state *state = load(recorder);
    ck_assert_str_eq(state->head.phase.name, "load");
    ck_assert(state->stack_count == 1 && state->stacks->thread == gettid());
    ck_assert(state->stacks->frame_count == 2 && state->stacks->state == SHC_THREAD_UNKNOWN);
    for (int i = 0; i < 2; i++) {
        ck_assert_str_eq(state->frames[i].function, frames[i].function);
        ck_assert_str_eq(state->frames[i].file, frames[i].file);
        ck_assert(state->frames[i].line == frames[i].line &&
                  state->frames[i].kind == SHC_SITE_PROGRAM);
    }
}

START_TEST(every_open_record_of_the_process_is_told)
{
    start_recorder();
    shc_recorder *closed = open_recorder(2, 0, 1);
    shc_recorder *other = open_recorder(3, 0, 1);
    shc_recorder_close(closed);
    shc_set_phase("eval");
    ck_assert_str_eq(load(recorder)->head.phase.name, "eval");
    ck_assert_str_eq(load(other)->head.phase.name, "eval");
}

START_TEST(the_innermost_frame_is_the_site_until_frames_are_cleared)
{
    start_recorder();
    SHC_NOTE_CALLER();
    assert_ok(shc_set_frames(frames, 2));
    uint64_t key = shc_recorder_site(recorder);
    ck_assert_str_eq(shc_state_site(load(recorder), key)->function, "backward");
    assert_ok(shc_set_frames(NULL, 0));
    key = shc_recorder_site(recorder);
    ck_assert_uint_eq(shc_state_site(load(recorder), key)->kind, SHC_SITE_ADDRESS);
    ck_assert_uint_eq(load(recorder)->stack_count, 0);
}

START_TEST(only_the_innermost_eight_frames_are_kept)
{
    shc_frame deep[20] = {0};
    for (int i = 0; i < 20; i++) {
        deep[i].line = i;
    }
    start_recorder();
    assert_ok(shc_set_frames(deep, 20));
    const shc_state *state = load(recorder);
    ck_assert(state->frame_count == 8 && state->frames[7].line == 7);
    ck_assert(state->frames->function[0] == '\0' && state->frames->file[0] == '\0');
    assert_ok(shc_set_frames(frames, 1));
    ck_assert_uint_eq(load(recorder)->frame_count, 1);
}

START_TEST(a_bad_argument_changes_nothing)
{
    start_recorder();
    assert_ok(shc_set_frames(frames, 2));
    assert_fails(shc_set_frames(NULL, 3), SHC_ERR_ARGUMENT, "frames is NULL, but count is 3");
    ck_assert_uint_eq(load(recorder)->frame_count, 2);
}

START_TEST(long_texts_are_cut_and_a_path_keeps_its_end)
{
    char text[1000] = {0};
    for (size_t i = 0; i < 900; i += 2) {
        text[i] = '\xc3';
        text[i + 1] = '\xa9';
    }
    shc_copy_text(text + 900, 100, "/train.py");
    start_recorder();
    shc_set_phase(text);
    assert_ok(shc_set_frames(&(shc_frame){text, text, 1}, 1));
    const shc_state *state = load(recorder);
    ck_assert_mem_eq(state->head.phase.name, text, 62);
    ck_assert(strlen(state->head.phase.name) == 62 && strlen(state->frames->function) == 94);
    ck_assert_str_eq(state->frames->file, text + strlen(text) - 255);
}

START_TEST(hostile_texts_come_back_printable)
{
    const char *text = "a\n\033[2J\xff\xe2\x80\xa8%s\"";
    start_recorder();
    shc_set_phase(text);
    assert_ok(shc_set_frames(&(shc_frame){text, text, -1}, 1));
    const shc_state *state = load(recorder);
    ck_assert_str_eq(state->head.phase.name, "a??[2J????%s\"");
    ck_assert_str_eq(state->frames->function, state->head.phase.name);
    ck_assert_str_eq(state->frames->file, state->head.phase.name);
}

static pthread_barrier_t barrier;

static void *set_frames_and_wait(void *unused)
{
    (void)unused;
    shc_set_frames(&(shc_frame){"work", "loader.py", gettid()}, 1);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

START_TEST(threads_fill_the_table_and_leave_it_as_they_exit)
{
    pthread_t threads[SHC_RECORD_THREADS + 4];
    start_recorder();
    pthread_barrier_init(&barrier, NULL, SHC_COUNT_OF(threads) + 1);
    for (size_t i = 0; i < SHC_COUNT_OF(threads); i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, set_frames_and_wait, NULL), 0);
    }
    pthread_barrier_wait(&barrier);
    assert_ok(shc_set_frames(frames, 2));
    uint64_t key = shc_recorder_site(recorder);
    const shc_state *state = load(recorder);
    ck_assert_str_eq(shc_state_site(state, key)->function, "backward");
    ck_assert_uint_eq(state->stack_count, SHC_RECORD_THREADS);
    for (const shc_stack *stack = state->stacks; stack < state->stacks + state->stack_count;
         stack++) {
        ck_assert_int_eq(state->frames[stack->first_frame].line, stack->thread);
    }

    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < SHC_COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    ck_assert_uint_eq(load(recorder)->stack_count, 0);
    assert_ok(shc_set_frames(frames, 2));
    ck_assert_uint_eq(load(recorder)->stack_count, 1);
}

static void *tell_id_and_wait(void *id)
{
    *(int *)id = gettid();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

static void start_silent_threads(pthread_t *threads, int *ids, unsigned count)
{
    pthread_barrier_init(&barrier, NULL, count + 1);
    for (unsigned i = 0; i < count; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, tell_id_and_wait, &ids[i]), 0);
    }
    pthread_barrier_wait(&barrier);
}

static void end_silent_threads(const pthread_t *threads, const int *ids, unsigned count)
{
    pthread_barrier_wait(&barrier);
    for (unsigned i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        while (tgkill(getpid(), ids[i], 0) == 0) { /* the kernel is a moment behind */
            sched_yield();
        }
    }
}

START_TEST(one_thread_sets_and_clears_anothers_frames)
{
    pthread_t thread;
    int id;
    start_recorder();
    start_silent_threads(&thread, &id, 1);
    assert_ok(shc_set_thread_frames(id, frames, 2));
    assert_ok(shc_set_thread_frames(id, &frames[1], 1));
    const shc_state *state = load(recorder);
    ck_assert(state->stack_count == 1 && state->stacks->thread == id && state->frame_count == 1);
    ck_assert_str_eq(state->frames->file, "train.py");
    end_silent_threads(&thread, &id, 1);
    assert_fails(shc_set_thread_frames(id, frames, 2), SHC_ERR_ARGUMENT, "has no thread");
    assert_ok(shc_set_thread_frames(id, NULL, 0));
    ck_assert_uint_eq(load(recorder)->stack_count, 0);
}

START_TEST(frames_that_are_set_for_a_thread_leave_its_site_alone)
{
    start_recorder();
    assert_ok(shc_set_frames(frames, 1));
    assert_ok(shc_set_thread_frames(gettid(), &frames[1], 1));
    assert_fails(shc_set_thread_frames(gettid(), NULL, 1), SHC_ERR_ARGUMENT, "frames is NULL");
    assert_fails(shc_set_thread_frames(-1, frames, 1), SHC_ERR_ARGUMENT, "has no thread -1");
    uint64_t key = shc_recorder_site(recorder);
    const shc_state *state = load(recorder);
    ck_assert_str_eq(shc_state_site(state, key)->function, "backward");
    ck_assert_uint_eq(state->stack_count, 1);
    ck_assert_str_eq(state->frames->function, "main");
}

START_TEST(a_thread_that_was_spoken_for_and_has_ended_gives_up_its_place)
{
    pthread_t threads[SHC_RECORD_THREADS];
    int ids[SHC_RECORD_THREADS];
    start_recorder();
    start_silent_threads(threads, ids, SHC_RECORD_THREADS);
    for (int i = 0; i < SHC_RECORD_THREADS; i++) {
        assert_ok(shc_set_thread_frames(ids[i], frames, 1));
    }
    end_silent_threads(threads, ids, SHC_RECORD_THREADS);
    assert_ok(shc_set_frames(frames, 2));
    ck_assert_int_eq(load(recorder)->stacks->thread, gettid());
}

START_TEST(a_forked_child_speaks_only_for_itself)
{
    start_recorder();
    shc_set_phase("parent");
    assert_ok(shc_set_frames(frames, 2));
    pid_t child = start_child();
    if (child == 0) {
        shc_set_phase("child");
        shc_set_frames(&frames[1], 1);
        const shc_state *own = load(open_recorder(2, 0, 1));
        _exit(own->frame_count == 1 && own->stacks->thread == getpid() ? 0 : 1);
    }
    ck_assert_int_eq(await_child(child), 0);
    ck_assert_str_eq(load(recorder)->head.phase.name, "parent");
    ck_assert_uint_eq(load(recorder)->frame_count, 2);
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_test(tests, a_phase_lasts_until_the_next);
    tcase_add_test(tests, the_librarys_chores_hide_the_phase_until_the_last_ends);
    tcase_add_test(tests, what_was_said_before_a_recorder_existed_is_in_it);
    tcase_add_test(tests, every_open_record_of_the_process_is_told);
    tcase_add_test(tests, the_innermost_frame_is_the_site_until_frames_are_cleared);
    tcase_add_test(tests, only_the_innermost_eight_frames_are_kept);
    tcase_add_test(tests, a_bad_argument_changes_nothing);
    tcase_add_test(tests, long_texts_are_cut_and_a_path_keeps_its_end);
    tcase_add_test(tests, hostile_texts_come_back_printable);
    tcase_add_test(tests, threads_fill_the_table_and_leave_it_as_they_exit);
    tcase_add_test(tests, one_thread_sets_and_clears_anothers_frames);
    tcase_add_test(tests, frames_that_are_set_for_a_thread_leave_its_site_alone);
    tcase_add_test(tests, a_thread_that_was_spoken_for_and_has_ended_gives_up_its_place);
    tcase_add_test(tests, a_forked_child_speaks_only_for_itself);
}
