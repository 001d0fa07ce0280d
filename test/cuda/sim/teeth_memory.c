/* Who may touch which memory, and what is counted when they do. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/sim/teeth.h"

#define MIB ((size_t)1 << 20)

static _Alignas(16) unsigned char pageable[2 * BYTES];

static void touch_device_memory(bool writes)
{
    signal(SIGSEGV, SIG_DFL); /* a sanitizer's report would fail its stage */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    start();
    volatile char *byte = pointer_to(new_buffer(BYTES) + 5);
    if (writes) {
        *byte = 1;
    } else {
        (void)*byte;
    }
}

START_TEST(a_host_touch_of_device_memory_is_caught)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        touch_device_memory(_i);
        _exit(0);
    }
    close(ends[1]);
    char report[256] = "";
    ck_assert_int_gt(read(ends[0], report, sizeof(report) - 1), 0);
    ck_assert_ptr_nonnull(strstr(report, "the host touched device memory at 0x"));
    ck_assert_ptr_nonnull(strstr(report, "0005\n"));
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}
END_TEST

START_TEST(an_address_is_reused_with_poison_and_a_new_id)
{
    start();
    unsigned long long ids[2];
    CUdeviceptr first = new_buffer(BYTES);
    ask(first, CU_POINTER_ATTRIBUTE_BUFFER_ID, &ids[0]);
    assert_done(cuMemsetD8(first, 1, BYTES));
    assert_done(cuMemFree(first));
    assert_count(SIM_DEVICE_SYNCHRONISATIONS, 1);
    assert_refused(cuMemFree(first), INVALID_VALUE);
    assert_refused(cuMemcpyDtoH(pageable, first, 1), INVALID_VALUE);
    ck_assert(!sim_network_copy(pageable, pointer_to(first), 1));
    ck_assert_uint_eq(new_buffer(BYTES), first);
    ask(first + 1, CU_POINTER_ATTRIBUTE_BUFFER_ID, &ids[1]);
    ck_assert_uint_ne(ids[0], ids[1]);
    ck_assert_int_eq(peek(first + BYTES - 1), SIM_POISON);
    assert_refused(cuMemsetD8(first + 1, 0, BYTES), INVALID_VALUE);
}
END_TEST

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

START_TEST(untouched_memory_is_cheap)
{
    start();
    long before_kib = peak_kib();
    CUdeviceptr buffer = new_buffer(1024 * MIB);
    CUdeviceptr far = buffer + 900 * MIB + 48;
    assert_done(cuMemsetD8(buffer, 7, MIB));
    assert_done(run_copy(far, buffer, MIB));
    ck_assert_int_eq(peek(far - 1), SIM_POISON);
    for (size_t offset = 0; offset < MIB; offset += BYTES) {
        ck_assert_int_eq(peek(far + offset + BYTES - 1), 7);
    }
    ck_assert_int_eq(peek(far + MIB), SIM_POISON);
    ck_assert_int_lt(peak_kib() - before_kib, 256 * 1024);
}
END_TEST

