/* Hands out gradient views, and takes them back whole: zeroed where the caller wrote nothing, and
 * with the gradients of tied parameters added in. */
#include <string.h>

#include "base/dtype.h"
#include "model/model.h"

/* The address of an element of a parameter, in a block of views of its group. */
static char *element_at(const shc_model *model, const shc_block *block, int parameter,
                        size_t element)
{
    const shc_layout *layout = &model->state.layout;
    const shc_flat *flat = shc_flat_of(layout, parameter);
    return block->memory + flat->gradient[SHC_GRADIENT_VIEW].offset +
           (layout->slots[parameter].start + element) * shc_dtype_bytes(flat->dtype);
}

static size_t tied_view_bytes(const shc_parameter *tied)
{
    return shc_max(tied->elements * shc_dtype_bytes(tied->dtype), 1);
}

void shc_gradients_announce(shc_model *model)
{
    for (int p = 0; p < model->declaration.parameter_count; p++) {
        if (shc_is_tied(&model->declaration, p)) {
            shc_pool_expect(&model->state.pool, tied_view_bytes(&model->declaration.parameters[p]));
        }
    }
}

static shc_status take_views(shc_model_state *state, int group, shc_block **block)
{
    return shc_pool_take(&state->pool,
                         state->layout.groups[group].gradient_bytes[SHC_GRADIENT_VIEW], block);
}

static shc_status open_view(shc_model *model, int parameter, char **view)
{
    shc_model_state *state = &model->state;
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    bool is_tied = shc_is_tied(&model->declaration, parameter);
    shc_block **block =
        is_tied ? &state->parameters[parameter].view : &state->groups[declared->group].view;
    if (*block == NULL) {
        shc_model_enter(model);
        SHC_TRY(shc_model_leave(model, shc_turns_make_room(&state->turns)));
        SHC_TRY(is_tied ? shc_pool_take(&state->pool, tied_view_bytes(declared), block)
                        : take_views(state, declared->group, block));
    }
    *view = is_tied ? (*block)->memory : element_at(model, *block, parameter, 0);
    return SHC_OK;
}

static shc_status add_to_view(shc_model *model, int parameter, shc_kernel_input addend)
{
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    bool *has_view = &model->state.parameters[parameter].has_view;
    char *view;
    SHC_TRY(open_view(model, parameter, &view));
    shc_device_add(&model->state.device, view, declared->dtype, addend, declared->elements,
                   !*has_view);
    *has_view = true;
    return SHC_OK;
}

static shc_status check_trained(const shc_model *model, const char *function, int parameter)
{
    SHC_TRY(shc_model_check(model, function, SHC_MODEL_TRAINING));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    if (!shc_dtype_is_float(declared->dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT, "parameter \"%s\" is %s, and integers have no gradient",
                        declared->name, shc_dtype_name(declared->dtype));
    }
    if (shc_original_of(&model->declaration, parameter)->is_frozen) {
        return shc_fail(SHC_ERR_ARGUMENT, "parameter \"%s\" is frozen, and so has no gradient",
                        declared->name);
    }
    return SHC_OK;
}

shc_status shc_model_gradient(shc_model *model, int parameter, void **gradient)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(gradient);
    *gradient = NULL;
    SHC_TRY(check_trained(model, __func__, parameter));
    SHC_TRY(open_view(model, parameter, (char **)gradient));
    model->state.parameters[parameter].has_view = true;
    return SHC_OK;
}

static shc_status check_shape(const shc_parameter *declared, shc_dtype dtype, int dimensions,
                              const size_t *shape)
{
    if (dimensions < 0 || dimensions > SHC_MAX_DIMENSIONS || (shape == NULL && dimensions > 0)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "the gradient of parameter \"%s\" needs a shape of 0 to %d dimensions",
                        declared->name, SHC_MAX_DIMENSIONS);
    }
    bool is_same_shape = dimensions == declared->dimensions &&
                         (dimensions == 0 ||
                          memcmp(shape, declared->shape, (size_t)dimensions * sizeof *shape) == 0);
    if (!is_same_shape || !shc_dtypes_convert(dtype, declared->dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT, "parameter \"%s\" is %s %s, but its gradient is %s %s",
                        declared->name, shc_dtype_name(declared->dtype),
                        shc_format_shape(declared->dimensions, declared->shape).text,
                        shc_dtype_name(dtype), shc_format_shape(dimensions, shape).text);
    }
    return SHC_OK;
}

