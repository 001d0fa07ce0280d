/* What the library takes from the process and from the network, and what it gives back. */
#include "engine/cases.h"

#include <linux/mempolicy.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/comm.h"
#include "engine/trial.h"
#include "support/allocations.h"
#include "support/census.h"

enum {
    REPEATED_CALLS = 4 * KINDS
};

/* Half of the calls are non-blocking, and those are all outstanding at once. */
static void make_round(trial *const *calls)
{
    for (size_t i = 0; i < REPEATED_CALLS; i++) {
        expect_ok(trial_start(calls[i]));
    }
    for (size_t i = 0; i < REPEATED_CALLS; i++) {
        expect_ok(shc_wait(trial_request(calls[i])));
    }
}

static void repeated_calls(const test_rank *self, shc_comm *comm)
{
    trial *calls[REPEATED_CALLS];
    for (size_t i = 0; i < REPEATED_CALLS; i++) {
        trial_spec spec = {.kind = (trial_kind)(i % KINDS), .label = "layer", .seed = i};
        spec.count = count_for_total(spec.kind, comm, i / KINDS % 2 ? 300007 : 64);
        spec.non_blocking = i >= REPEATED_CALLS / 2;
        spec.memory = i % 4 == 0 ? SHARED_MEMORY : PRIVATE_MEMORY;
        calls[i] = trial_create(comm, spec);
    }
    make_round(calls);
    allocations before = allocations_so_far(self);
    make_round(calls);
    make_round(calls);
    allocations after = allocations_so_far(self);
    expect(before.calls > 0, "not even creation was counted");
    expect_equal(after.calls - before.calls, 0);
    for (size_t i = 0; i < REPEATED_CALLS; i++) {
        trial_finish(calls[i]);
    }
}

static void a_repeated_call_allocates_nothing(const test_rank *self)
{
    rank_try_algorithms(self, NULL, repeated_calls);
}

static uint64_t bytes_allocated_by(const test_rank *self, shc_comm *comm, trial_spec spec)
{
    trial *call = trial_create(comm, spec);
    allocations before = allocations_so_far(self);
    expect_ok(trial_call(call));
    allocations after = allocations_so_far(self);
    trial_finish(call);
    return after.bytes - before.bytes;
}

static void growing_calls(const test_rank *self, shc_comm *comm)
{
    for (int i = 0; i < 2; i++) {
        trial_spec spec = {
            .kind = i ? ALL_GATHER : ALL_REDUCE, .dtype = SHC_BF16, .in_place = true};
        spec.count = count_for_total(spec.kind, comm, MIB);
        bytes_allocated_by(self, comm, spec);
        spec.count *= 16;
        /* A new size may need a new schedule, which is small. */
        uint64_t bytes = bytes_allocated_by(self, comm, spec);
        expect(bytes <= 32 * KIB * (size_t)self->ranks, "a call of 32 MiB allocated %zu bytes",
               (size_t)bytes);
    }
}

static void scratch_memory_does_not_grow_with_the_message(const test_rank *self)
{
    rank_try_algorithms(self, NULL, growing_calls);
}

static void destroy_leaves_nothing_behind(const test_rank *self)
{
    census before = census_take(self);
    for (int fails = 0; fails < 2; fails++) {
        shc_comm *comm = rank_open(self, NULL);
        shc_comm *child = NULL;
        void *never_freed = NULL;
        expect_ok(shc_comm_split(comm, self->rank % 2, 0, NULL, &child));
        expect_ok(shc_mem_alloc(comm, MIB, &never_freed));
        trial_run(child, (trial_spec){.count = 1000, .non_blocking = true});
        trial_run(comm, (trial_spec){.count = 1000, .non_blocking = true});
        expect(census_take(self).mappings > before.mappings, "the census sees no shared memory");

        shc_options options = SHC_OPTIONS_INIT;
        options.label = fails && self->rank == 0 ? "odd" : "usual";
        expect_equal(shc_barrier(comm, &options), fails ? SHC_ERR_MISMATCH : SHC_OK);
        expect_equal(shc_comm_destroy(comm), fails ? SHC_ERR_MISMATCH : SHC_OK);
        expect_equal(shc_comm_destroy(child), fails ? SHC_ERR_MISMATCH : SHC_OK);
        census_expect_as_before(self, before);
    }
}

