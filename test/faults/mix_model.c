/* The model of a mix. Each group has a small parameter that persists and a larger one that does
 * not, and both their values and their gradients depend on the version. */
#include <inttypes.h>
#include <stdio.h>

#include "faults/mix.h"
#include "support/numbers.h"

enum {
    GROUPS = 3,
    PARAMETERS = 2 * GROUPS,
    NO_RANK = -1
};

static const size_t elements[PARAMETERS] = {7, 3000, 100, 40001, 1, 9000};

static uint64_t number_of(const mix *m, int parameter)
{
    return m->model_version * PARAMETERS + (uint64_t)parameter;
}

static shc_status check(mix *m, const char *what, int parameter, size_t index, float found, int due)
{
    return found == (float)due ? SHC_OK
                               : mix_complain(m,
                                              "wrong data: element %zu of %s %d is %g in place of "
                                              "%d, in step %" PRIu64,
                                              index, what, parameter, found, due, m->steps);
}

static shc_status visit(mix *m, int parameter)
{
    const void *data;
    void *gradient;
    MIX_CALL(m, shc_model_data(m->model, parameter, &data));
    MIX_CALL(m, shc_model_gradient(m->model, parameter, &gradient));
    for (size_t i = 0; i < elements[parameter]; i++) {
        SHC_TRY(check(m, "parameter", parameter, i, ((const float *)data)[i],
                      mix_value(number_of(m, parameter), NO_RANK, i)));
        ((float *)gradient)[i] = (float)mix_value(number_of(m, parameter), m->rank, i);
    }
    return SHC_OK;
}

static shc_status renew(mix *m, int parameter, int contributors)
{
    shc_span span = SHC_SPAN_INIT;
    MIX_CALL(m, shc_model_parameter_span(m->model, parameter, &span));
    uint64_t number = number_of(m, parameter);
    for (size_t i = 0; i < span.elements; i++) {
        int sum = 0;
        for (int rank = 0; rank < contributors; rank++) {
            sum += mix_value(number, rank, span.first + i);
        }
        SHC_TRY(check(m, "gradient", parameter, i, ((const float *)span.gradient)[i], sum));
        ((float *)span.data)[i] = (float)mix_value(number + PARAMETERS, NO_RANK, span.first + i);
    }
    return SHC_OK;
}

static shc_status update(mix *m, int contributors)
{
    MIX_CALL(m, shc_model_begin_update(m->model));
    for (int parameter = 0; parameter < PARAMETERS; parameter++) {
        SHC_TRY(renew(m, parameter, contributors));
    }
    MIX_CALL(m, shc_model_end_update(m->model));
    m->model_version++;
    return SHC_OK;
}

static void set_committed(mix *m, shc_model *model)
{
    pthread_mutex_lock(&m->lock);
    m->committed = model;
    pthread_mutex_unlock(&m->lock);
}

static shc_model_config draw_config(const mix *m)
{
    uint64_t random = number_hash(m->seed, m->steps, 0);
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.bucket_bytes = 50000;
    config.parameter_persistence_elements = 100;
    config.gradient_op = SHC_SUM;
    config.stage = number_draw(&random, 2) == 0 ? 3 : (int)number_draw(&random, 4);
    config.shard_ranks = number_draw(&random, 3) == 0 && m->ranks % 2 == 0 ? m->ranks / 2 : 0;
    config.accumulation_steps = 1 + (int)number_draw(&random, 2);
    config.host_copy_bytes = number_draw(&random, 2) * 200000;        /* for all groups but one */
    config.max_gradient_norm = (double)number_draw(&random, 2) * 1e9; /* measured, never reached */
    return config;
}

shc_status mix_model_start(mix *m)
{
    shc_model_config config = draw_config(m);
    MIX_CALL(m, shc_model_create(m->teams[0].comm, &config, &m->model));
    for (int parameter = 0; parameter < PARAMETERS; parameter++) {
        char name[16];
        snprintf(name, sizeof name, "p%d", parameter);
        if (parameter % 2 == 0) {
            MIX_CALL(m, shc_model_add_group(m->model, name, 0, NULL));
        }
        MIX_CALL(m, shc_model_add_parameter(m->model, parameter / 2, name, SHC_F32, 1,
                                            &elements[parameter], NULL));
    }
    MIX_CALL(m, shc_model_commit(m->model));
    set_committed(m, m->model);
    m->communicators++;
    return update(m, 0);
}

shc_status mix_model_train(mix *m)
{
    for (int group = GROUPS - 1; group >= 0; group--) {
        if (group > 0) {
            MIX_CALL(m, shc_model_prefetch(m->model, group - 1));
        }
        MIX_CALL(m, shc_model_acquire(m->model, group));
        SHC_TRY(visit(m, 2 * group));
        SHC_TRY(visit(m, 2 * group + 1));
        MIX_CALL(m, shc_model_submit_gradients(m->model, group));
        MIX_CALL(m, shc_model_release(m->model, group));
    }
    return update(m, m->ranks);
}

shc_status mix_model_end(mix *m)
{
    mix_note(m, "shc_model_destroy");
    set_committed(m, NULL);
    shc_status status = shc_model_destroy(m->model);
    m->model = NULL;
    mix_keep_failure(m, status);
    return status;
}
