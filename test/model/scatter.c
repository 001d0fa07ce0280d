/* First values from one rank. */
#include "model/cases.h"

#include <stdlib.h>

#include "model/toy.h"
#include "support/numbers.h"

/* In two calls, from f32 where that converts, and with nothing on the other ranks. */
static void scatter(toy *net, int parameter, int root)
{
    toy_parameter *about = &net->parameters[parameter];
    shc_dtype dtype = about->dtype == SHC_BF16 ? SHC_F32 : about->dtype;
    for (size_t at = 0; at < TOY_PERIOD; at++) {
        about->values[at] = (double)(1 + number_hash(7, (uint64_t)parameter, at) % 100);
    }
    size_t cuts[] = {0, about->elements / 7, about->elements};
    for (int part = 0; part < 2; part++) {
        size_t count = cuts[part + 1] - cuts[part];
        void *data = net->self->rank == root ? gpu_allocate(count * sizeof(double)) : NULL;
        if (data != NULL) {
            toy_write(data, dtype, cuts[part], count, about->values);
        }
        expect_ok(shc_model_scatter(net->model, parameter, data, dtype, cuts[part], count, root));
        gpu_free(data);
    }
}

static void any_rank_can_set_a_parameter_piece_by_piece(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    for (int variant = 0; variant < 3; variant++) {
        shc_model_config config = toy_config();
        config.stage = variant == 2 ? 0 : 3;
        config.shard_ranks = variant == 1 ? 3 : 0;
        config.parameter_persistence_elements = 10;
        toy *net = toy_create(self, comm, config);
        toy_add(net, toy_add_group(net, 0), SHC_BF16, variant == 0 ? 1300021 : 5003);
        toy_add(net, 0, SHC_I64, 777);
        toy_add(net, 0, SHC_F64, 0);
        toy_freeze(net, toy_add(net, 0, SHC_F32, 9));
        expect_ok(shc_model_commit(net->model));
        expect_ok(shc_model_begin_update(net->model));
        for (int parameter = 0; parameter < net->count; parameter++) {
            scatter(net, parameter, (parameter + 1) % self->ranks);
        }
        expect_ok(shc_model_end_update(net->model));
        toy_read_all(net);
        toy_destroy(net);
    }
    expect_ok(shc_comm_destroy(comm));
}

static void one_ranks_bad_argument_is_every_ranks_error(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_stack(self, comm, toy_config(), 1, 100);
    shc_model *model = net->model;
    float data[100] = {0};
    expect_ok(shc_model_begin_update(model));
    expect_error(shc_model_scatter(model, 0, NULL, SHC_F32, 0, 100, 1), SHC_ERR_ARGUMENT, "rank 1",
                 "p0", "NULL");
    expect_error(shc_model_scatter(model, 0, data, SHC_F32, 1, 100, 0), SHC_ERR_ARGUMENT, "[100]");
    expect_error(shc_model_scatter(model, 0, data, SHC_I32, 0, 100, 0), SHC_ERR_ARGUMENT, "i32");
    expect_error(shc_model_scatter(model, 0, data, SHC_F32, 0, 100, 9), SHC_ERR_ARGUMENT, "root");
    expect_ok(shc_model_end_update(model));
    toy_read_all(net);

    expect_ok(shc_model_begin_update(model));
    (void)shc_model_scatter(model, 0, data, SHC_F32, (size_t)self->rank, 50, 0);
    expect_error(shc_model_destroy(model), SHC_ERR_MISMATCH, "p0");
    expect_error(shc_comm_destroy(comm), SHC_ERR_MISMATCH, "p0");
    free(net);
}

const rank_case scatter_cases[] = {
    {CASE(any_rank_can_set_a_parameter_piece_by_piece), .on = ON_EACH_TRANSPORT},
    {CASE(one_ranks_bad_argument_is_every_ranks_error), .on = ON_2},
    {0},
};