shc_status shc_model_add_gradient(shc_model *model, int parameter, const void *gradient,
                                  shc_dtype dtype, int dimensions, const size_t *shape)
{
    SHC_NOTE_CALLER();
    SHC_TRY(check_trained(model, __func__, parameter));
    const shc_parameter *declared = &model->declaration.parameters[parameter];
    SHC_TRY(check_shape(declared, dtype, dimensions, shape));
    if (declared->elements > 0) {
        SHC_REQUIRE(gradient);
        SHC_TRY(shc_model_check_reach(model, gradient, "the gradient"));
    }
    return add_to_view(model, parameter, (shc_kernel_input){gradient, dtype});
}

/* Zeroes the padding, and all gradients but those with views, or else but the carried ones. */
static void zero_the_rest(const shc_model *model, const shc_block *block, int group, bool has_views)
{
    const shc_parameter *parameters = model->declaration.parameters;
    for (int p = model->declaration.groups[group].first_parameter; p >= 0;
         p = parameters[p].next_in_group) {
        if (!parameters[p].is_frozen && !shc_is_tied(&model->declaration, p)) {
            const shc_slot *slot = &model->state.layout.slots[p];
            const shc_parameter_state *state = &model->state.parameters[p];
            bool is_written = has_views ? state->has_view : state->carried != NULL;
            size_t kept = is_written ? parameters[p].elements : 0;
            shc_device_zero(&model->state.device, element_at(model, block, p, kept),
                            (slot->padded_end - slot->start - kept) *
                                shc_dtype_bytes(parameters[p].dtype));
        }
    }
}

static void note_gradient(shc_model *model, int original)
{
    model->state.tally->has_gradient[original] = 1;
    model->state.has_submitted = true;
}

static void drop_carried(shc_model *model, int original)
{
    shc_pool_give(&model->state.parameters[original].carried);
    for (int p = original; p >= 0; p = model->declaration.parameters[p].next_tied) {
        model->state.parameters[p].is_carried = false;
    }
}

/* A group's carried gradients go on without it, if it has not come in time. */
static shc_status pass_on_carried(shc_model *model, int group)
{
    shc_model_state *state = &model->state;
    const shc_parameter *parameters = model->declaration.parameters;
    int first = model->declaration.groups[group].first_parameter;
    shc_block *views = NULL;
    SHC_TRY(take_views(state, group, &views));
    for (int p = first; p >= 0; p = parameters[p].next_in_group) {
        const shc_block *carried = state->parameters[p].carried;
        if (carried != NULL) {
            shc_device_add(&state->device, element_at(model, views, p, 0), parameters[p].dtype,
                           (shc_kernel_input){carried->memory, parameters[p].dtype},
                           parameters[p].elements, true);
        }
    }
    zero_the_rest(model, views, group, false);
    shc_status status = shc_passes_add(model, group, &views, false);
    shc_pool_give(&views);
    for (int p = first; p >= 0 && status == SHC_OK; p = parameters[p].next_in_group) {
        if (state->parameters[p].carried != NULL) {
            drop_carried(model, p);
        }
    }
    return status;
}

