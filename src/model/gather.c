/* Makes parameters resident, by reading their owners' shards. Static functions that do anything
 * hold the engine's lock. */
#include "base/clock.h"
#include "base/dtype.h"
#include "model/model.h"

shc_piece shc_piece_of(const shc_layout *layout, const shc_flat *flat)
{
    size_t bytes = flat->shard_elements * shc_dtype_bytes(flat->dtype);
    return (shc_piece){flat->shard_offset, bytes, shc_one_run(NULL, bytes * layout->shard_ranks)};
}

shc_status shc_gathers_wait(shc_model_state *state, const shc_read *read)
{
    bool waits = read != NULL ? read->is_pending : shc_window_is_reading(state->window);
    uint64_t start_ns = waits ? shc_now_ns() : 0;
    shc_status status = shc_window_wait(state->window, read);
    state->counters.gather_wait_ns += waits ? shc_now_ns() - start_ns : 0;
    return status == SHC_OK ? shc_fault_status(state->comm) : status;
}

/* ---- What the residents decide ---- */

/* The program's stream may still read a block that was released, or be zeroing a new one. */
static shc_status take_block(shc_model_state *state, shc_group_state *group, size_t bytes)
{
    SHC_TRY(shc_pool_take(&state->pool, bytes, &group->block));
    shc_status status = shc_model_mark(state, &group->read.after);
    if (status != SHC_OK) {
        shc_pool_give(&group->block);
    }
    return status;
}

static shc_status start_gather(void *context, int number)
{
    shc_model_state *state = context;
    shc_group_state *group = &state->groups[number];
    size_t bytes = state->layout.groups[number].gathered_bytes;
    SHC_TRY(shc_fault_status(state->team.shards));
    shc_host_copy copy;
    if (!shc_host_copy_take(&state->host_copies, number, shc_window_version(state->window), bytes,
                            &copy)) {
        SHC_TRY(take_block(state, group, bytes));
        copy = (shc_host_copy){.data = group->block->memory, .destination = group->block->memory};
    }
    shc_piece *piece = group->pieces;
    shc_flats flats = shc_group_flats(&state->layout, number);
    for (const shc_flat *flat = flats.begin; flat < flats.end; flat++) {
        if (!flat->persists) {
            piece++->wanted.destination = copy.destination + flat->gathered_offset;
        }
    }
    group->gathered = copy.data;
    group->read.shared = copy.read;
    state->counters.shared_gathers += copy.read != NULL && !copy.is_new;
    shc_window_read(state->window, &group->read);
    return SHC_OK;
}

/* A read cannot be taken back. If it fails, it moves nothing any more, and the next call says so.
 */
static void drop_gather(void *context, int number)
{
    shc_model_state *state = context;
    shc_group_state *group = &state->groups[number];
    if (group->read.is_pending) {
        (void)shc_gathers_wait(state, &group->read);
    }
    if (group->block == NULL) {
        shc_host_copy_give(&state->host_copies, number);
    }
    shc_pool_give(&group->block);
    group->gathered = NULL;
}

static void plan_refresh(shc_model_state *state, bool is_frozen, shc_piece **next)
{
    const shc_layout *layout = &state->layout;
    shc_read *read = &state->refreshes[is_frozen];
    *read = (shc_read){.pieces = *next, .name = "the persistent parameters"};
    for (const shc_flat *flat = layout->flats; flat < layout->flats + layout->flat_count; flat++) {
        if (state->persistent != NULL && flat->persists && (flat->span < 0) == is_frozen) {
            **next = shc_piece_of(layout, flat);
            (*next)++->wanted.destination = state->persistent + flat->gathered_offset;
            read->piece_count++;
        }
    }
}

