/* One gathered copy for each host. */
#include "model/cases.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "model/toy.h"
#include "support/numbers.h"

enum {
    GROUPS = 4,
    ELEMENTS = 192 * 1024 /* which any number of ranks here divides without padding */
};

#define GROUP_BYTES (ELEMENTS * sizeof(float))

static toy *with_room_for(const test_rank *self, shc_comm *comm, size_t groups)
{
    shc_model_config config = toy_config();
    config.host_copy_bytes = groups * GROUP_BYTES;
    return toy_stack(self, comm, config, GROUPS, ELEMENTS);
}

static bool has_mates(const test_rank *self)
{
    return self->layout->host_sizes[layout_host_of(self->layout, self->rank)] > 1;
}

static void a_host_gathers_each_version_once(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = with_room_for(self, comm, GROUPS);
    for (uint64_t step = 1; step <= 2; step++) {
        toy_read_all(net);
        shc_model_counters own = toy_counters(net);
        size_t copies = step * GROUPS * (size_t)layout_hosts(self->layout);
        expect_equal(rank_sum(self, own.gathered_bytes), copies * GROUP_BYTES);
        expect_equal(rank_sum(self, own.gathers - own.shared_gathers), copies);
        expect_ok(shc_model_begin_update(net->model));
        toy_set_values(net, step);
        expect_ok(shc_model_end_update(net->model));
    }
    expect_equal(toy_info(net).buffer_bytes, has_mates(self) ? 0 : GROUP_BYTES);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* Rank 0 holds all the room, and stays outside the library. */
static void a_full_host_makes_private_copies_and_never_waits(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = with_room_for(self, comm, 1);
    if (self->rank == 0) {
        expect_ok(shc_model_acquire(net->model, 2));
    }
    rank_meet(self);
    if (self->rank == 1) {
        toy_read_all(net);
        expect_equal(toy_counters(net).shared_gathers, 1);
        expect_equal(toy_info(net).buffer_bytes, GROUP_BYTES);
    }
    rank_meet(self);
    if (self->rank == 0) {
        toy_expect_values(net, 2);
        expect_ok(shc_model_release(net->model, 2));
        toy_read_all(net);
        expect_equal(toy_info(net).buffer_bytes, 0);
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void copies_stay_right_while_ranks_compete_for_the_room(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = with_room_for(self, comm, 2);
    uint64_t random = (uint64_t)self->rank;
    for (int round = 0; round < (check_is_full() ? 2000 : 40); round++) {
        int held = (int)number_draw(&random, GROUPS);
        expect_ok(shc_model_acquire(net->model, held));
        expect_ok(shc_model_prefetch(net->model, (int)number_draw(&random, GROUPS)));
        toy_read(net, (int)number_draw(&random, GROUPS));
        toy_expect_values(net, held);
        expect_ok(shc_model_release(net->model, held));
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* Each rank starts a gather of every group, from another group on, and only then waits for any. */
static void ranks_that_gather_in_different_orders_copy_each_byte_once(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = with_room_for(self, comm, GROUPS);
    for (uint64_t step = 1; step <= (check_is_full() ? 200 : 8); step++) {
        rank_meet(self);
        for (int i = 0; i < GROUPS; i++) {
            expect_ok(shc_model_prefetch(net->model, (self->rank + i) % GROUPS));
        }
        toy_read_all(net);
        size_t copies = step * GROUPS * (size_t)layout_hosts(self->layout);
        expect_equal(rank_sum(self, toy_counters(net).gathered_bytes), copies * GROUP_BYTES);
        expect_ok(shc_model_begin_update(net->model));
        toy_set_values(net, step);
        expect_ok(shc_model_end_update(net->model));
    }
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* A system call says so without a signal. */
static void the_hosts_copy_cannot_be_written(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = with_room_for(self, comm, 1);
    const void *data = NULL;
    expect_ok(shc_model_acquire(net->model, 0));
    expect_ok(shc_model_data(net->model, 0, &data));
    int zeros = open("/dev/zero", O_RDONLY);
    expect(read(zeros, (void *)data, sizeof(float)) < 0 && errno == EFAULT, "it was written");
    close(zeros);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void waiting_for_a_copy_names_the_owner_that_holds_it_up(const test_rank *self)
{
    shc_comm *comm = rank_open_impatiently(self);
    toy *net = with_room_for(self, comm, 1);
    int absent = self->ranks - 1;
    expect_ok(shc_comm_destroy(comm));
    expect_ok(shc_model_begin_update(net->model));
    shc_status status = SHC_OK;
    if (self->rank != absent) {
        expect_ok(shc_model_end_update(net->model));
        status = shc_model_acquire(net->model, 0);
    }
    rank_expect_timeout(self, absent, status);
    expect(shc_model_destroy(net->model) != SHC_OK, "a model that timed out ended well");
    free(net);
}

const rank_case host_copy_cases[] = {
    {CASE(a_host_gathers_each_version_once), .on = ON_EACH_TRANSPORT | ON_4X4,
     .is_host_only = true},
    {CASE(a_full_host_makes_private_copies_and_never_waits), .on = ON_2 | ON_2X2,
     .is_host_only = true},
    {CASE(copies_stay_right_while_ranks_compete_for_the_room), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL, .is_host_only = true},
    {CASE(ranks_that_gather_in_different_orders_copy_each_byte_once), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SMALL | ON_4X4, .is_host_only = true},
    {CASE(the_hosts_copy_cannot_be_written), .on = ON_2, .is_host_only = true},
    {CASE(waiting_for_a_copy_names_the_owner_that_holds_it_up), .on = ON_2X2, .is_host_only = true},
    {0},
};