static void shared_memory_is_zeroed_aligned_and_given_back(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    census before = census_take(self);
    size_t bytes = (size_t)self->rank * 70001;
    for (int round = 0; round < 3; round++) {
        unsigned char *blocks[20];
        for (size_t i = 0; i < SHC_COUNT_OF(blocks); i++) {
            expect_ok(shc_mem_alloc(comm, bytes, (void **)&blocks[i]));
            expect_equal(blocks[i] == NULL, bytes == 0);
            expect_equal((uintptr_t)blocks[i] % (uintptr_t)sysconf(_SC_PAGESIZE), 0);
            for (size_t at = 0; at < bytes; at += 500) {
                expect_equal(blocks[i][at], 0);
                blocks[i][at] = 0xff;
            }
        }
        for (size_t i = 0; i < SHC_COUNT_OF(blocks); i++) {
            expect_ok(shc_mem_free(comm, blocks[7 * i % SHC_COUNT_OF(blocks)]));
        }
    }
    census_expect_as_before(self, before);
    expect_ok(shc_comm_destroy(comm));
}

static void one_rank_out_of_memory_is_an_error_on_all(const test_rank *self)
{
    static const size_t impossible[] = {SIZE_MAX, (size_t)1 << 60};
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(impossible); i++) {
        void *memory = NULL;
        expect_error(shc_mem_alloc(comm, self->rank == 1 ? impossible[i] : 100, &memory),
                     SHC_ERR_MEMORY, "bytes");
        expect(memory == NULL, "a failed allocation gave memory");
        trial_run(comm, (trial_spec){.count = 1000, .memory = SHARED_MEMORY});
    }
    expect_ok(shc_comm_destroy(comm));
}

/* Exits with the number of the first thing that is wrong. */
static int use_from_child(shc_comm *comm, shc_request **request, const unsigned char *memory)
{
    float value = 1;
    void *more = NULL;
    shc_comm *child = NULL;
    if (memory[0] != 42) {
        return 1;
    }
    if (shc_all_reduce(&value, &value, 1, SHC_F32, SHC_SUM, comm, NULL) != SHC_ERR_STATE ||
        strstr(shc_last_error(), "fork") == NULL) {
        return 2;
    }
    if (shc_wait(request) != SHC_ERR_STATE) {
        return 3;
    }
    if (shc_mem_alloc(comm, 1, &more) != SHC_ERR_STATE ||
        shc_comm_split(comm, 0, 0, NULL, &child) != SHC_ERR_STATE) {
        return 4;
    }
    return shc_comm_destroy(comm) != SHC_ERR_STATE ? 5 : 0;
}

/* Horovod 1824 */
static void a_forked_child_is_refused_and_harms_nothing(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    unsigned char *memory = NULL;
    expect_ok(shc_mem_alloc(comm, 100, (void **)&memory));
    memory[0] = 42;
    trial *pending = trial_create(comm, (trial_spec){.count = 300007, .non_blocking = true});
    expect_ok(trial_start(pending));

    pid_t child = fork();
    if (child == 0) {
        _exit(use_from_child(comm, trial_request(pending), memory));
    }
    expect_equal(rank_wait_for_child(child), 0);

    child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGSEGV, SIG_DFL);
        *(volatile unsigned char *)memory = 0;
        _exit(0);
    }
    expect_equal(rank_wait_for_child(child), 128 + SIGSEGV);
    expect_equal(memory[0], 42);

    memory[0] = 43; /* the parent still may */
    trial_finish(pending);
    trial_run(comm, (trial_spec){.count = 300007, .memory = SHARED_MEMORY});
    expect_ok(shc_comm_destroy(comm));
}

