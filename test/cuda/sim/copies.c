/* Copies and fills. Whether a call waits depends on the memory, and not only on its name:
 *
 *   from pageable to device   it returns once the source is staged, before the bytes arrive
 *   to pageable, host to host it waits for the stream
 *   device to device          it never waits
 *   pinned and device         only a synchronous call waits
 *
 * Managed memory counts as the device's. */
#include <string.h>

#include "cuda/sim/state.h"

typedef enum side {
    PAGEABLE,
    PINNED,
    DEVICE
} side;

typedef struct transfer {
    char *to;
    const char *from; /* NULL for a fill */
    size_t bytes;
    side to_side;
    side from_side;
    unsigned char value;
    char staged[];
} transfer;

static CUresult classify(const void *address, size_t bytes, bool writes, side *result)
{
    const sim_region *region = sim_find_region(address);
    if (region == NULL) {
        SIM_REQUIRE(address != NULL && !sim_is_in_arena(address), INVALID_VALUE,
                    "an address is NULL, or of device memory that is not allocated");
        *result = PAGEABLE;
        return CUDA_SUCCESS;
    }
    SIM_REQUIRE(sim_holds(region, address, bytes), INVALID_VALUE,
                "it runs past the end of an allocation or a registered range");
    SIM_REQUIRE(!writes || !(region->flags & CU_MEMHOSTREGISTER_READ_ONLY), INVALID_VALUE,
                "the destination is registered as read-only");
    *result = sim_is_on_host(region) ? PINNED : DEVICE;
    return CUDA_SUCCESS;
}

static char *reach(sim_access *access, const char *address, size_t bytes, side where, bool writes)
{
    if (where == PAGEABLE) {
        return (char *)address;
    }
    const sim_region *region = sim_reach(access, address, bytes, writes, false);
    return region != NULL ? sim_host_address(region, address, bytes) : NULL;
}

static void run_transfer(sim_access *access, const void *argument)
{
    const transfer *move = argument;
    char *to = reach(access, move->to, move->bytes, move->to_side, true);
    if (to == NULL) {
        return;
    }
    if (move->from == NULL) {
        memset(to, move->value, move->bytes);
    } else {
        const char *from = reach(access, move->from, move->bytes, move->from_side, false);
        if (from == NULL) {
            return;
        }
        memmove(to, from, move->bytes);
    }
    if (move->from_side != DEVICE && move->to_side == DEVICE) {
        access->bytes_from_host += (int64_t)move->bytes;
    } else if (move->from_side == DEVICE && move->to_side != DEVICE) {
        access->bytes_to_host += (int64_t)move->bytes;
    }
}

/* What a call's name says of its arguments. */
enum {
    TO_DEVICE = 1,
    FROM_DEVICE = 2,
    SYNCHRONOUS = 4
};

static CUresult check_copy(transfer *move, unsigned form)
{
    SIM_TRY(classify(move->to, move->bytes, true, &move->to_side));
    SIM_TRY(classify(move->from, move->bytes, false, &move->from_side));
    SIM_REQUIRE(!((form & TO_DEVICE) && move->to_side == PAGEABLE) &&
                    !((form & FROM_DEVICE) && move->from_side == PAGEABLE),
                INVALID_VALUE, "a device address is of pageable memory");
    uintptr_t to = (uintptr_t)move->to;
    uintptr_t from = (uintptr_t)move->from;
    SIM_REQUIRE(to == from || (to > from ? to - from : from - to) >= move->bytes, INVALID_VALUE,
                "the ranges overlap, which would be undefined");
    return CUDA_SUCCESS;
}

static bool waits(const transfer *move, unsigned form)
{
    if (move->to_side == DEVICE) {
        return move->from_side == PINNED && (form & SYNCHRONOUS);
    }
    return move->to_side == PAGEABLE || move->from_side != DEVICE || (form & SYNCHRONOUS);
}

static CUresult copy(void *to, const void *from, size_t bytes, CUstream handle, unsigned form)
{
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    if (bytes == 0) {
        return CUDA_SUCCESS;
    }
    transfer plan = {.to = to, .from = from, .bytes = bytes};
    SIM_TRY(check_copy(&plan, form));
    sim_add(sim_self(), SIM_PAGEABLE_COPIES,
            plan.to_side == PAGEABLE || plan.from_side == PAGEABLE);
    bool stages = plan.from_side == PAGEABLE && plan.to_side == DEVICE;
    transfer *move = sim_allocate(sizeof(*move) + (stages ? bytes : 0));
    *move = plan;
    if (stages) {
        if (form & SYNCHRONOUS) {
            sim_await_stream(stream);
        }
        sim_unlock();
        move->from = memcpy(move->staged, from, bytes);
        sim_lock();
    }
    sim_enqueue(stream, (sim_job){.name = "a copy", .run = run_transfer}, move, NULL);
    if (waits(&plan, form) && stream->capture.status == CU_STREAM_CAPTURE_STATUS_NONE) {
        sim_await_stream(stream);
    }
    return sim_current()->fault;
}

static CUresult fill(void *to, unsigned char value, size_t bytes, CUstream handle, unsigned form)
{
    CUstream stream;
    SIM_TRY(sim_use_stream(handle, &stream));
    if (bytes == 0) {
        return CUDA_SUCCESS;
    }
    transfer plan = {.to = to, .bytes = bytes, .from_side = DEVICE, .value = value};
    SIM_TRY(classify(to, bytes, true, &plan.to_side));
    SIM_REQUIRE(plan.to_side != PAGEABLE, INVALID_VALUE, "that is pageable memory");
    transfer *move = sim_allocate(sizeof(*move));
    *move = plan;
    sim_enqueue(stream, (sim_job){.name = "a fill", .run = run_transfer}, move, NULL);
    if (waits(&plan, form)) {
        sim_await_stream(stream);
    }
    return sim_current()->fault;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return copy(sim_pointer(to), sim_pointer(from), bytes, NULL, SYNCHRONOUS);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return copy(sim_pointer(to), from, bytes, NULL, SYNCHRONOUS | TO_DEVICE);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return copy(to, sim_pointer(from), bytes, NULL, SYNCHRONOUS | FROM_DEVICE);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return copy(sim_pointer(to), sim_pointer(from), bytes, NULL,
                SYNCHRONOUS | TO_DEVICE | FROM_DEVICE);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    return copy(sim_pointer(to), sim_pointer(from), bytes, stream, 0);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    return copy(sim_pointer(to), from, bytes, stream, TO_DEVICE);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    return copy(to, sim_pointer(from), bytes, stream, FROM_DEVICE);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    return copy(sim_pointer(to), sim_pointer(from), bytes, stream, TO_DEVICE | FROM_DEVICE);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes)
{
    SIM_ENTER(SIM_IN_CONTEXT | SIM_UNSAFE);
    return fill(sim_pointer(to), value, bytes, NULL, SYNCHRONOUS);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    SIM_ENTER(SIM_IN_CONTEXT);
    return fill(sim_pointer(to), value, bytes, stream, 0);
}
