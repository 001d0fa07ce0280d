/* Takes a group's gradients from their views to their bucket's turn: through the sum of this rank's
 * passes at stages 0 and 1, and through the dtype in which they are sent. */
#include "model/model.h"

/* Puts a group's gradients into their next form, or adds them to what that holds. */
static void transfer(const shc_model *model, int group, const shc_block *from,
                     shc_gradient_form from_form, shc_block *to, shc_gradient_form to_form,
                     bool adds)
{
    const shc_layout *layout = &model->state.layout;
    shc_flats flats = shc_group_flats(layout, group);
    for (const shc_flat *flat = flats.begin; flat < flats.end; flat++) {
        if (flat->span < 0) {
            continue;
        }
        shc_kernel_input input = {from->memory + flat->gradient[from_form].offset,
                                  flat->gradient[from_form].dtype};
        char *output = to->memory + flat->gradient[to_form].offset;
        shc_dtype dtype = flat->gradient[to_form].dtype;
        size_t elements = flat->shard_elements * layout->shard_ranks;
        if (to_form == SHC_GRADIENT_SENT && shc_flat_is_converted(layout, flat)) {
            shc_device_convert(&model->state.device, output, dtype, input, elements,
                               flat->gradient[SHC_GRADIENT_SENT].factor);
        } else {
            shc_device_add(&model->state.device, output, dtype, input, elements, !adds);
        }
    }
}

static shc_status take_block(shc_model_state *state, int group, shc_gradient_form form,
                             shc_block **block)
{
    return shc_pool_take(&state->pool, state->layout.groups[group].gradient_bytes[form], block);
}

/* Takes over *unsent, which may be NULL. */
static shc_status hand_over(shc_model *model, int group, shc_block **unsent)
{
    shc_model_state *state = &model->state;
    shc_block *converted = NULL;
    if (*unsent != NULL && state->layout.groups[group].is_converted) {
        SHC_TRY(take_block(state, group, SHC_GRADIENT_SENT, &converted));
        transfer(model, group, *unsent, state->layout.unsent, converted, SHC_GRADIENT_SENT, false);
        shc_pool_give(unsent);
    }
    shc_model_enter(model);
    return shc_model_leave(model, shc_turns_submit(&state->turns, group, &state->device,
                                                   converted != NULL ? &converted : unsent));
}

static shc_status send_sum(shc_model *model, int group)
{
    SHC_TRY(hand_over(model, group, &model->state.groups[group].sum));
    model->state.groups[group].passes = 0;
    return SHC_OK;
}

/* If the sum is to be sent next, it leaves a block free for that, which then cannot fail. */
static shc_status add_to_sum(shc_model *model, int group, shc_block **view, bool is_last)
{
    shc_model_state *state = &model->state;
    shc_block **sum = &state->groups[group].sum;
    bool has_sum = *sum != NULL;
    shc_block *spare = NULL;
    if (is_last && state->layout.groups[group].is_converted) {
        SHC_TRY(take_block(state, group, SHC_GRADIENT_SENT, &spare));
    }
    shc_status status = has_sum ? SHC_OK : take_block(state, group, SHC_GRADIENT_SUM, sum);
    shc_pool_give(&spare);
    if (status == SHC_OK) {
        transfer(model, group, *view, SHC_GRADIENT_VIEW, *sum, SHC_GRADIENT_SUM, has_sum);
        shc_pool_give(view);
    }
    return status;
}

shc_status shc_passes_add(shc_model *model, int group, shc_block **view, bool ends_pass)
{
    if (model->state.layout.unsent == SHC_GRADIENT_VIEW) {
        return hand_over(model, group, view);
    }
    int *passes = &model->state.groups[group].passes;
    bool is_last = ends_pass && *passes + 1 == model->declaration.config.accumulation_steps;
    SHC_TRY(*view != NULL ? add_to_sum(model, group, view, is_last) : SHC_OK);
    if (is_last) {
        return send_sum(model, group);
    }
    *passes += ends_pass;
    return SHC_OK;
}

shc_status shc_passes_flush(shc_model *model)
{
    for (int group = model->declaration.group_count - 1; group >= 0; group--) {
        shc_group_state *own = &model->state.groups[group];
        SHC_TRY(own->sum != NULL ? send_sum(model, group) : SHC_OK);
        own->passes = 0;
    }
    return SHC_OK;
}
