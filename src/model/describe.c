/* Answers questions about a model, in every phase. */
#include "base/sized.h"
#include "engine/relay.h"
#include "model/model.h"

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
        .elements = model->declaration.elements,
        .loss_scale = model->loss_scale.value,
        .persistent_parameters = layout->persistent_parameters,
        .buckets = layout->bucket_count,
        .spans = layout->span_count,
        .persistent_elements = layout->persistent_elements,
        .shard_bytes = layout->shard_bytes + layout->gradient_shard_bytes,
        .buffer_bytes = layout->persistent_bytes + state->pool.bytes,
        .version = model->phase != SHC_MODEL_DECLARING ? shc_window_version(state->window) : 0,
    };
    return shc_sized_write(info, &answer, sizeof answer, "info");
}

static shc_residence find_residence(const shc_model *model, int parameter)
{
    const shc_parameter *original = shc_original_of(&model->declaration, parameter);
    if (original->persists) {
        return SHC_PERSISTENT;
    }
    const shc_resident *group = &model->state.residents.groups[original->group];
    return group->holds > 0                ? SHC_RESIDENT
           : group->standing != SHC_ABSENT ? SHC_GATHERING
                                           : SHC_SHARDED;
}

shc_status shc_model_describe_parameter(shc_model *model, int parameter, shc_parameter_info *info)
{
    SHC_TRY(check_any_phase(model, __func__));
    SHC_TRY(shc_declaration_check_parameter(&model->declaration, parameter));
    SHC_REQUIRE(info);
    shc_parameter_info answer = shc_declaration_describe(&model->declaration, parameter);
    if (model->phase != SHC_MODEL_DECLARING) {
        answer.residence = find_residence(model, parameter);
    }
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

/* Nothing is ever given back, so this is the peak too. */
static size_t count_bytes(const shc_model_state *state)
{
    const shc_layout *layout = &state->layout;
    const shc_comm *shards = state->team.shards;
    return layout->shard_bytes + layout->gradient_shard_bytes + layout->persistent_bytes +
           (state->reducer.has_used_results ? layout->result_bytes : 0) + state->pool.bytes +
           state->host_copies.segment_bytes / (size_t)shards->shm.size + shc_desk_bytes(shards);
}

shc_status shc_model_read_counters(shc_model *model, shc_model_counters *counters)
{
    SHC_TRY(check_any_phase(model, __func__));
    SHC_REQUIRE(counters);
    const shc_model_state *state = &model->state;
    shc_model_counters answer = {0};
    if (model->phase != SHC_MODEL_DECLARING) {
        shc_model_enter(model);
        answer = state->counters;
        answer.gathered_bytes += shc_window_copied_bytes(state->window);
        answer.fetched_bytes = shc_window_fetched_bytes(state->window);
        answer.peak_bytes = count_bytes(state);
        shc_model_leave(model, SHC_OK);
    }
    return shc_sized_write(counters, &answer, sizeof answer, "counters");
}
