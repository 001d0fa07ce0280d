/* Bad arguments, calls in the wrong state, and ranks that declare different models. */
#include "model/cases.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model/toy.h"

#define expect_refused(call, ...) expect_error(call, SHC_ERR_ARGUMENT, __VA_ARGS__)
#define expect_untimely(call, ...) expect_error(call, SHC_ERR_STATE, __VA_ARGS__)

static void a_bad_configuration_is_refused(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    shc_model *model = NULL;
    expect_refused(shc_model_create(NULL, NULL, &model), "comm");
    expect_refused(shc_model_create(comm, NULL, NULL), "model");
    shc_model_config config = toy_config();
    config.size = 0;
    expect_refused(shc_model_create(comm, &config, &model), "config->size");
#define EXPECT_FIELD_REFUSED(field, value) \
    config = toy_config();                 \
    config.field = (value);                \
    expect_refused(shc_model_create(comm, &config, &model), #field)
    EXPECT_FIELD_REFUSED(stage, 4);
    EXPECT_FIELD_REFUSED(stage, -1);
    EXPECT_FIELD_REFUSED(shard_ranks, 2);
    EXPECT_FIELD_REFUSED(shard_ranks, -1);
    EXPECT_FIELD_REFUSED(dtype, (shc_dtype)99);
    EXPECT_FIELD_REFUSED(gradient_op, SHC_MAX);
    EXPECT_FIELD_REFUSED(accumulation_steps, 0);
    EXPECT_FIELD_REFUSED(gradient_dtype, SHC_I32);
    EXPECT_FIELD_REFUSED(communication_dtype, SHC_F64);
    EXPECT_FIELD_REFUSED(predivide_factor, 0);
    EXPECT_FIELD_REFUSED(max_gradient_norm, -1);
    EXPECT_FIELD_REFUSED(max_gradient_norm, NAN);
    EXPECT_FIELD_REFUSED(loss_scale, INFINITY);
    EXPECT_FIELD_REFUSED(loss_scale_window, -1);
    EXPECT_FIELD_REFUSED(loss_scale_hysteresis, 0);
    EXPECT_FIELD_REFUSED(min_loss_scale, NAN);
    EXPECT_FIELD_REFUSED(host_copy_bytes, SIZE_MAX);
    expect(model == NULL, "a refused call gave a model");
    expect_ok(shc_model_destroy(NULL));
    expect_ok(shc_comm_destroy(comm));
}

static void declare_badly(shc_model *model)
{
    const size_t shape[SHC_MAX_DIMENSIONS + 1] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    const size_t wraps[] = {(size_t)1 << 32, (size_t)1 << 32};
    const size_t too_many_bytes[] = {SIZE_MAX / 2};
    char long_name[SHC_MAX_NAME_BYTES + 2] = "";
    memset(long_name, 'x', sizeof long_name - 1);

    expect_refused(shc_model_add_group(NULL, "a", 0, NULL), "model");
    expect_refused(shc_model_add_group(model, NULL, 0, NULL), "name");
    expect_refused(shc_model_add_group(model, long_name, 0, NULL), "name");
    expect_refused(shc_model_add_group(model, "g0", 0, NULL), "g0");
    expect_refused(shc_model_add_group(model, "a", 2, NULL), "flags");
    expect_refused(shc_model_add_parameter(model, 1, "a", SHC_F32, 1, shape, NULL), "group");
    expect_refused(shc_model_add_parameter(model, -1, "a", SHC_F32, 1, shape, NULL), "group");
    expect_refused(shc_model_add_parameter(model, 0, NULL, SHC_F32, 1, shape, NULL), "name");
    expect_refused(shc_model_add_parameter(model, 0, long_name, SHC_F32, 1, shape, NULL), "name");
    expect_refused(shc_model_add_parameter(model, 0, "p0", SHC_F32, 1, shape, NULL), "p0");
    expect_refused(shc_model_add_parameter(model, 0, "a", (shc_dtype)0, 1, shape, NULL), "dtype");
    expect_refused(shc_model_add_parameter(model, 0, "a", SHC_F32, -1, shape, NULL), "dimensions");
    expect_refused(shc_model_add_parameter(model, 0, "a", SHC_F32, 9, shape, NULL), "dimensions");
    expect_refused(shc_model_add_parameter(model, 0, "a", SHC_F32, 1, NULL, NULL), "shape");
    expect_refused(shc_model_add_parameter(model, 0, "vast", SHC_F32, 2, wraps, NULL), "vast");
    expect_refused(shc_model_add_parameter(model, 0, "vast", SHC_F32, 1, too_many_bytes, NULL),
                   "vast");
    expect_refused(shc_model_add_tied_parameter(model, 0, "p0", 0, NULL), "p0");
    expect_refused(shc_model_add_tied_parameter(model, 1, "a", 0, NULL), "group");
    expect_refused(shc_model_add_tied_parameter(model, 0, "a", 9, NULL), "parameter");
    expect_refused(shc_model_freeze(model, -1), "parameter");
}

/* Only one rank errs, so anything that a refused call left behind would fail the commit. */
static void a_bad_declaration_is_refused_and_changes_nothing(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    toy_add(net, toy_add_group(net, 0), SHC_F32, 100);
    if (self->rank == 1) {
        declare_badly(net->model);
    }
    toy_add(net, toy_add_group(net, 0), SHC_F32, 100);
    toy_commit(net);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

static void ask_about(shc_model *model, int missing)
{
    shc_parameter_info info = SHC_PARAMETER_INFO_INIT;
    const void *data = NULL;
    void *gradient = NULL;
    expect_refused(shc_model_prefetch(model, missing), "group");
    expect_refused(shc_model_acquire(model, missing), "group");
    expect_refused(shc_model_release(model, missing), "group");
    expect_refused(shc_model_submit_gradients(model, missing), "group");
    expect_refused(shc_model_data(model, missing, &data), "parameter");
    expect_refused(shc_model_gradient(model, missing, &gradient), "parameter");
    expect_refused(shc_model_describe_parameter(model, missing, &info), "parameter");
}

static void an_unknown_group_parameter_or_span_is_refused(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    toy_add(net, toy_add_group(net, 0), SHC_F32, 100);
    toy_add(net, toy_add_group(net, 0), SHC_I64, 100);
    toy_commit(net);
    shc_model *model = net->model;
    ask_about(model, -1);
    ask_about(model, 2);

    int found = -1;
    void *gradient = NULL;
    expect_ok(shc_model_find_parameter(model, "p1", &found));
    expect_equal(found, 1);
    expect_refused(shc_model_find_parameter(model, "p2", &found), "p2");
    expect_refused(shc_model_find_parameter(model, NULL, &found), "name");
    expect_refused(shc_model_gradient(model, 1, &gradient), "p1");
    expect_refused(shc_model_gradient(model, 0, NULL), "gradient");
    expect_refused(shc_model_data(model, 0, NULL), "data");
    expect_refused(shc_model_describe(model, NULL), "info");
    expect_refused(shc_model_acquire(NULL, 0), "model");
    expect_refused(shc_model_begin_update(NULL), "model");

    shc_span span = SHC_SPAN_INIT;
    expect_ok(shc_model_begin_update(model));
    expect_refused(shc_model_span(model, -1, &span), "index");
    expect_refused(shc_model_span(model, toy_info(net).spans, &span), "index");
    expect_refused(shc_model_span(model, 0, NULL), "span");
    expect_refused(shc_model_parameter_span(model, 2, &span), "parameter");
    expect_ok(shc_model_end_update(model));
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* The calls of the forward and backward passes, whose errors must mention `remedy`. */
static void expect_no_passes(shc_model *model, const char *remedy)
{
    void *gradient = NULL;
    expect_untimely(shc_model_prefetch(model, 0), remedy);
    expect_untimely(shc_model_acquire(model, 0), remedy);
    expect_untimely(shc_model_acquire_parameters(model, &(int){0}, 1), remedy);
    expect_untimely(shc_model_gather_slices(model, NULL, 0), remedy);
    expect_untimely(shc_model_rewind(model), remedy);
    expect_untimely(shc_model_gradient(model, 0, &gradient), remedy);
    expect_untimely(shc_model_add_gradient(model, 0, NULL, SHC_F32, 0, NULL), remedy);
    expect_untimely(shc_model_submit_gradients(model, 0), remedy);
    expect_untimely(shc_model_finish_gradients(model), remedy);
    expect_untimely(shc_model_begin_update(model), remedy);
}

static void expect_no_update(shc_model *model, const char *remedy)
{
    shc_span span = SHC_SPAN_INIT;
    expect_untimely(shc_model_span(model, 0, &span), remedy);
    expect_untimely(shc_model_parameter_span(model, 0, &span), remedy);
    expect_untimely(shc_model_scatter(model, 0, NULL, SHC_F32, 0, 0, 0), remedy);
    expect_untimely(shc_model_measure_gradients(model, &(shc_gradient_info){0}), remedy);
    expect_untimely(shc_model_end_update(model), remedy);
}

static void a_call_in_the_wrong_state_says_what_to_call_first(const test_rank *self)
{
    const size_t shape[] = {4};
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    shc_model *model = net->model;
    toy_add(net, toy_add_group(net, 0), SHC_F32, 100);
    expect_no_passes(model, "shc_model_commit");
    expect_no_update(model, "shc_model_commit");

    toy_commit(net);
    expect_untimely(shc_model_commit(model), "committed");
    expect_untimely(shc_model_add_group(model, "late", 0, NULL), "committed");
    expect_untimely(shc_model_add_parameter(model, 0, "late", SHC_F32, 1, shape, NULL),
                    "committed");
    expect_no_update(model, "shc_model_begin_update");
    expect_untimely(shc_model_release(model, 0), "g0");
    expect_ok(shc_model_acquire(model, 0));
    expect_untimely(shc_model_begin_update(model), "g0");
    expect_ok(shc_model_release(model, 0));

    expect_ok(shc_model_begin_update(model));
    expect_no_passes(model, "shc_model_end_update");
    expect_ok(shc_model_end_update(model));
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

/* Returns the position, from 1, of the first call that a child is not refused, or else 0. */
static int use_from_child(shc_comm *comm, shc_model *model)
{
    shc_model *another = NULL;
    const void *data = NULL;
    void *gradient = NULL;
    const shc_status statuses[] = {
        shc_model_create(comm, NULL, &another),
        shc_model_prefetch(model, 2),
        shc_model_acquire(model, 1),
        shc_model_data(model, 0, &data),
        shc_model_release(model, 0),
        shc_model_gradient(model, 0, &gradient),
        shc_model_submit_gradients(model, 0),
        shc_model_finish_gradients(model),
        shc_model_begin_update(model),
        shc_model_destroy(model),
    };
    for (size_t i = 0; i < SHC_COUNT_OF(statuses); i++) {
        if (statuses[i] != SHC_ERR_STATE) {
            return (int)i + 1;
        }
    }
    return mentions(shc_last_error(), "forked") ? 0 : (int)SHC_COUNT_OF(statuses) + 1;
}

/* As a data loader does, in mid-step: one group is held, one prefetched, and one submitted. */
static void a_fork_leaves_the_model_to_the_parent(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_stack(self, comm, toy_config(), 3, 30011);
    expect_ok(shc_model_acquire(net->model, 0));
    expect_ok(shc_model_prefetch(net->model, 1));
    toy_backward(net, 2, 1);

    pid_t child = fork();
    if (child == 0) {
        _exit(use_from_child(comm, net->model));
    }
    expect_equal(rank_wait_for_child(child), 0);

    toy_expect_values(net, 0);
    expect_ok(shc_model_release(net->model, 0));
    toy_read(net, 1);
    toy_backward(net, 1, 1);
    toy_backward(net, 0, 1);
    toy_step(net);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(comm));
}

typedef struct declaration {
    const char *named; /* in the error, if one rank declares this and the others the first */
    const char *group;
    const char *parameter;
    size_t shape[2];
    size_t bucket_bytes;
    unsigned flags;
    shc_dtype dtype;
} declaration;

static shc_status commit_declaration(shc_comm *comm, const declaration *last)
{
    const size_t shape[] = {64};
    shc_model_config config = toy_config();
    config.bucket_bytes = last->bucket_bytes;
    shc_model *model = NULL;
    expect_ok(shc_model_create(comm, &config, &model));
    expect_ok(shc_model_add_group(model, "input", 0, NULL));
    expect_ok(shc_model_add_parameter(model, 0, "input.table", SHC_F32, 1, shape, NULL));
    expect_ok(shc_model_add_group(model, last->group, last->flags, NULL));
    if (last->parameter != NULL) {
        expect_ok(
            shc_model_add_parameter(model, 1, last->parameter, last->dtype, 2, last->shape, NULL));
    }
    shc_status status = shc_model_commit(model);
    expect(status != SHC_OK, "models that differ were committed");
    char text[SHC_ERROR_BYTES];
    shc_copy_text(text, sizeof text, shc_last_error());
    (void)shc_model_destroy(model);
    return shc_fail(status, "%s", text);
}

static void ranks_that_declare_differently_fail_at_commit(const test_rank *self)
{
    static const declaration variants[] = {
        {NULL, "mlp", "weight", {8, 4}, 1000, 0, SHC_BF16},
        {"weight", "mlp", "weight", {4, 8}, 1000, 0, SHC_BF16},
        {"weight", "mlp", "weight", {8, 4}, 1000, 0, SHC_F16},
        {"bias", "mlp", "bias", {8, 4}, 1000, 0, SHC_BF16},
        {"weight", "mlp", NULL, {8, 4}, 1000, 0, SHC_BF16},
        {"attention", "attention", "weight", {8, 4}, 1000, 0, SHC_BF16},
        {"mlp", "mlp", "weight", {8, 4}, 1000, SHC_GROUP_CONTIGUOUS, SHC_BF16},
        {"bucket_bytes", "mlp", "weight", {8, 4}, 2000, 0, SHC_BF16},
    };
    for (size_t i = 1; i < SHC_COUNT_OF(variants); i++) {
        shc_comm *comm = rank_open(self, NULL);
        bool odd = self->rank == (int)i % self->ranks;
        rank_note("variant %zu", i);
        expect_error(commit_declaration(comm, &variants[odd ? i : 0]), SHC_ERR_MISMATCH,
                     variants[i].named);
        (void)shc_comm_destroy(comm); /* whether it has failed too is left open */
    }
}

static void an_update_compares_values_and_labels(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_stack(self, comm, toy_config(), 2, 1000);
    int64_t values[1100] = {INT64_MIN, INT64_MAX, -1};
    size_t found;
    expect_untimely(shc_model_compare(net->model, "early", values, 1, &found),
                    "shc_model_begin_update");
    expect_ok(shc_model_begin_update(net->model));
    expect_refused(shc_model_compare(net->model, NULL, NULL, 1, &found), "values");
    found = 1;
    expect_ok(shc_model_compare(net->model, "none", NULL, 0, &found));
    expect_equal(found, 0);
    const size_t places[] = {1099, 1024, 512, 511, 2, 0};
    for (size_t i = 0; i < SHC_COUNT_OF(places); i++) {
        values[places[i]] ^= self->rank == 1;
        expect_ok(shc_model_compare(net->model, NULL, values, places[i], &found));
        expect_equal(found, places[i]);
        expect_ok(shc_model_compare(net->model, "all", values, SHC_COUNT_OF(values), &found));
        expect_equal(found, places[i]);
    }
    expect_error(
        shc_model_compare(net->model, self->rank == 1 ? "skipped" : "stepped", values, 1, &found),
        SHC_ERR_MISMATCH, "skipped", "stepped");
    (void)shc_model_destroy(net->model);
    free(net);
    (void)shc_comm_destroy(comm);
}

static void a_model_needs_a_background_thread_to_span_hosts(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    toy *net = toy_create(self, comm, toy_config());
    toy_add(net, toy_add_group(net, 0), SHC_F32, 1000);
    expect_error(shc_model_commit(net->model), SHC_ERR_UNSUPPORTED, "MPI_THREAD_MULTIPLE");
    (void)shc_model_destroy(net->model);
    free(net);

    shc_comm *host = NULL;
    expect_ok(shc_comm_split(comm, layout_host_of(self->layout, self->rank), 0, NULL, &host));
    net = toy_stack(self, host, toy_config(), 2, 1000);
    toy_read_all(net);
    toy_destroy(net);
    expect_ok(shc_comm_destroy(host));
    expect_ok(shc_comm_destroy(comm));
}

const rank_case misuse_cases[] = {
    {CASE(a_bad_configuration_is_refused), .on = ON_1},
    {CASE(a_bad_declaration_is_refused_and_changes_nothing), .on = ON_2},
    {CASE(an_unknown_group_parameter_or_span_is_refused), .on = ON_2},
    {CASE(a_call_in_the_wrong_state_says_what_to_call_first), .on = ON_2 | ON_2X2},
    {CASE(a_fork_leaves_the_model_to_the_parent), .on = ON_2 | ON_2X2, .is_host_only = true},
    {CASE(ranks_that_declare_differently_fail_at_commit), .on = ON_EACH_TRANSPORT},
    {CASE(an_update_compares_values_and_labels), .on = ON_2 | ON_2X2},
    {CASE(a_model_needs_a_background_thread_to_span_hosts), .on = ON_FUNNELED},
    {0},
};
