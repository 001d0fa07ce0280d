/* Data passes through pinned blocks, and kernels are host functions. Neither makes the caller wait,
 * as a copy from pageable memory may. */
#include "support/gpu.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/ranks.h"

/* ---- The driver ---- */

#define FUNCTIONS(EACH)            \
    EACH(cuCtxSetCurrent)          \
    EACH(cuDeviceGet)              \
    EACH(cuDeviceGetCount)         \
    EACH(cuDevicePrimaryCtxRetain) \
    EACH(cuGetErrorName)           \
    EACH(cuInit)                   \
    EACH(cuLaunchHostFunc)         \
    EACH(cuMemAlloc)               \
    EACH(cuMemAllocAsync)          \
    EACH(cuMemAllocManaged)        \
    EACH(cuMemFree)                \
    EACH(cuMemFreeAsync)           \
    EACH(cuMemFreeHost)            \
    EACH(cuMemHostAlloc)           \
    EACH(cuMemcpyAsync)            \
    EACH(cuMemsetD8Async)          \
    EACH(cuPointerGetAttributes)   \
    EACH(cuStreamCreate)           \
    EACH(cuStreamSynchronize)

#define TEXT(name) #name /* after cuda.h has added a version to it */
#define DECLARE(name) __typeof__(name) *(name);
#define FIND(name) driver.name = find(library, TEXT(name));
#define CALL(name, ...) check(#name, driver.name(__VA_ARGS__))

static struct {
    FUNCTIONS(DECLARE)
    bool (*sim_network_copy)(void *to, const void *from, size_t bytes); /* or NULL */
} driver;

static void check(const char *function, CUresult result)
{
    const char *name = "an unknown error";
    if (result != CUDA_SUCCESS) {
        (void)driver.cuGetErrorName(result, &name);
    }
    expect(result == CUDA_SUCCESS, "the test's own %s gave %s", function, name);
}

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    expect(function != NULL, "the CUDA driver has no %s", name);
    return function;
}

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    expect(library != NULL, "CHECK_MEMORY needs a CUDA driver: %s", dlerror());
    FUNCTIONS(FIND)
    driver.sim_network_copy = dlsym(library, "sim_network_copy");
    CALL(cuInit, 0);
}

static void require_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
}

/* ---- Ranks ---- */

/* Ranks of a mixed job take them in this order. So in 3,1,2 one host has host and device memory,
 * and another has device memory that can be lent and some that cannot. */
typedef enum memory_kind {
    DEVICE,
    HOST,
    PINNED,
    MANAGED,
    POOL,
    MIXED
} memory_kind;

typedef struct block {
    char *data;
    size_t bytes;
    atomic_bool is_taken; /* cleared in the stream's order, which publishes the block's last use */
    struct block *next;
} block;

/* All of it lasts as long as the process. */
typedef struct rank_gpu {
    memory_kind kind;
    CUcontext context;
    CUstream stream;
    pthread_mutex_t lock; /* guards the list */
    block *blocks;
} rank_gpu;

static rank_gpu rank_gpus[4 * MOST_RANKS];
static _Thread_local rank_gpu *own; /* NULL for host memory */

static memory_kind wanted_kind(void)
{
    static const char *const names[] = {"device", "host", "pinned", "managed", "pool", "mixed"};
    const char *name = getenv("CHECK_MEMORY");
    for (size_t i = 0; name != NULL && i < SHC_COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            return (memory_kind)i;
        }
    }
    expect(name == NULL, "CHECK_MEMORY=%s is not host, device, pinned, managed, pool or mixed",
           name);
    return HOST;
}

bool gpu_is_wanted(void)
{
    return wanted_kind() != HOST;
}

static void do_nothing(void *unused)
{
    (void)unused;
}

static void open_rank(int rank, memory_kind kind)
{
    int count = 0;
    CUdevice device;
    *own = (rank_gpu){.kind = kind, .lock = PTHREAD_MUTEX_INITIALIZER};
    CALL(cuDeviceGetCount, &count);
    CALL(cuDeviceGet, &device, rank % count);
    CALL(cuDevicePrimaryCtxRetain, &own->context, device);
    CALL(cuCtxSetCurrent, own->context);
    if (rank % 3 != 2) {
        CALL(cuStreamCreate, &own->stream, CU_STREAM_NON_BLOCKING);
    }
    /* This starts the driver's threads, which a later census must not take for the library's. */
    CALL(cuLaunchHostFunc, own->stream, do_nothing, NULL);
    gpu_finish();
}

/* A rank's first thread starts the others, so that needs no lock. */
void gpu_attach(int rank)
{
    memory_kind kind = wanted_kind() == MIXED ? (memory_kind)(rank % MIXED) : wanted_kind();
    if (kind == HOST) {
        return;
    }
    expect((size_t)rank < SHC_COUNT_OF(rank_gpus), "there is no room for rank %d", rank);
    require_driver();
    own = &rank_gpus[rank];
    if (own->context == NULL) {
        open_rank(rank, kind);
    }
    CALL(cuCtxSetCurrent, own->context);
}

bool gpu_is_attached(void)
{
    return own != NULL;
}

void *gpu_stream(void)
{
    return own != NULL ? own->stream : NULL;
}

void gpu_finish(void)
{
    if (own != NULL) {
        CALL(cuStreamSynchronize, own->stream);
    }
}

/* ---- Buffers ---- */