shc_status shc_gathers_start(shc_model *model)
{
    static const shc_residents_ops ops = {.gather = start_gather, .drop = drop_gather};
    shc_model_state *state = &model->state;
    shc_piece *next = state->pieces;
    plan_refresh(state, false, &next);
    plan_refresh(state, true, &next);
    for (int number = 0; number < model->declaration.group_count; number++) {
        shc_group_state *group = &state->groups[number];
        group->pieces = next;
        group->read = (shc_read){.pieces = next, .name = model->declaration.groups[number].name};
        shc_flats flats = shc_group_flats(&state->layout, number);
        for (const shc_flat *flat = flats.begin; flat < flats.end; flat++) {
            if (!flat->persists) {
                *next++ = shc_piece_of(&state->layout, flat);
                group->read.piece_count++;
            }
        }
    }
    state->residents = (shc_residents){.declaration = &model->declaration,
                                       .layout = &state->layout,
                                       .ops = &ops,
                                       .context = state,
                                       .counters = &state->counters};
    return shc_residents_start(&state->residents);
}

/* ---- What the caller asks for ---- */

/* One group, or those of some parameters. */
typedef struct wish {
    const int *numbers;
    size_t count;
    bool is_group;
} wish;

/* The group that the caller acquires by one item of a wish, or -1. */
static int group_of(const shc_model *model, const wish *w, size_t index)
{
    if (w->is_group) {
        return w->numbers[index];
    }
    const shc_parameter *original = shc_original_of(&model->declaration, w->numbers[index]);
    return original->persists ? -1 : original->group;
}

/* Walks the groups that a wish needs: each that it acquires, and the homes of that one's ties. */
typedef struct need {
    int group; /* -1 after the last */
    size_t next_index;
    int next_parameter; /* that may be tied, or -1 */
} need;

static need next_need(const shc_model *model, const wish *w, need at)
{
    const shc_declaration *declaration = &model->declaration;
    while (at.next_parameter >= 0) {
        int parameter = at.next_parameter;
        const shc_parameter *original = shc_original_of(declaration, parameter);
        at.next_parameter = declaration->parameters[parameter].next_in_group;
        if (shc_is_tied(declaration, parameter) && !original->persists) {
            at.group = original->group;
            return at;
        }
    }
    for (at.group = -1; at.group < 0 && at.next_index < w->count; at.next_index++) {
        at.group = group_of(model, w, at.next_index);
    }
    if (at.group >= 0 && declaration->groups[at.group].has_ties) {
        at.next_parameter = declaration->groups[at.group].first_parameter;
    }
    return at;
}

static need first_need(const shc_model *model, const wish *w)
{
    return next_need(model, w, (need){.next_parameter = -1});
}

static void let_go(shc_model *model, const wish *w, size_t most_needs)
{
    need at = first_need(model, w);
    for (; at.group >= 0 && most_needs > 0; at = next_need(model, w, at), most_needs--) {
        shc_residents_let_go(&model->state.residents, at.group);
    }
}

static void count_acquisitions(shc_model *model, const wish *w, size_t items)
{
    for (size_t index = 0; index < items; index++) {
        int group = group_of(model, w, index);
        if (group >= 0) {
            model->state.groups[group].acquisitions++;
        }
    }
}

static shc_status hold(shc_model_state *state, int group)
{
    if (state->groups[group].last_call == state->acquiring_calls) {
        shc_residents_hold_again(&state->residents, group);
        return SHC_OK;
    }
    state->groups[group].last_call = state->acquiring_calls;
    return shc_residents_hold(&state->residents, group);
}

static shc_status acquire(shc_model *model, const wish *w)
{
    shc_model_state *state = &model->state;
    shc_status status = shc_fault_status(state->comm);
    size_t held = 0;
    state->acquiring_calls++;
    for (need at = first_need(model, w); at.group >= 0 && status == SHC_OK;
         at = next_need(model, w, at)) {
        status = hold(state, at.group);
        held += status == SHC_OK;
    }
    if (status == SHC_OK) {
        shc_residents_look_ahead(&state->residents);
    }
    for (need at = first_need(model, w); at.group >= 0 && status == SHC_OK;
         at = next_need(model, w, at)) {
        status = shc_gathers_wait(state, &state->groups[at.group].read);
    }
    if (status == SHC_OK) {
        count_acquisitions(model, w, w->count);
    } else {
        let_go(model, w, held);
    }
    return status;
}

