/* Makes parameters resident, by reading their owners' shards. */
#include "base/dtype.h"
#include "model/model.h"

static shc_status check_group(const shc_model *model, const char *function, int group)
{
    SHC_TRY(shc_model_check(model, function, SHC_MODEL_TRAINING));
    return shc_declaration_check_group(&model->declaration, group);
}

/* Does nothing if the group is on its way, is here, or persists. The lock is held. */
static shc_status start_gather(shc_model_state *state, int number)
{
    const shc_group_layout *layout = &state->layout.groups[number];
    shc_group_state *group = &state->groups[number];
    SHC_TRY(shc_fault_status(state->comm));
    if (group->gathered != NULL || layout->gathered_bytes == 0) {
        return SHC_OK;
    }
    SHC_TRY(shc_pool_take(&state->pool, layout->gathered_bytes, &group->gathered));
    shc_piece *piece = group->pieces;
    for (int i = 0; i < layout->flat_count; i++) {
        const shc_flat *flat = &state->layout.flats[layout->first_flat + i];
        if (!flat->persists) {
            piece++->destination = group->gathered->memory + flat->gathered_offset;
        }
    }
    shc_window_read(state->window, &group->read);
    return SHC_OK;
}

shc_status shc_model_prefetch(shc_model *model, int group)
{
    SHC_TRY(check_group(model, __func__, group));
    shc_model_enter(model);
    return shc_model_leave(model, start_gather(&model->state, group));
}

static shc_status acquire(shc_model_state *state, int group)
{
    SHC_TRY(start_gather(state, group));
    SHC_TRY(shc_window_wait(state->window, &state->groups[group].read));
    state->groups[group].holds++;
    return SHC_OK;
}

shc_status shc_model_acquire(shc_model *model, int group)
{
    SHC_NOTE_CALLER();
    SHC_TRY(check_group(model, __func__, group));
    shc_model_enter(model);
    return shc_model_leave(model, acquire(&model->state, group));
}

shc_status shc_model_release(shc_model *model, int group)
{
    SHC_TRY(check_group(model, __func__, group));
    shc_group_state *state = &model->state.groups[group];
    if (state->holds == 0) {
        return shc_fail(SHC_ERR_STATE, "%s: group \"%s\" is not acquired", __func__,
                        model->declaration.groups[group].name);
    }
    if (--state->holds == 0) {
        shc_pool_give(&state->gathered);
    }
    return SHC_OK;
}

shc_residence shc_model_residence(const shc_model *model, int parameter)
{
    const shc_layout *layout = &model->state.layout;
    const shc_flat *flat = &layout->flats[layout->slots[parameter].flat];
    const shc_group_state *group = &model->state.groups[flat->group];
    if (flat->persists) {
        return SHC_PERSISTENT;
    }
    return group->holds > 0 ? SHC_RESIDENT : group->gathered != NULL ? SHC_GATHERING : SHC_SHARDED;
}

shc_status shc_model_data(shc_model *model, int parameter, const void **data)
{
    SHC_REQUIRE(data);
    *data = NULL;
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_COMMITTED));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    const shc_model_state *state = &model->state;
    const shc_slot *slot = &state->layout.slots[parameter];
    const shc_flat *flat = &state->layout.flats[slot->flat];
    const shc_group_state *group = &state->groups[flat->group];
    if (!flat->persists && group->holds == 0) {
        return shc_fail(SHC_ERR_STATE,
                        "parameter \"%s\" is not resident: acquire group \"%s\" first",
                        model->declaration.parameters[parameter].name,
                        model->declaration.groups[flat->group].name);
    }
    const char *block = flat->persists ? state->persistent : group->gathered->memory;
    *data = block + flat->gathered_offset + slot->start * shc_dtype_bytes(flat->dtype);
    return SHC_OK;
}
