/* Runs the kernels' cases on their build for the host. A device address here is one that the CPU
 * cannot reach, and a kernel may not even read one byte beside a buffer. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/kernel_cases.h"
#include "cuda/sim/kernels.h"
#include "kernel/compare.h"

#define FIRST_ADDRESS ((uintptr_t)0xab << 48)
#define BUFFER_DISTANCE ((uintptr_t)1 << 32)

typedef struct buffer {
    char *address;
    size_t bytes;
    char *host;
    bool is_read_only;
} buffer;

static buffer buffers[RIG_MOST_BUFFERS];
static size_t buffer_count;
static sim_outcome last_outcome;

static _Noreturn void bail_out(const char *what, const char *why)
{
    printf("Bail out! %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static char *allocate(size_t bytes, size_t offset)
{
    char *host = malloc(shc_max(bytes, 1));
    if (host == NULL || buffer_count == RIG_MOST_BUFFERS) {
        bail_out("allocate", "there is no room");
    }
    char *address = (char *)(FIRST_ADDRESS + buffer_count * BUFFER_DISTANCE + offset);
    buffers[buffer_count++] = (buffer){address, bytes, host, false};
    return address;
}

static void free_all(void)
{
    while (buffer_count > 0) {
        free(buffers[--buffer_count].host);
    }
}

static bool find(void *context, const void *address, size_t bytes, bool writes,
                 const char **range_address, size_t *range_bytes, char **host)
{
    (void)context;
    size_t index = ((uintptr_t)address - FIRST_ADDRESS) / BUFFER_DISTANCE;
    if (index >= buffer_count) {
        return false;
    }
    const buffer *found = &buffers[index];
    *range_address = found->address;
    *range_bytes = found->bytes;
    *host = found->host;
    size_t offset = (uintptr_t)address - (uintptr_t)found->address;
    return offset <= found->bytes && bytes <= found->bytes - offset &&
           !(writes && found->is_read_only);
}

static char *host_of(const char *address, size_t bytes)
{
    const char *first;
    size_t range_bytes;
    char *host;
    if (!find(NULL, address, bytes, false, &first, &range_bytes, &host)) {
        bail_out("a transfer", "it is out of bounds");
    }
    return host + (address - first);
}

static void upload(char *to, const void *from, size_t bytes)
{
    memcpy(host_of(to, bytes), from, bytes);
}

static void download(void *to, const char *from, size_t bytes)
{
    memcpy(to, host_of(from, bytes), bytes);
}

static void try_launch(void *context, const shc_launch *launch)
{
    (void)context;
    const char *name = shc_cuda_kernel_names()[launch->kernel];
    const sim_kernel *kernel = sim_find_kernel(name);
    if (kernel == NULL || launch->blocks == 0 || launch->threads == 0) {
        bail_out(name, "there is no such kernel, or its grid is empty");
    }
    last_outcome =
        kernel->run(launch->blocks, launch->threads, launch->parameter, &(sim_bus){find, NULL});
}

static void launch_or_bail_out(const shc_launch *launch)
{
    try_launch(NULL, launch);
    if (last_outcome != SIM_KERNEL_DONE) {
        bail_out(shc_cuda_kernel_names()[launch->kernel], last_outcome == SIM_KERNEL_ILLEGAL_ADDRESS
                                                              ? "illegal address"
                                                              : "misaligned address");
    }
}

/* ---- The host build's own checks of addresses ---- */

static const shc_launcher lenient = {.launch = try_launch, .multiprocessors = 1};

static sim_outcome outcome_of_copy(size_t to_bytes, size_t from_bytes, bool to_is_read_only)
{
    shc_rows rows = {.to = allocate(to_bytes, 0), .bytes = 4096, .count = 1};
    rows.from = allocate(from_bytes, 0);
    buffers[0].is_read_only = to_is_read_only;
    shc_launch_copy_rows(&lenient, &rows);
    free_all();
    return last_outcome;
}

static sim_outcome outcome_of_misaligned_total(void)
{
    shc_kernel_input input = {allocate(4, 0), SHC_F32};
    upload((char *)input.data, &(float){1}, 4);
    shc_launch_add_squares(&lenient, (double *)allocate(8, 4), input, 1);
    free_all();
    return last_outcome;
}

int main(void)
{
    run_kernel_cases(
        &(kernel_rig){"the host build", allocate, free_all, upload, download, launch_or_bail_out});
    compare_report("a read or a write one byte too far is caught",
                   outcome_of_copy(4096, 4096, false) == SIM_KERNEL_DONE &&
                       outcome_of_copy(4096, 4095, false) == SIM_KERNEL_ILLEGAL_ADDRESS &&
                       outcome_of_copy(4095, 4096, false) == SIM_KERNEL_ILLEGAL_ADDRESS);
    compare_report("a write to read-only memory is caught",
                   outcome_of_copy(4096, 4096, true) == SIM_KERNEL_ILLEGAL_ADDRESS);
    compare_report("a misaligned access is caught",
                   outcome_of_misaligned_total() == SIM_KERNEL_MISALIGNED_ADDRESS);
    return compare_finish();
}