void *gpu_allocate(size_t bytes)
{
    if (own == NULL) {
        return rank_allocate_aligned(bytes);
    }
    bytes = shc_max(bytes, 1);
    if (own->kind == PINNED) {
        void *buffer = NULL;
        CALL(cuMemHostAlloc, &buffer, bytes, 0);
        return memset(buffer, 0, bytes);
    }
    CUdeviceptr address = 0;
    if (own->kind == POOL) {
        CALL(cuMemAllocAsync, &address, bytes, own->stream);
    } else if (own->kind == MANAGED) {
        CALL(cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL);
    } else {
        CALL(cuMemAlloc, &address, bytes);
    }
    CALL(cuMemsetD8Async, address, 0, bytes, own->stream);
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

void gpu_free(void *buffer)
{
    if (own == NULL || buffer == NULL) {
        free(buffer);
    } else if (own->kind == POOL) {
        CALL(cuMemFreeAsync, (uintptr_t)buffer, own->stream);
    } else {
        gpu_finish();
        own->kind == PINNED ? CALL(cuMemFreeHost, buffer) : CALL(cuMemFree, (uintptr_t)buffer);
    }
}

typedef struct whereabouts {
    unsigned type;
    unsigned is_managed;
} whereabouts;

static whereabouts look_up(const void *address)
{
    whereabouts found = {0};
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void *answers[] = {&found.type, &found.is_managed};
    require_driver();
    CALL(cuPointerGetAttributes, SHC_COUNT_OF(asked), asked, answers, (uintptr_t)address);
    return found;
}

bool gpu_owns(const void *address)
{
    whereabouts found = gpu_is_wanted() ? look_up(address) : (whereabouts){0};
    return found.type == CU_MEMORYTYPE_DEVICE && !found.is_managed;
}

/* ---- Work ---- */

static block *take_block(size_t bytes)
{
    size_t rounded = 4 * KIB;
    while (rounded < bytes) {
        rounded *= 2;
    }
    pthread_mutex_lock(&own->lock);
    block *found = own->blocks;
    while (found != NULL && (found->bytes != rounded || atomic_exchange(&found->is_taken, true))) {
        found = found->next;
    }
    if (found == NULL) {
        found = rank_allocate(sizeof *found);
        *found = (block){.bytes = rounded, .is_taken = true, .next = own->blocks};
        CALL(cuMemHostAlloc, (void **)&found->data, rounded, 0);
        own->blocks = found;
    }
    pthread_mutex_unlock(&own->lock);
    return found;
}

static void free_block(void *taken)
{
    atomic_store(&((block *)taken)->is_taken, false);
}

static void give_back(block *taken)
{
    if (taken != NULL) {
        CALL(cuLaunchHostFunc, own->stream, free_block, taken);
    }
}

static void copy(void *to, const void *from, size_t bytes)
{
    CALL(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, own->stream);
}

/* A copy from host to host would wait for the stream, so a kernel works on such memory in place. */
static bool needs_block(const void *array, size_t bytes)
{
    return bytes > 0 && look_up(array).type == CU_MEMORYTYPE_DEVICE;
}

static block *fetch(const void *array, size_t bytes)
{
    block *taken = needs_block(array, bytes) ? take_block(bytes) : NULL;
    if (taken != NULL) {
        copy(taken->data, array, bytes);
    }
    return taken;
}

typedef struct launch {
    gpu_kernel *kernel;
    gpu_arrays arrays;
    int rank;
    char notes[384];
    max_align_t argument[];
} launch;

static void run_launch(void *argument)
{
    launch *queued = argument;
    rank_note("on the stream of rank %d: %s", queued->rank, queued->notes);
    queued->kernel(queued->arrays, queued->argument);
    free(queued);
}

void gpu_launch(gpu_kernel *kernel, gpu_arrays arrays, const void *argument, size_t argument_bytes)
{
    if (own == NULL) {
        kernel(arrays, argument);
        return;
    }
    block *input = fetch(arrays.input, arrays.input_bytes);
    block *output = fetch(arrays.output, arrays.output_bytes);
    launch *queued = rank_allocate(sizeof *queued + argument_bytes);
    *queued = (launch){.kernel = kernel, .arrays = arrays, .rank = (int)(own - rank_gpus)};
    rank_write_notes(queued->notes, sizeof queued->notes);
    queued->arrays.input = input != NULL ? input->data : arrays.input;
    queued->arrays.output = output != NULL ? output->data : arrays.output;
    if (argument_bytes > 0) {
        memcpy(queued->argument, argument, argument_bytes);
    }
    CALL(cuLaunchHostFunc, own->stream, run_launch, queued);
    if (output != NULL) {
        copy(arrays.output, output->data, arrays.output_bytes);
    }
    give_back(output);
    give_back(input);
}

static void write_argument(gpu_arrays arrays, const void *argument)
{
    if (arrays.output_bytes > 0) {
        memcpy(arrays.output, argument, arrays.output_bytes);
    }
}

void gpu_write(void *to, const void *from, size_t bytes)
{
    if (own == NULL || !needs_block(to, bytes)) {
        gpu_launch(write_argument, (gpu_arrays){.output = to, .output_bytes = bytes}, from, bytes);
        return;
    }
    block *taken = take_block(bytes);
    copy(to, memcpy(taken->data, from, bytes), bytes);
    give_back(taken);
}

void gpu_read(void *to, const void *from, size_t bytes)
{
    if (bytes > 0 && own == NULL) {
        memcpy(to, from, bytes);
    } else if (bytes > 0) {
        copy(to, from, bytes);
    }
    gpu_finish();
}

void gpu_copy_as_network(void *to, const void *from, size_t bytes)
{
    if (gpu_owns(to) || gpu_owns(from)) {
        expect(driver.sim_network_copy != NULL, "only the simulated driver has a simulated NIC");
        expect(driver.sim_network_copy(to, from, bytes), "a transfer passes its allocation's end");
    } else if (bytes > 0) {
        memcpy(to, from, bytes);
    }
}
