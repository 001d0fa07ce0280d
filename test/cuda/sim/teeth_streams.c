/* When work runs: a missing dependency gives a wrong answer, and the same program with it does not.
 */
#include <pthread.h>
#include <semaphore.h>

#include "cuda/sim/teeth.h"

enum {
    ROUNDS = 64,
    RANKS = 32
};

static void follow(CUstream stream, CUstream leader)
{
    CUevent event = new_event();
    assert_done(cuEventRecord(event, leader));
    assert_done(cuStreamWaitEvent(stream, event, 0));
    assert_done(cuEventDestroy(event));
}

typedef enum ending {
    AWAIT_READER,
    AWAIT_DEVICE,
    AWAIT_IN_ORDER
} ending;

/* One stream writes a value, and another copies it. Returns how often the copy was stale. */
static int count_stale(CUstream writer, CUstream reader, bool waits, ending end)
{
    CUdeviceptr source = new_buffer(BYTES);
    CUdeviceptr target = new_buffer(BYTES);
    int stale = 0;
    for (int round = 0; round < ROUNDS; round++) {
        assert_done(cuMemsetD8Async(source, round, BYTES, writer));
        if (waits) {
            follow(reader, writer);
        }
        assert_done(cuMemcpyAsync(target, source, BYTES, reader));
        if (end != AWAIT_DEVICE) {
            assert_done(cuStreamSynchronize(end == AWAIT_READER ? reader : writer));
        }
        assert_done(cuCtxSynchronize());
        stale += peek(target) != round;
    }
    return stale;
}

START_TEST(a_missing_stream_wait_gives_a_wrong_answer)
{
    set_number("SIM_CUDA_SEED", _i);
    start();
    CUstream writer = new_stream(CU_STREAM_NON_BLOCKING);
    CUstream reader = new_stream(CU_STREAM_NON_BLOCKING);
    for (ending end = AWAIT_READER; end <= AWAIT_IN_ORDER; end++) {
        ck_assert_int_eq(count_stale(writer, reader, true, end), 0);
    }
    ck_assert_int_eq(count_stale(writer, reader, false, AWAIT_READER), ROUNDS);
    ck_assert_int_gt(count_stale(writer, reader, false, AWAIT_DEVICE), ROUNDS / 2);
    ck_assert_int_gt(count_stale(writer, reader, false, AWAIT_IN_ORDER), 0);
}
END_TEST

START_TEST(only_blocking_streams_are_ordered_with_the_legacy_one)
{
    start();
    CUstream blocking = new_stream(CU_STREAM_DEFAULT);
    CUstream non_blocking = new_stream(CU_STREAM_NON_BLOCKING);
    ck_assert_int_eq(count_stale(NULL, blocking, false, AWAIT_READER), 0);
    ck_assert_int_eq(count_stale(blocking, CU_STREAM_LEGACY, false, AWAIT_READER), 0);
    ck_assert_int_eq(count_stale(CU_STREAM_PER_THREAD, NULL, false, AWAIT_READER), 0);
    ck_assert_int_eq(count_stale(CU_STREAM_PER_THREAD, blocking, false, AWAIT_READER), ROUNDS);
    ck_assert_int_eq(count_stale(NULL, non_blocking, false, AWAIT_READER), ROUNDS);
    ck_assert_int_eq(count_stale(non_blocking, NULL, false, AWAIT_READER), ROUNDS);
}
END_TEST

static void poll_event(CUevent event)
{
    CUresult result;
    while ((result = cuEventQuery(event)) == CUDA_ERROR_NOT_READY) {
    }
    assert_done(result);
}

START_TEST(polling_runs_work_up_to_the_event_and_no_further)
{
    start();
    CUdeviceptr buffer = new_buffer(BYTES);
    CUevent before = new_event();
    CUevent after = new_event();
    float milliseconds;
    assert_done(cuEventRecord(before, NULL));
    assert_done(cuMemsetD8Async(buffer, 1, BYTES, NULL));
    assert_done(cuEventRecord(after, NULL));
    assert_done(cuMemsetD8Async(buffer, 2, BYTES, NULL));
    ck_assert_int_eq(peek(buffer), SIM_POISON);
    assert_refused(cuEventElapsedTime(&milliseconds, before, after), NOT_READY);
    assert_refused(cuEventQuery(after), NOT_READY);
    poll_event(after);
    ck_assert_int_eq(peek(buffer), 1);
    assert_done(cuEventElapsedTime(&milliseconds, before, after));
    ck_assert(milliseconds > 0);
    assert_count(SIM_STREAM_SYNCHRONISATIONS, 0);
    assert_count(SIM_DEVICE_SYNCHRONISATIONS, 0);
}
END_TEST

static void post(void *semaphore)
{
    sem_post(semaphore);
}

