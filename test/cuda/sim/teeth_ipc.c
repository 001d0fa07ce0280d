/* IPC with a second process, which allocates on GPU 0 and frees as it is told. */
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/sim/teeth.h"

typedef enum order {
    ALLOCATE,
    FREE,
    LOOK
} order;

typedef struct reply {
    CUipcMemHandle handle;
    CUdeviceptr base;
    int first_byte;
} reply;

static pid_t exporter;
static int line;

/* An allocation begins with its number, from 1. The address that is exported is not its base. */
static void serve(void)
{
    start();
    reply answer = {0};
    unsigned char allocations = 0;
    order next;
    while (read(line, &next, sizeof(next)) == sizeof(next)) {
        if (next == ALLOCATE) {
            answer.base = new_buffer(BYTES);
            assert_done(cuMemsetD8(answer.base, ++allocations, 1));
            assert_done(cuCtxSynchronize());
            assert_done(cuIpcGetMemHandle(&answer.handle, answer.base + 256));
        } else if (next == FREE) {
            assert_done(cuMemFree(answer.base));
        } else {
            answer.first_byte = peek(answer.base);
        }
        ck_assert_int_eq(write(line, &answer, sizeof(answer)), sizeof(answer));
    }
}

static void start_both(void)
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    exporter = fork();
    ck_assert_int_ge(exporter, 0);
    line = ends[exporter == 0];
    close(ends[exporter != 0]);
    if (exporter == 0) {
        serve();
        _exit(0);
    }
    start();
}

static reply tell(order next)
{
    reply answer;
    ck_assert_int_eq(write(line, &next, sizeof(next)), sizeof(next));
    ck_assert_int_eq(read(line, &answer, sizeof(answer)), sizeof(answer));
    return answer;
}