static void assert_kind(CUdeviceptr address, unsigned type, CUcontext context, bool is_managed,
                        bool is_exportable)
{
    unsigned number;
    CUcontext owner;
    ask(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &number);
    ck_assert_uint_eq(number, type);
    ask(address, CU_POINTER_ATTRIBUTE_CONTEXT, &owner);
    ck_assert_ptr_eq(owner, context);
    ask(address, CU_POINTER_ATTRIBUTE_IS_MANAGED, &number);
    ck_assert_uint_eq(number, is_managed);
    ask(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, &number);
    ck_assert_uint_eq(number, is_exportable);
    CUipcMemHandle handle;
    assert_result(cuIpcGetMemHandle(&handle, address),
                  is_exportable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

START_TEST(only_plain_device_memory_can_be_exported)
{
    CUcontext context = start();
    CUdeviceptr managed;
    CUdeviceptr pooled;
    assert_done(cuMemAllocManaged(&managed, BYTES, CU_MEM_ATTACH_GLOBAL));
    assert_done(cuMemAllocAsync(&pooled, BYTES, NULL));
    assert_kind(new_buffer(BYTES), CU_MEMORYTYPE_DEVICE, context, false, true);
    assert_kind(managed, CU_MEMORYTYPE_DEVICE, context, true, false);
    assert_kind(pooled, CU_MEMORYTYPE_DEVICE, NULL, false, false);
    assert_kind(address_of(new_pinned(BYTES)), CU_MEMORYTYPE_HOST, context, false, false);
    assert_kind(address_of(pageable), 0, NULL, false, false);
}
END_TEST

START_TEST(a_kernel_reaches_every_kind_and_host_bytes_are_counted)
{
    start();
    CUdeviceptr chain[5] = {address_of(pageable), new_buffer(BYTES)};
    assert_done(cuMemHostRegister(pageable, BYTES, CU_MEMHOSTREGISTER_READ_ONLY));
    assert_done(cuMemAllocManaged(&chain[2], BYTES, CU_MEM_ATTACH_GLOBAL));
    assert_done(cuMemAllocAsync(&chain[3], BYTES, NULL));
    chain[4] = address_of(new_pinned(BYTES));
    for (size_t i = 0; i < BYTES; i++) {
        pageable[i] = (unsigned char)(i % 251);
    }
    for (int i = 1; i < 5; i++) {
        assert_done(run_copy(chain[i], chain[i - 1], BYTES));
        assert_count(SIM_BYTES_FROM_HOST, BYTES);
        assert_count(SIM_BYTES_TO_HOST, i == 4 ? BYTES : 0);
    }
    ck_assert_mem_eq(pointer_to(chain[4]), pageable, BYTES);
    assert_done(cuMemcpy(chain[1], chain[4], 10));
    assert_done(cuMemcpy(chain[4], chain[1], 20));
    assert_count(SIM_BYTES_FROM_HOST, BYTES + 10);
    assert_count(SIM_BYTES_TO_HOST, BYTES + 20);
}
END_TEST

enum {
    PAGEABLE,
    READ_ONLY,
    PAST_THE_END,
    ANOTHER_CONTEXTS,
    NOT_PORTABLE,
    BAD_TARGETS
};

static CUdeviceptr make_bad_target(int which)
{
    CUdeviceptr target = address_of(pageable);
    if (which == READ_ONLY) {
        assert_done(cuMemHostRegister(pageable, BYTES, CU_MEMHOSTREGISTER_READ_ONLY));
    } else if (which == PAST_THE_END) {
        target = new_buffer(BYTES - 1);
    } else if (which == ANOTHER_CONTEXTS) {
        target = new_buffer(BYTES);
        create_context(0);
    } else if (which == NOT_PORTABLE) {
        assert_done(cuMemHostRegister(pageable, BYTES, 0));
        create_context(0);
    }
    return target;
}

START_TEST(a_kernels_fault_sticks_to_its_context)
{
    start();
    CUdeviceptr target = make_bad_target(_i);
    CUevent event = new_event();
    assert_refused(run_copy(target, new_buffer(BYTES), BYTES), ILLEGAL_ADDRESS);
    assert_refused(cuEventQuery(event), ILLEGAL_ADDRESS);
    assert_refused(cuMemAlloc(&target, BYTES), ILLEGAL_ADDRESS);
    create_context(0);
    assert_done(run_copy(new_buffer(BYTES), new_buffer(BYTES), BYTES));
}
END_TEST

START_TEST(work_faults_if_its_memory_is_freed_first)
{
    start();
    CUdeviceptr pooled;
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    assert_done(cuMemAllocAsync(&pooled, BYTES, NULL));
    assert_done(cuMemsetD8Async(pooled, 1, BYTES, NULL));
    assert_done(cuMemFreeAsync(pooled, _i == 0 ? NULL : other));
    assert_done(cuStreamSynchronize(other));
    if (_i == 2) {
        ck_assert_uint_eq(new_buffer(BYTES), pooled);
    }
    assert_result(cuStreamSynchronize(NULL), _i == 0 ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(work_faults_if_its_memory_is_unregistered_first)
{
    start();
    assert_done(cuMemHostRegister(pageable, BYTES, 0));
    assert_done(cuMemcpyHtoDAsync(new_buffer(BYTES), pageable, BYTES, NULL));
    assert_done(cuMemHostUnregister(pageable));
    assert_refused(cuStreamSynchronize(NULL), ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(registrations_are_checked)
{
    start();
    assert_done(cuMemHostRegister(pageable, BYTES, 0));
    assert_refused(cuMemHostRegister(pageable + BYTES - 1, 2, 0), HOST_MEMORY_ALREADY_REGISTERED);
    assert_refused(cuMemHostRegister(new_pinned(BYTES), BYTES, 0), INVALID_VALUE);
    assert_refused(cuMemcpyHtoD(new_buffer(2 * BYTES), pageable, BYTES + 1), INVALID_VALUE);
    assert_refused(cuMemHostUnregister(pageable + 1), INVALID_VALUE);
    assert_count(SIM_LIVE_REGISTRATIONS, 1);
    assert_done(cuMemHostUnregister(pageable));
    assert_refused(cuMemHostUnregister(pageable), HOST_MEMORY_NOT_REGISTERED);
    void *constant = mmap(NULL, BYTES, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_refused(cuMemHostRegister(constant, BYTES, 0), INVALID_VALUE);
    assert_done(cuMemHostRegister(constant, BYTES, CU_MEMHOSTREGISTER_READ_ONLY));
    assert_refused(cuMemcpyDtoH(constant, new_buffer(BYTES), BYTES), INVALID_VALUE);
}
END_TEST

START_TEST(a_network_reaches_device_memory_at_once)
{
    start();
    CUdeviceptr buffer = new_buffer(BYTES);
    ck_assert(sim_network_copy(pointer_to(buffer + 1), "text", 5));
    ck_assert(!sim_network_copy(pointer_to(buffer + 1), pageable, BYTES));
    assert_count(SIM_BYTES_BY_NETWORK, 5);
    assert_done(cuMemcpyDtoH(pageable, buffer, 6));
    ck_assert_str_eq((char *)pageable, "\377text");
}
END_TEST

void add_memory_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_host_touch_of_device_memory_is_caught, 0, 2);
    tcase_add_test(tests, an_address_is_reused_with_poison_and_a_new_id);
    tcase_add_test(tests, untouched_memory_is_cheap);
    tcase_add_test(tests, only_plain_device_memory_can_be_exported);
    tcase_add_test(tests, a_kernel_reaches_every_kind_and_host_bytes_are_counted);
    tcase_add_loop_test(tests, a_kernels_fault_sticks_to_its_context, 0, BAD_TARGETS);
    tcase_add_loop_test(tests, work_faults_if_its_memory_is_freed_first, 0, 3);
    tcase_add_test(tests, work_faults_if_its_memory_is_unregistered_first);
    tcase_add_test(tests, registrations_are_checked);
    tcase_add_test(tests, a_network_reaches_device_memory_at_once);
}
