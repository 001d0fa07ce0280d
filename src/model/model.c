/* Creates a model, takes its declaration, and answers questions about it. */
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/sized.h"

static const char *phase_problem(shc_model_phase phase, unsigned wanted)
{
    if (phase == SHC_MODEL_DECLARING) {
        return "the model is not committed: call shc_model_commit() first";
    }
    if (wanted == SHC_MODEL_DECLARING) {
        return "the model is committed already";
    }
    return phase == SHC_MODEL_UPDATING
               ? "the model is in an update: call shc_model_end_update() first"
               : "the model is not in an update: call shc_model_begin_update() first";
}

shc_status shc_model_check(const shc_model *model, const char *function, unsigned phases)
{
    if (model == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: model is NULL", function);
    }
    if (model->phase != SHC_MODEL_DECLARING) {
        SHC_TRY(shc_comm_check_caller(model->state.comm));
    }
    if ((model->phase & phases) != 0) {
        return SHC_OK;
    }
    if (model->phase == SHC_MODEL_FAILED) {
        return shc_fault_status(model->state.comm); /* which no longer changes */
    }
    return shc_fail(SHC_ERR_STATE, "%s: %s", function, phase_problem(model->phase, phases));
}

void shc_model_enter(shc_model *model)
{
    shc_engine_enter(model->state.comm->engine);
}

shc_status shc_model_leave(shc_model *model, shc_status status)
{
    if (status != SHC_OK && model->state.comm->fault.status != SHC_OK) {
        model->phase = SHC_MODEL_FAILED;
    }
    shc_engine_leave(model->state.comm->engine);
    return status;
}

/* Another thread may be changing the phase, but not the communicator. */
shc_status shc_model_abort(shc_model *model, const char *reason)
{
    SHC_REQUIRE(model);
    shc_comm *comm = atomic_load_explicit(&model->committed_comm, memory_order_acquire);
    return comm != NULL
               ? shc_comm_abort(comm, reason)
               : shc_fail(SHC_ERR_STATE, "%s: %s", __func__, phase_problem(SHC_MODEL_DECLARING, 0));
}

shc_status shc_model_create(shc_comm *comm, const shc_model_config *config, shc_model **model)
{
    SHC_REQUIRE(model);
    *model = NULL;
    SHC_REQUIRE(comm);
    SHC_TRY(shc_comm_check_caller(comm));
    shc_model fresh = {.parent = comm, .phase = SHC_MODEL_DECLARING};
    SHC_TRY(shc_declare_config(&fresh.declaration, config));
    *model = malloc(sizeof fresh);
    if (*model == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a model");
    }
    **model = fresh;
    return SHC_OK;
}

shc_status shc_model_add_group(shc_model *model, const char *name, unsigned flags, int *group)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_DECLARING));
    SHC_TRY(shc_declare_group(&model->declaration, name, flags));
    if (group != NULL) {
        *group = model->declaration.group_count - 1;
    }
    return SHC_OK;
}

shc_status shc_model_add_parameter(shc_model *model, int group, const char *name, shc_dtype dtype,
                                   int dimensions, const size_t *shape, int *parameter)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_DECLARING));
    SHC_TRY(shc_declare_parameter(&model->declaration, group, name, dtype, dimensions, shape));
    if (parameter != NULL) {
        *parameter = model->declaration.parameter_count - 1;
    }
    return SHC_OK;
}

/* Questions are answered in every phase. */
static shc_status check_any_phase(const shc_model *model, const char *function)
{
    return shc_model_check(model, function, ~0U);
}

shc_status shc_model_describe(shc_model *model, shc_model_info *info)
{
    SHC_TRY(check_any_phase(model, __func__));
    SHC_REQUIRE(info);
    const shc_model_state *state = &model->state;
    const shc_layout *layout = &state->layout;
    shc_model_info answer = {
        .groups = model->declaration.group_count,
        .parameters = model->declaration.parameter_count,
        .persistent_parameters = layout->persistent_parameters,
        .buckets = layout->bucket_count,
        .spans = layout->flat_count,
        .elements = model->declaration.elements,
        .persistent_elements = layout->persistent_elements,
        .shard_bytes = layout->shard_bytes + layout->gradient_shard_bytes,
    };
    if (model->phase != SHC_MODEL_DECLARING) {
        shc_model_enter(model);
        answer.buffer_bytes = layout->persistent_bytes + state->pool.bytes;
        answer.version = shc_window_version(state->window);
        answer.bucket_turns = state->turns.reduced;
        answer.fetched_bytes = shc_window_fetched_bytes(state->window);
        shc_model_leave(model, SHC_OK);
    }
    return shc_sized_write(info, &answer, sizeof answer, "info");
}

shc_status shc_model_describe_parameter(shc_model *model, int parameter, shc_parameter_info *info)
{
    SHC_TRY(check_any_phase(model, __func__));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    SHC_REQUIRE(info);
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    shc_parameter_info answer = {
        .name = declared->name,
        .group = declared->group,
        .dtype = declared->dtype,
        .dimensions = declared->dimensions,
        .residence = model->phase == SHC_MODEL_DECLARING ? SHC_SHARDED
                                                         : shc_model_residence(model, parameter),
        .elements = declared->elements,
    };
    memcpy(answer.shape, declared->shape, sizeof answer.shape);
    return shc_sized_write(info, &answer, sizeof answer, "info");
}

shc_status shc_model_find_parameter(shc_model *model, const char *name, int *parameter)
{
    SHC_TRY(check_any_phase(model, __func__));
    SHC_REQUIRE(name);
    SHC_REQUIRE(parameter);
    *parameter = shc_names_find(&model->declaration.parameter_names, name);
    return *parameter >= 0 ? SHC_OK
                           : shc_fail(SHC_ERR_ARGUMENT,
                                      "the model has no parameter with the name \"%s\"", name);
}
