/* Hands out gradient views, and passes finished groups on to their buckets' turns. */
#include "base/dtype.h"
#include "model/model.h"

static shc_status open_block(shc_model_state *state, int group)
{
    SHC_TRY(shc_turns_make_room(&state->turns));
    return shc_pool_take(&state->pool, state->layout.groups[group].gradient_bytes,
                         &state->groups[group].gradient);
}

/* The address of an element of the parameter's flat, in its group's gradient block. */
static char *element_at(const shc_model_state *state, int parameter, size_t element)
{
    const shc_flat *flat = &state->layout.flats[state->layout.slots[parameter].flat];
    return state->groups[flat->group].gradient->memory + flat->gradient_offset +
           element * shc_dtype_bytes(flat->dtype);
}

shc_status shc_model_gradient(shc_model *model, int parameter, void **gradient)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(gradient);
    *gradient = NULL;
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    shc_model_state *state = &model->state;
    if (!shc_dtype_is_float(declared->dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT, "parameter \"%s\" is %s, and integers have no gradient",
                        declared->name, shc_dtype_name(declared->dtype));
    }
    if (state->groups[declared->group].gradient == NULL) {
        shc_model_enter(model);
        SHC_TRY(shc_model_leave(model, open_block(state, declared->group)));
    }
    state->has_gradient[parameter] = true;
    *gradient = element_at(state, parameter, state->layout.slots[parameter].start);
    return SHC_OK;
}

/* Zeroes all that the caller did not write: the padding, and gradients that it did not ask for. */
static void zero_the_rest(shc_model *model, int group)
{
    shc_model_state *state = &model->state;
    const shc_parameter *parameters = model->declaration.parameters;
    for (int p = model->declaration.groups[group].first_parameter; p >= 0;
         p = parameters[p].next_in_group) {
        const shc_slot *slot = &state->layout.slots[p];
        size_t start = slot->start + (state->has_gradient[p] ? parameters[p].elements : 0);
        if (shc_dtype_is_float(parameters[p].dtype)) {
            state->device.zero(element_at(state, p, start),
                               (slot->padded_end - start) * shc_dtype_bytes(parameters[p].dtype));
        }
        state->has_gradient[p] = false;
    }
}

shc_status shc_model_submit_gradients(shc_model *model, int group)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    SHC_TRY(shc_declaration_check_group(&model->declaration, group));
    shc_model_state *state = &model->state;
    if (state->layout.groups[group].bucket < 0) {
        return SHC_OK;
    }
    if (state->groups[group].gradient != NULL) {
        zero_the_rest(model, group);
    }
    shc_model_enter(model);
    return shc_model_leave(model,
                           shc_turns_submit(&state->turns, group, &state->groups[group].gradient));
}

shc_status shc_model_check_submitted(const shc_model *model, const char *function)
{
    for (int group = 0; group < model->declaration.group_count; group++) {
        if (model->state.groups[group].gradient != NULL) {
            return shc_fail(SHC_ERR_STATE,
                            "%s: group \"%s\" has gradients that would be lost: call "
                            "shc_model_submit_gradients() first",
                            function, model->declaration.groups[group].name);
        }
    }
    return SHC_OK;
}

shc_status shc_model_finish_gradients(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    SHC_TRY(shc_model_check_submitted(model, __func__));
    shc_model_enter(model);
    return shc_model_leave(model, shc_turns_finish(&model->state.turns));
}