static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle)
{
    return cuIpcOpenMemHandle(address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

START_TEST(two_processes_share_an_allocation_from_its_base)
{
    start_both();
    CUipcMemHandle handle = tell(ALLOCATE).handle;
    CUdeviceptr mapped;
    CUdeviceptr again;
    assert_done(open_handle(&mapped, handle));
    assert_done(open_handle(&again, handle));
    ck_assert_uint_eq(again, mapped);
    assert_done(cuIpcCloseMemHandle(again));
    CUdeviceptr own = new_buffer(BYTES);
    assert_done(run_copy(own, mapped, BYTES));
    ck_assert_int_eq(peek(own), 1);
    ck_assert_int_eq(peek(own + 1), SIM_POISON);
    assert_done(cuMemsetD8(own, 9, BYTES));
    assert_done(run_copy(mapped, own, BYTES));
    ck_assert_int_eq(tell(LOOK).first_byte, 9);
    assert_count(SIM_BYTES_FROM_HOST, 0);
    assert_count(SIM_BYTES_TO_HOST, 0);
    assert_count(SIM_IPC_OPENS, 2);
    assert_refused(cuIpcGetMemHandle(&handle, mapped), INVALID_VALUE);
    assert_refused(cuMemFree(mapped), INVALID_VALUE);
    assert_done(cuIpcCloseMemHandle(mapped));
    assert_refused(cuIpcCloseMemHandle(mapped), INVALID_VALUE);
    assert_count(SIM_LIVE_MAPPINGS, 0);
}
END_TEST

START_TEST(a_process_cannot_open_its_own_handle_or_a_made_up_one)
{
    start();
    CUipcMemHandle handle = {0};
    CUdeviceptr mapped;
    assert_refused(open_handle(&mapped, handle), INVALID_VALUE);
    assert_done(cuIpcGetMemHandle(&handle, new_buffer(BYTES)));
    assert_refused(open_handle(&mapped, handle), INVALID_CONTEXT);
}
END_TEST

START_TEST(a_stale_mapping_bars_the_next_of_its_address)
{
    start_both();
    reply first = tell(ALLOCATE);
    CUdeviceptr stale;
    CUdeviceptr fresh;
    assert_done(open_handle(&stale, first.handle));
    tell(FREE);
    reply second = tell(ALLOCATE);
    ck_assert_uint_eq(second.base, first.base);
    assert_refused(open_handle(&fresh, second.handle), ALREADY_MAPPED);
    assert_done(cuIpcCloseMemHandle(stale));
    assert_refused(open_handle(&stale, first.handle), INVALID_HANDLE);
    assert_done(open_handle(&fresh, second.handle));
    ck_assert_int_eq(peek(fresh), 2);
}
END_TEST

START_TEST(work_faults_if_its_mapping_is_closed_or_freed_first)
{
    start_both();
    CUdeviceptr mapped;
    assert_done(open_handle(&mapped, tell(ALLOCATE).handle));
    assert_done(launch_copy(load_copy_kernel(), new_buffer(BYTES), mapped, BYTES, NULL));
    if (_i == 0) {
        assert_done(cuIpcCloseMemHandle(mapped));
    } else {
        tell(FREE);
        tell(ALLOCATE);
    }
    assert_refused(cuStreamSynchronize(NULL), ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(another_gpu_needs_peer_access)
{
    set_number("SIM_CUDA_GPUS", 3);
    set_number("SIM_CUDA_PEER_GROUP", 2);
    start_both();
    CUipcMemHandle handle = tell(ALLOCATE).handle;
    CUdeviceptr mapped;
    create_context(2);
    assert_refused(open_handle(&mapped, handle), PEER_ACCESS_UNSUPPORTED);
    create_context(1);
    assert_done(open_handle(&mapped, handle));
    assert_done(run_copy(new_buffer(BYTES), mapped, BYTES));
    create_context(1);
    assert_refused(open_handle(&mapped, handle), INVALID_CONTEXT);
}
END_TEST

START_TEST(a_mapping_outlives_its_exporter_but_a_handle_does_not)
{
    start_both();
    CUdeviceptr mapped;
    assert_done(open_handle(&mapped, tell(ALLOCATE).handle));
    CUipcMemHandle unopened = tell(ALLOCATE).handle;
    close(line);
    ck_assert_int_eq(waitpid(exporter, NULL, 0), exporter);
    ck_assert_int_eq(peek(mapped), 1);
    assert_refused(open_handle(&mapped, unopened), INVALID_HANDLE);
}
END_TEST

START_TEST(ipc_can_be_turned_off)
{
    start_both();
    CUipcMemHandle handle = tell(ALLOCATE).handle;
    CUdeviceptr mapped;
    sim_fail_ipc(true);
    assert_refused(open_handle(&mapped, handle), NOT_SUPPORTED);
    sim_fail_ipc(false);
    assert_done(open_handle(&mapped, handle));
}
END_TEST

START_TEST(the_environment_can_turn_ipc_off)
{
    set_number("SIM_CUDA_NO_IPC", 1);
    start();
    CUipcMemHandle handle;
    assert_refused(cuIpcGetMemHandle(&handle, new_buffer(BYTES)), NOT_SUPPORTED);
}
END_TEST

void add_ipc_tests(TCase *tests)
{
    tcase_add_test(tests, two_processes_share_an_allocation_from_its_base);
    tcase_add_test(tests, a_process_cannot_open_its_own_handle_or_a_made_up_one);
    tcase_add_test(tests, a_stale_mapping_bars_the_next_of_its_address);
    tcase_add_loop_test(tests, work_faults_if_its_mapping_is_closed_or_freed_first, 0, 2);
    tcase_add_test(tests, another_gpu_needs_peer_access);
    tcase_add_test(tests, a_mapping_outlives_its_exporter_but_a_handle_does_not);
    tcase_add_test(tests, ipc_can_be_turned_off);
    tcase_add_test(tests, the_environment_can_turn_ipc_off);
}