static shc_status release(shc_model *model, const wish *w, const char *function)
{
    for (size_t index = 0; index < w->count; index++) {
        int group = group_of(model, w, index);
        if (group >= 0 && model->state.groups[group].acquisitions == 0) {
            count_acquisitions(model, w, index);
            return shc_fail(SHC_ERR_STATE, "%s: group \"%s\" is not acquired", function,
                            model->declaration.groups[group].name);
        }
        if (group >= 0) {
            model->state.groups[group].acquisitions--;
        }
    }
    let_go(model, w, SIZE_MAX);
    shc_residents_look_ahead(&model->state.residents);
    return SHC_OK;
}

static shc_status request(shc_model *model, const wish *w)
{
    SHC_TRY(shc_fault_status(model->state.comm));
    for (need at = first_need(model, w); at.group >= 0; at = next_need(model, w, at)) {
        SHC_TRY(shc_residents_request(&model->state.residents, at.group));
    }
    return SHC_OK;
}

/* Checks the call, and takes the engine's lock unless it fails. */
static shc_status enter(shc_model *model, const wish *w, const char *function)
{
    SHC_TRY(shc_model_check(model, function, SHC_MODEL_TRAINING));
    if (w->numbers == NULL && w->count > 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: parameters is NULL", function);
    }
    for (size_t index = 0; index < w->count; index++) {
        SHC_TRY((w->is_group ? shc_declaration_check_group : shc_declaration_check_parameter)(
            &model->declaration, w->numbers[index]));
    }
    shc_model_enter(model);
    return SHC_OK;
}

shc_status shc_model_acquire(shc_model *model, int group)
{
    SHC_NOTE_CALLER();
    wish w = {&group, 1, .is_group = true};
    SHC_TRY(enter(model, &w, __func__));
    return shc_model_leave(model, acquire(model, &w));
}

shc_status shc_model_release(shc_model *model, int group)
{
    wish w = {&group, 1, .is_group = true};
    SHC_TRY(enter(model, &w, __func__));
    return shc_model_leave(model, release(model, &w, __func__));
}

shc_status shc_model_prefetch(shc_model *model, int group)
{
    wish w = {&group, 1, .is_group = true};
    SHC_TRY(enter(model, &w, __func__));
    return shc_model_leave(model, request(model, &w));
}

shc_status shc_model_acquire_parameters(shc_model *model, const int *parameters, size_t count)
{
    SHC_NOTE_CALLER();
    wish w = {parameters, count, .is_group = false};
    SHC_TRY(enter(model, &w, __func__));
    return shc_model_leave(model, acquire(model, &w));
}

shc_status shc_model_release_parameters(shc_model *model, const int *parameters, size_t count)
{
    wish w = {parameters, count, .is_group = false};
    SHC_TRY(enter(model, &w, __func__));
    return shc_model_leave(model, release(model, &w, __func__));
}

shc_status shc_model_rewind(shc_model *model)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_TRAINING));
    shc_model_enter(model);
    shc_residents_rewind(&model->state.residents);
    shc_residents_look_ahead(&model->state.residents);
    return shc_model_leave(model, shc_fault_status(model->state.comm));
}

const char *shc_model_find_data(const shc_model *model, int parameter)
{
    const shc_model_state *state = &model->state;
    const shc_flat *flat = shc_flat_of(&state->layout, parameter);
    if (!flat->persists && state->residents.groups[flat->group].holds == 0) {
        return NULL;
    }
    const char *block = !flat->persists             ? state->groups[flat->group].gathered
                        : state->persistent != NULL ? state->persistent
                                                    : shc_window_memory(state->window);
    return block + flat->gathered_offset +
           state->layout.slots[parameter].start * shc_dtype_bytes(flat->dtype);
}

shc_status shc_model_data(shc_model *model, int parameter, const void **data)
{
    SHC_REQUIRE(data);
    *data = NULL;
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_COMMITTED));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    *data = shc_model_find_data(model, parameter);
    if (*data == NULL) {
        const shc_parameter *declared = &model->declaration.parameters[parameter];
        return shc_fail(SHC_ERR_STATE,
                        "parameter \"%s\" is not resident: acquire group \"%s\" first",
                        declared->name, model->declaration.groups[declared->group].name);
    }
    return SHC_OK;
}