START_TEST(work_runs_unasked_in_the_end_even_on_a_destroyed_stream)
{
    set_number("SIM_CUDA_DELAY_MS", 2);
    start();
    static sem_t has_run;
    sem_init(&has_run, 0, 0);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    assert_done(cuLaunchHostFunc(stream, post, &has_run));
    assert_done(cuStreamDestroy(stream));
    ck_assert_int_eq(sem_wait(&has_run), 0);
}
END_TEST

START_TEST(a_pinned_source_is_read_late_and_a_pageable_one_at_once)
{
    start();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr buffer = new_buffer(2);
    unsigned char *pinned = new_pinned(1);
    unsigned char pageable[2] = {1};
    assert_done(cuMemcpyHtoDAsync(buffer, pinned, 1, stream));
    assert_done(cuMemcpyHtoDAsync(buffer + 1, pageable, 1, stream));
    ck_assert_int_eq(peek(buffer + 1), SIM_POISON);
    pinned[0] = 2;
    pageable[0] = 3;
    assert_done(cuMemcpyDtoHAsync(pageable, buffer, 2, stream));
    ck_assert_mem_eq(pageable, "\2\1", 2);
    assert_count(SIM_PAGEABLE_COPIES, 2);
    assert_count(SIM_STREAM_SYNCHRONISATIONS, 1);
    assert_done(cuMemcpyDtoHAsync(pinned, buffer + 1, 1, stream));
    ck_assert_int_eq(pinned[0], 2);
    assert_done(cuStreamSynchronize(stream));
    ck_assert_int_eq(pinned[0], 1);
}
END_TEST

static void block(void *semaphore)
{
    sem_wait(semaphore);
}

START_TEST(a_held_stream_holds_no_other)
{
    start();
    CUstream by_value = new_stream(CU_STREAM_NON_BLOCKING);
    CUstream by_function = new_stream(CU_STREAM_NON_BLOCKING);
    uint32_t *gate = (uint32_t *)new_pinned(sizeof(*gate));
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    CUdeviceptr buffer = new_buffer(BYTES);
    assert_done(cuStreamWaitValue32(by_value, address_of(gate), 1, CU_STREAM_WAIT_VALUE_GEQ));
    assert_done(cuMemsetD8Async(buffer, 1, 1, by_value));
    assert_done(cuLaunchHostFunc(by_function, block, &semaphore));
    for (int round = 0; round < ROUNDS; round++) {
        assert_refused(cuStreamQuery(by_value), NOT_READY);
        assert_refused(cuStreamQuery(by_function), NOT_READY);
        assert_done(cuMemsetD8Async(buffer + 1, 2, 1, NULL));
        assert_done(cuStreamSynchronize(NULL));
    }
    ck_assert_int_eq(peek(buffer), SIM_POISON);
    assert_done(cuStreamWriteValue32(by_function, address_of(gate), 1, 0));
    sem_post(&semaphore);
    assert_done(cuCtxSynchronize());
    ck_assert_int_eq(peek(buffer), 1);
}
END_TEST

static void *be_a_rank(void *context)
{
    assert_done(cuCtxSetCurrent(context));
    CUstream own = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    CUdeviceptr buffer = new_buffer(BYTES);
    unsigned char *result = new_pinned(BYTES);
    for (int round = 0; round < ROUNDS / 4; round++) {
        assert_done(cuMemsetD8Async(buffer, round, BYTES, CU_STREAM_PER_THREAD));
        follow(own, CU_STREAM_PER_THREAD);
        assert_done(cuMemcpyDtoHAsync(result, buffer, BYTES, own));
        assert_done(cuEventRecord(event, own));
        poll_event(event);
        ck_assert_int_eq(result[BYTES - 1], round);
    }
    ck_assert_int_eq(sim_count(SIM_THREAD, SIM_BYTES_TO_HOST), BYTES * ROUNDS / 4);
    assert_done(cuMemFree(buffer));
    assert_done(cuStreamDestroy(own));
    return NULL;
}

START_TEST(many_threads_share_a_context)
{
    set_number("SIM_CUDA_DELAY_MS", 1);
    CUcontext context = start();
    pthread_t threads[RANKS];
    for (int i = 0; i < RANKS; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, be_a_rank, context), 0);
    }
    for (int i = 0; i < RANKS; i++) {
        pthread_join(threads[i], NULL);
    }
    assert_count(SIM_LIVE_STREAMS, 0);
}
END_TEST

void add_stream_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_missing_stream_wait_gives_a_wrong_answer, 0, 3);
    tcase_add_test(tests, only_blocking_streams_are_ordered_with_the_legacy_one);
    tcase_add_test(tests, polling_runs_work_up_to_the_event_and_no_further);
    tcase_add_test(tests, work_runs_unasked_in_the_end_even_on_a_destroyed_stream);
    tcase_add_test(tests, a_pinned_source_is_read_late_and_a_pageable_one_at_once);
    tcase_add_test(tests, a_held_stream_holds_no_other);
    tcase_add_test(tests, many_threads_share_a_context);
}