/* Open MPI 14197: with ranks interleaved across hosts, it sends 8 to 10 times as much. */
static void hosts_send_little_more_than_they_must(const test_rank *self)
{
    static const trial_kind kinds[] = {REDUCE_SCATTER, ALL_GATHER};
    const size_t bytes = 16 * MIB;
    size_t hosts = (size_t)layout_hosts(self->layout);
    double least = (double)bytes * (double)(hosts - 1) / (double)hosts;
    shc_comm *comm = rank_open(self, NULL);
    for (size_t i = 0; i < SHC_COUNT_OF(kinds); i++) {
        size_t count = count_for_total(kinds[i], comm, bytes / sizeof(float));
        trial *call =
            trial_create(comm, (trial_spec){.kind = kinds[i], .count = count, .in_place = true});
        rank_meet(self);
        uint64_t before = rank_wire_bytes(self);
        rank_meet(self);
        expect_ok(trial_call(call));
        rank_meet(self);
        double sent = (double)(rank_wire_bytes(self) - before);
        expect(sent >= least && sent <= 1.03 * least, "this host sent %.4f times the least",
               sent / least);
        trial_finish(call);
    }
    rank_meet(self);
    expect_ok(shc_comm_destroy(comm));
}

static const char *numa_obstacle(void)
{
    int mode;
    if (syscall(SYS_get_mempolicy, &mode, NULL, 0UL, NULL, 0UL) != 0) {
        return "the kernel refuses NUMA policies";
    }
    return mode != MPOL_DEFAULT ? "the process has a NUMA policy of its own" : NULL;
}

static void expect_to_prefer(int node, const void *address)
{
    unsigned long nodes[16] = {0};
    const int word_bits = 8 * sizeof *nodes;
    int mode;
    expect_equal(
        syscall(SYS_get_mempolicy, &mode, nodes, 8 * sizeof nodes + 1, address, MPOL_F_ADDR), 0);
    if (node < 0 && access("/sys/devices/system/node/node1", F_OK) == 0) {
        expect_equal(mode, MPOL_DEFAULT); /* the rank may run on several nodes */
        return;
    }
    expect_equal(mode, MPOL_PREFERRED);
    expect(node >= 0 && nodes[node / word_bits] == 1UL << node % word_bits,
           "the memory does not prefer node %d", node);
}

static void shared_memory_prefers_its_owners_numa_node(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    int node = comm->placement->locations[self->rank].memory_node;
    void *memory;
    expect_ok(shc_mem_alloc(comm, MIB, &memory));
    expect_to_prefer(node, memory);
    expect_to_prefer(node, comm->shm.mates[comm->shm.self].scratch);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case resource_cases[] = {
    {CASE(a_repeated_call_allocates_nothing), .on = ON_EACH_TRANSPORT,
     .obstacle = allocations_obstacle, .is_host_only = true},
    {CASE(scratch_memory_does_not_grow_with_the_message), .on = ON_2 | ON_2X2,
     .obstacle = allocations_obstacle, .is_host_only = true},
    {CASE(destroy_leaves_nothing_behind), .on = ON_EACH_TRANSPORT},
    {CASE(shared_memory_is_zeroed_aligned_and_given_back), .on = ON_EACH_TRANSPORT},
    {CASE(shared_memory_prefers_its_owners_numa_node), .on = ON_2, .obstacle = numa_obstacle},
    {CASE(one_rank_out_of_memory_is_an_error_on_all), .on = ON_EACH_TRANSPORT},
    {CASE(a_forked_child_is_refused_and_harms_nothing), .on = ON_2 | ON_2X2, .is_host_only = true},
    {CASE(hosts_send_little_more_than_they_must), .on = ON_4X8 | ON_4X8_BY_NODE,
     .full_on = ON_2X8 | ON_4X4, .counts_wire_bytes = true},
    {0},
};
