/* What is saved comes back, in whatever job. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "model/cases.h"
#include "model/checkpoint/folder.h"
#include "model/checkpoint/specimen.h"
#include "model/toy.h"

/* NULL on the other ranks. */
static shc_comm *last_ranks(const test_rank *self, shc_comm *comm, int count)
{
    shc_comm *part;
    int color = self->rank >= self->ranks - count ? 0 : SHC_NO_COLOR;
    expect_ok(shc_comm_split(comm, color, 0, NULL, &part));
    return part;
}

static void any_number_of_ranks_loads_it_and_saves_the_same_bytes(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self);
    test_path first = folder_path(folder, "first"), again = folder_path(folder, "again");
    specimen_save(comm, specimen_usual(), first.text, UINT64_MAX);
    const int counts[] = {self->ranks - 1, 1};
    for (size_t i = 0; i < SHC_COUNT_OF(counts); i++) {
        shc_comm *part = last_ranks(self, comm, counts[i]);
        if (part != NULL) {
            expect(specimen_load(part, specimen_usual(), first.text) == UINT64_MAX, "another step");
            specimen_save(part, specimen_usual(), again.text, UINT64_MAX);
            expect(files_are_equal(first, again), "%d ranks save other bytes", counts[i]);
            expect_ok(shc_comm_destroy(part));
        }
        rank_meet(self);
    }
    expect_equal(specimen_load(comm, specimen_usual(), again.text), UINT64_MAX);
    expect_equal(folder_count_files(folder), 2);
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

/* Collective. */
static bool has_shared_a_copy(const test_rank *self, const specimen *net)
{
    shc_model_counters counters = SHC_MODEL_COUNTERS_INIT;
    expect_ok(shc_model_read_counters(net->model, &counters));
    return rank_sum(self, counters.shared_gathers) > 0;
}

static void any_stage_and_replicas_load_it_and_save_the_same_bytes(const test_rank *self)
{
    static const struct {
        int stage;
        int shard_ranks;
        size_t persistence;
        size_t host_copy_bytes;
    } ways[] = {{0, 0, 0, 0}, {1, 0, 0, 0},   {1, 2, 0, 0},        {2, 0, 0, 0},   {2, 2, 0, 0},
                {3, 2, 0, 0}, {3, 1, 500, 0}, {3, 0, SIZE_MAX, 0}, {3, 0, 0, MIB}, {3, 2, 0, MIB}};
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self);
    test_path first = folder_path(folder, "first"), again = folder_path(folder, "again");
    specimen_save(comm, specimen_usual(), first.text, 7);
    for (size_t i = 0; i < SHC_COUNT_OF(ways); i++) {
        rank_note("way %zu: stage %d, shard_ranks %d", i, ways[i].stage, ways[i].shard_ranks);
        specimen_form form = specimen_usual();
        form.config.stage = ways[i].stage;
        form.config.shard_ranks = ways[i].shard_ranks;
        form.config.parameter_persistence_elements = ways[i].persistence;
        form.config.host_copy_bytes = ways[i].host_copy_bytes;
        specimen *net = specimen_create(comm, form);
        /* No copy that has been gathered may outlive the load. */
        specimen_set(net, 8);
        specimen_expect_values(net, 8);
        expect_ok(shc_model_load(net->model, first.text, &net->checkpoint));
        specimen_expect_states(net, 7);
        specimen_expect_values(net, 7);
        expect_ok(shc_model_save(net->model, again.text, &net->checkpoint));
        expect(files_are_equal(first, again), "it saves other bytes");
        expect_equal(has_shared_a_copy(self, net), net->form.config.host_copy_bytes > 0);
        specimen_destroy(net);
    }
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

