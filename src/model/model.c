/* Creates a model, takes its declaration, and guards its calls. */
#include "model/model.h"

#include <stdlib.h>

#include "model/choices.h"

static const char *phase_problem(shc_model_phase phase, unsigned wanted)
{
    if (phase == SHC_MODEL_DECLARING) {
        return "the model is not committed: call shc_model_commit() first";
    }
    if (phase == SHC_MODEL_CLOSED) {
        return "the model is closed";
    }
    if (wanted == SHC_MODEL_DECLARING) {
        return "the model is committed already";
    }
    return phase == SHC_MODEL_UPDATING
               ? "the model is in an update: call shc_model_end_update() first"
               : "the model is not in an update: call shc_model_begin_update() first";
}

/* A capture only refuses the call. Of an error of the driver, the other ranks must hear. */
static shc_status check_stream(const shc_model_state *state)
{
    shc_status status =
        shc_gpu_check_stream(shc_gpu_context(state->gpu), shc_stream_handle(state->device.stream));
    return status == SHC_ERR_SYSTEM ? shc_model_drop_out(state, status) : status;
}

shc_status shc_model_check(const shc_model *model, const char *function, unsigned phases)
{
    if (model == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: model is NULL", function);
    }
    if (model->phase != SHC_MODEL_DECLARING) {
        SHC_TRY(shc_comm_check_caller(model->state.comm));
    }
    if (model->phase == phases && model->state.gpu != NULL) { /* so it may queue work, or wait */
        return check_stream(&model->state);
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
    if (status != SHC_OK && shc_team_has_failed(&model->state.team)) {
        model->phase = SHC_MODEL_FAILED;
    }
    shc_engine_leave(model->state.comm->engine);
    return status;
}

shc_status shc_model_note(shc_model *model, shc_status status)
{
    if (status == SHC_OK) {
        return SHC_OK;
    }
    shc_model_enter(model);
    return shc_model_leave(model, status);
}

shc_status shc_model_drop_out(const shc_model_state *state, shc_status status)
{
    shc_engine_enter(state->comm->engine);
    status = shc_fault_drop_out(state->comm, status);
    shc_engine_leave(state->comm->engine);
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
    SHC_TRY(shc_choices_read(config, comm->ranks, &fresh.declaration.config));
    fresh.loss_scale.value = fresh.declaration.config.loss_scale;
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

shc_status shc_model_add_tied_parameter(shc_model *model, int group, const char *name, int original,
                                        int *parameter)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_DECLARING));
    SHC_TRY(shc_declare_tie(&model->declaration, group, name, original));
    if (parameter != NULL) {
        *parameter = model->declaration.parameter_count - 1;
    }
    return SHC_OK;
}

shc_status shc_model_freeze(shc_model *model, int parameter)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_DECLARING));
    return shc_declare_frozen(&model->declaration, parameter);
}