/* A tie that comes again belongs to another pass, and passes add up in a wider dtype than views. */
static shc_status carry(shc_model *model, int tied)
{
    const shc_parameter *declared = &model->declaration.parameters[tied];
    shc_parameter_state *state = &model->state.parameters[tied];
    shc_block **carried = &model->state.parameters[declared->original].carried;
    if (state->view == NULL) {
        return SHC_OK;
    }
    int home = shc_original_of(&model->declaration, tied)->group;
    SHC_TRY(state->is_carried ? pass_on_carried(model, home) : SHC_OK);
    if (*carried == NULL) {
        *carried = state->view;
    } else {
        shc_device_add(&model->state.device, (*carried)->memory, declared->dtype,
                       (shc_kernel_input){state->view->memory, declared->dtype}, declared->elements,
                       false);
        shc_pool_give(&state->view);
    }
    *state = (shc_parameter_state){.is_carried = true};
    note_gradient(model, declared->original);
    return SHC_OK;
}

static shc_status add_carried(shc_model *model, int original)
{
    const shc_block *carried = model->state.parameters[original].carried;
    if (carried != NULL) {
        shc_dtype dtype = model->declaration.parameters[original].dtype;
        SHC_TRY(add_to_view(model, original, (shc_kernel_input){carried->memory, dtype}));
        drop_carried(model, original);
    }
    return SHC_OK;
}

/* Each step leaves a whole state, so that a call that ran out of memory can be made again. */
static shc_status submit(shc_model *model, int group)
{
    const shc_declaration *declaration = &model->declaration;
    shc_model_state *state = &model->state;
    int first = declaration->groups[group].first_parameter;
    for (int p = first; p >= 0; p = declaration->parameters[p].next_in_group) {
        SHC_TRY(shc_is_tied(declaration, p) ? carry(model, p) : SHC_OK);
    }
    if (state->layout.groups[group].bucket < 0) {
        return SHC_OK;
    }
    for (int p = first; p >= 0; p = declaration->parameters[p].next_in_group) {
        SHC_TRY(add_carried(model, p));
    }
    if (state->groups[group].view != NULL) {
        zero_the_rest(model, state->groups[group].view, group, true);
    }
    SHC_TRY(shc_passes_add(model, group, &state->groups[group].view, true));
    for (int p = first; p >= 0; p = declaration->parameters[p].next_in_group) {
        if (state->parameters[p].has_view) {
            state->parameters[p].has_view = false;
            note_gradient(model, p);
        }
    }
    return SHC_OK;
}

shc_status shc_model_submit_gradients(shc_model *model, int group)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    SHC_TRY(shc_declaration_check_group(&model->declaration, group));
    return submit(model, group);
}

shc_status shc_gradients_check_submitted(const shc_model *model, const char *function)
{
    for (int p = 0; p < model->declaration.parameter_count; p++) {
        if (model->state.parameters[p].has_view) {
            int group = model->declaration.parameters[p].group;
            return shc_fail(SHC_ERR_STATE,
                            "%s: group \"%s\" has gradients that would be lost: call "
                            "shc_model_submit_gradients() first",
                            function, model->declaration.groups[group].name);
        }
    }
    return SHC_OK;
}

shc_status shc_gradients_finish(shc_model *model)
{
    for (int p = model->declaration.parameter_count - 1; p >= 0; p--) {
        if (model->state.parameters[p].carried != NULL) {
            SHC_TRY(pass_on_carried(model, model->declaration.parameters[p].group));
        }
    }
    SHC_TRY(shc_passes_flush(model));
    shc_model_enter(model);
    return shc_model_leave(model, shc_turns_finish(&model->state.turns));
}

void shc_gradients_forget(shc_model *model)
{
    shc_model_state *state = &model->state;
    memset(state->tally->has_gradient, 0,
           (size_t)model->declaration.parameter_count + (size_t)state->layout.span_count);
    state->has_submitted = false;
    shc_model_enter(model);
    shc_reducer_reset(&state->reducer);
    (void)shc_model_leave(model, SHC_OK);
}

shc_status shc_model_end_pass(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    shc_model_enter(model);
    shc_turns_end_pass(&model->state.turns);
    return shc_model_leave(model, shc_fault_status(model->state.comm));
}

shc_status shc_model_finish_gradients(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    SHC_TRY(shc_gradients_check_submitted(model, __func__));
    return shc_gradients_finish(model);
}
