/* The step on shardcoll's sharded model. */
#include "base/error.h"
#include "bench/step.h"

static shc_status create(const contest *match, const step_plan *plan, void **created)
{
    const parameter_list *list = plan->list;
    shc_model *model;
    SHC_TRY(shc_model_create(match->job.comm, &plan->config, &model));
    *created = model;
    for (int group = 0; group < list->group_count; group++) {
        SHC_TRY(shc_model_add_group(model, list->groups[group].name, 0, NULL));
    }
    for (const parameter_entry *entry = list->entries; entry < list->entries + list->count;
         entry++) {
        SHC_TRY(shc_model_add_parameter(model, entry->group, entry->name, plan->dtype,
                                        entry->dimensions, entry->shape, NULL));
    }
    return shc_model_commit(model);
}

static shc_status destroy(void *model)
{
    return shc_model_destroy(model);
}

static shc_status prefetch(void *model, int group)
{
    return shc_model_prefetch(model, group);
}

static shc_status acquire(void *model, int group)
{
    return shc_model_acquire(model, group);
}

static shc_status release(void *model, int group)
{
    return shc_model_release(model, group);
}

static shc_status find_data(void *model, int parameter, const void **data)
{
    return shc_model_data(model, parameter, data);
}

static shc_status find_gradient(void *model, int parameter, void **gradient)
{
    return shc_model_gradient(model, parameter, gradient);
}

static shc_status submit_gradients(void *model, int group)
{
    return shc_model_submit_gradients(model, group);
}

static shc_status begin_update(void *model)
{
    return shc_model_begin_update(model);
}

static shc_status parameter_span(void *model, int parameter, int run, shc_span *span, bool *more)
{
    (void)run;
    *more = false;
    return shc_model_parameter_span(model, parameter, span);
}

static shc_status end_update(void *model)
{
    return shc_model_end_update(model);
}

const step_side step_on_shardcoll = {
    .create = create,
    .destroy = destroy,
    .prefetch = prefetch,
    .acquire = acquire,
    .release = release,
    .data = find_data,
    .gradient = find_gradient,
    .submit_gradients = submit_gradients,
    .begin_update = begin_update,
    .parameter_span = parameter_span,
    .end_update = end_update,
};