static void floats_convert_on_the_way_in(const test_rank *self)
{
    static const shc_dtype dtypes[] = {SHC_F32, SHC_BF16, SHC_F16};
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    specimen_save(comm, specimen_usual(), path.text, 3);
    for (size_t i = 0; i < SHC_COUNT_OF(dtypes); i++) {
        specimen_form form = specimen_usual();
        form.parameters[EMBEDDING].dtype = form.parameters[WEIGHT].dtype = dtypes[i];
        form.parameters[GAIN].dtype = form.states[0].dtype = form.states[1].dtype = dtypes[i];
        expect_equal(specimen_load(comm, form, path.text), 3);
    }
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

static void a_part_may_be_larger_than_the_buffer(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    specimen_form form = specimen_usual();
    form.parameters[FROZEN].shape[0] = 2 * MIB + 1001;
    form.config.stage = 0;
    specimen_save(comm, form, path.text, 3);

    form.parameters[FROZEN].dtype = SHC_BF16;
    form.config.stage = 3;
    specimen *net = specimen_create(comm, form);
    expect_ok(shc_model_load(net->model, path.text, NULL));
    specimen_expect_values(net, 3);
    specimen_destroy(net);
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

static void the_parameters_may_be_loaded_alone_or_with_the_step(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    specimen_save(comm, specimen_usual(), path.text, 3);
    specimen_form form = specimen_usual();
    form.parameters[GAIN].name = NULL;
    specimen *net = specimen_create(comm, form);
    specimen_set(net, 4);
    expect_ok(shc_model_load(net->model, path.text, NULL));
    specimen_expect_values(net, 3);
    specimen_expect_states(net, 4);

    /* As for an optimizer that has no states. */
    net->checkpoint.state_count = 0;
    expect_ok(shc_model_load(net->model, path.text, &net->checkpoint));
    expect_equal(net->checkpoint.step, 3);
    specimen_expect_loss_scale(net, 3);
    specimen_destroy(net);
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

static void a_fixed_loss_scale_is_neither_saved_nor_replaced(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    specimen_form forms[] = {specimen_usual(), specimen_usual()};
    forms[1].config.loss_scale_window = 0;
    for (int saver = 0; saver < 2; saver++) {
        specimen_save(comm, forms[saver], path.text, 3);
        specimen *net = specimen_create(comm, forms[1 - saver]);
        specimen_set(net, 4);
        expect_ok(shc_model_load(net->model, path.text, &net->checkpoint));
        specimen_expect_values(net, 3);
        specimen_expect_loss_scale(net, 4);
        specimen_destroy(net);
    }
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

/* Returns the loss scale after a step whose only gradient is the scalar's. */
static double scale_after(specimen *net, float gradient)
{
    shc_parameter_info scalar = SHC_PARAMETER_INFO_INIT;
    shc_model_info info = SHC_MODEL_INFO_INIT;
    int number = net->numbers[SCALAR];
    expect_ok(shc_model_describe_parameter(net->model, number, &scalar));
    expect_ok(shc_model_end_update(net->model));
    void *buffer = gpu_upload(&gradient, sizeof gradient);
    expect_ok(shc_model_add_gradient(net->model, number, buffer, SHC_F32, 0, NULL));
    expect_ok(shc_model_submit_gradients(net->model, scalar.group));
    expect_ok(shc_model_begin_update(net->model));
    expect_ok(shc_model_describe(net->model, &info));
    gpu_free(buffer);
    return info.loss_scale;
}

/* Each step is a job of its own, and starts from the checkpoint of the one before. */
static void a_dynamic_loss_scale_goes_on_where_it_was(const test_rank *self)
{
    static const struct {
        int window;
        int hysteresis;
        float gradient;
        double scale;
    } steps[] = {
        {2, 2, 1, 64},         {2, 2, 1, 128},       /* the window is full */
        {2, 2, INFINITY, 128}, {2, 2, INFINITY, 64}, /* the hysteresis is reached */
        {2, 1, INFINITY, 32},                        /* the file's count is past it */
        {9, 1, 1, 32},         {9, 1, 1, 32},
        {2, 1, 1, 64}, /* the file's count is past the window */
    };
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    for (size_t i = 0; i < SHC_COUNT_OF(steps); i++) {
        specimen_form form = specimen_usual();
        form.config.loss_scale = 64;
        form.config.loss_scale_window = steps[i].window;
        form.config.loss_scale_hysteresis = steps[i].hysteresis;
        specimen *net = specimen_create(comm, form);
        expect_ok(i > 0 ? shc_model_load(net->model, path.text, &net->checkpoint) : SHC_OK);
        double scale = scale_after(net, steps[i].gradient);
        expect(scale == steps[i].scale, "the scale is %g after step %zu", scale, i);
        expect_ok(shc_model_save(net->model, path.text, &net->checkpoint));
        specimen_destroy(net);
    }
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

static specimen_form without_prefix(void)
{
    specimen_form form = specimen_usual();
    for (int p = 0; p < HEAD; p++) {
        form.parameters[p].name += strlen("base.");
    }
    form.parameters[HEAD].name = NULL;
    return form;
}

static void a_prefix_may_be_on_either_side_and_a_tie_under_either_name(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    specimen_form swapped = specimen_usual();
    swapped.parameters[EMBEDDING].name = "head";
    swapped.parameters[HEAD].name = "base.embedding";

    specimen_save(comm, specimen_usual(), path.text, 1);
    expect_equal(specimen_load(comm, without_prefix(), path.text), 1);
    expect_equal(specimen_load(comm, swapped, path.text), 1);
    specimen_save(comm, without_prefix(), path.text, 2);
    expect_equal(specimen_load(comm, specimen_usual(), path.text), 2);
    expect_equal(specimen_load(comm, swapped, path.text), 2);
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

static void the_longest_names_come_back(const test_rank *self)
{
    char name[SHC_MAX_NAME_BYTES + 1] = "", state[64 + 1] = "";
    memset(name, '\1', sizeof name - 1);
    memset(state, '"', sizeof state - 1);
    specimen_form form = specimen_usual();
    form.parameters[WEIGHT].name = name;
    form.states[0].name = state;
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    specimen_save(comm, form, path.text, 1);
    expect_equal(specimen_load(comm, form, path.text), 1);
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

static void a_save_keeps_the_permissions_that_were_there(const test_rank *self)
{
    static const mode_t modes[] = {0600, 0666};
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    file_write(path, "", 0);
    for (size_t i = 0; i < SHC_COUNT_OF(modes); i++) {
        struct stat facts;
        expect_equal(chmod(path.text, modes[i]), 0);
        specimen_save(comm, specimen_usual(), path.text, 1);
        expect_equal(stat(path.text, &facts), 0);
        expect_equal(facts.st_mode & ACCESSPERMS, modes[i]);
    }
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

/* With a replica for each rank, all take turns at the parameters, but not at these. */
static void the_extra_tensors_of_rank_0_come_back_on_every_rank(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    test_path folder = folder_share(self), path = folder_path(folder, "model");
    specimen_form form = specimen_usual();
    form.config.stage = 0;
    specimen *net = specimen_create(comm, form);
    void *means = gpu_allocate(6 * sizeof(float)), *count = gpu_allocate(sizeof(int64_t));
    shc_extra_tensor extras[] = {{"mean", SHC_F32, 2, {2, 3}, means},
                                 {"count", SHC_I64, 0, {0}, count},
                                 {"none", SHC_U8, 1, {0}, NULL}};
    net->checkpoint.extras = extras;
    net->checkpoint.extra_count = SHC_COUNT_OF(extras);
    toy_fill(means, SHC_F32, 6, 1.5 + self->rank);
    toy_fill(count, SHC_I64, 1, 7 + self->rank);
    expect_ok(shc_model_save(net->model, path.text, &net->checkpoint));

    toy_fill(means, SHC_F32, 6, 0);
    extras[0].dtype = SHC_BF16;
    expect_ok(shc_model_load(net->model, path.text, &net->checkpoint));
    expect(toy_load(means, 5, SHC_BF16) == 1.5 && toy_load(count, 0, SHC_I64) == 7, "other values");

    int64_t stored = 0;
    size_t bytes;
    expect_ok(shc_checkpoint_read(path.text, "mean", &stored, sizeof stored, &bytes));
    expect(bytes == 24 && stored == 0, "%zu bytes were copied into 8", bytes);
    expect_ok(shc_checkpoint_read(path.text, "count", &stored, sizeof stored, &bytes));
    expect_equal(stored, 7);
    expect_error(shc_checkpoint_read(path.text, "sum", NULL, 0, &bytes), SHC_ERR_ARGUMENT,
                 path.text, "no tensor \"sum\"");

    extras[0].shape[0] = 1;
    expect_error(shc_model_load(net->model, path.text, &net->checkpoint), SHC_ERR_ARGUMENT,
                 "\"mean\" has the shape [2, 3], and not [1, 3]");
    extras[0].name = "sum";
    expect_error(shc_model_load(net->model, path.text, &net->checkpoint), SHC_ERR_ARGUMENT,
                 "no tensor \"sum\"");
    extras[0].name = "count";
    expect_error(shc_model_save(net->model, path.text, &net->checkpoint), SHC_ERR_ARGUMENT,
                 "twice");
    extras[0].name = self->rank == 1 ? "other" : "mean";
    expect_error(shc_model_save(net->model, path.text, &net->checkpoint), SHC_ERR_ARGUMENT,
                 "extra tensors", "rank 0");
    extras[0].data = NULL;
    expect_error(shc_model_save(net->model, path.text, &net->checkpoint), SHC_ERR_ARGUMENT, "NULL");
    specimen_destroy(net);
    gpu_free(means);
    gpu_free(count);
    folder_unshare(self, folder);
    expect_ok(shc_comm_destroy(comm));
}

const rank_case checkpoint_cases[] = {
    {CASE(any_number_of_ranks_loads_it_and_saves_the_same_bytes), .on = ON_2X2 | ON_3_1_2,
     .full_on = ON_7 | ON_4X8},
    {CASE(any_stage_and_replicas_load_it_and_save_the_same_bytes), .on = ON_2X2,
     .full_on = ON_3_1_2 | ON_4X4},
    {CASE(floats_convert_on_the_way_in), .on = ON_3},
    {CASE(a_part_may_be_larger_than_the_buffer), .on = ON_2},
    {CASE(the_parameters_may_be_loaded_alone_or_with_the_step), .on = ON_3},
    {CASE(a_fixed_loss_scale_is_neither_saved_nor_replaced), .on = ON_2},
    {CASE(a_dynamic_loss_scale_goes_on_where_it_was), .on = ON_2},
    {CASE(a_prefix_may_be_on_either_side_and_a_tie_under_either_name), .on = ON_2},
    {CASE(the_extra_tensors_of_rank_0_come_back_on_every_rank), .on = ON_3},
    {CASE(the_longest_names_come_back), .on = ON_1},
    {CASE(a_save_keeps_the_permissions_that_were_there), .on = ON_1},
    {0},
};
