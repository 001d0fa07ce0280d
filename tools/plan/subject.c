/* Reads the model and the config, and fills in what a trainer would know. */
#include "plan/subject.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "model/choices.h"
#include "model/persistence.h"
#include "output.h"
#include "parameters.h"

/* No model is that wide, so a longer vector is something else. */
enum {
    MOST_GUESSED_HIDDEN_SIZE = 1 << 20
};

static int compare_classes(const void *left, const void *right)
{
    const size_class *a = left;
    const size_class *b = right;
    if (a->elements != b->elements) {
        return a->elements < b->elements ? -1 : 1;
    }
    return a->first - b->first;
}

/* Sorts classes of one tensor each, merges the equal ones, and returns how many are left. */
static int merge_classes(size_class *classes, int count)
{
    qsort(classes, (size_t)count, sizeof *classes, compare_classes);
    int merged = 0;
    for (const size_class *next = classes; next < classes + count; next++) {
        if (merged > 0 && classes[merged - 1].elements == next->elements) {
            classes[merged - 1].tensors++;
            classes[merged - 1].persistent_tensors += next->persistent_tensors;
        } else {
            classes[merged++] = *next;
        }
    }
    return merged;
}

/* The commonest length of a vector, since every layer has norms of the hidden size. */
static size_t guess_hidden_size(const parameter_list *list, size_class *scratch)
{
    int count = 0;
    for (const parameter_entry *e = list->entries; e < list->entries + list->count; e++) {
        if (e->dimensions == 1 && e->elements <= MOST_GUESSED_HIDDEN_SIZE) {
            scratch[count++] = (size_class){.elements = e->elements, .tensors = 1};
        }
    }
    count = merge_classes(scratch, count);
    size_class commonest = {0};
    for (int i = 0; i < count; i++) {
        commonest = scratch[i].tensors >= commonest.tensors ? scratch[i] : commonest;
    }
    return commonest.elements;
}

/* The floating-point dtype in which the most elements are stored. */
static shc_dtype guess_dtype(const parameter_list *list)
{
    size_t elements[SHC_F16 + 1] = {0};
    shc_dtype commonest = SHC_F32;
    for (const parameter_entry *e = list->entries; e < list->entries + list->count; e++) {
        if (shc_dtype_is_float(e->dtype)) {
            elements[e->dtype] += e->elements;
            commonest = elements[e->dtype] > elements[commonest] ? e->dtype : commonest;
        }
    }
    return commonest;
}

static shc_status configure(plan_subject *subject, const plan_sources *sources, shc_dtype stored,
                            int ranks)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.dtype = stored;
    if (sources->config != NULL) {
        SHC_TRY(shc_model_config_read(&config, sources->config, subject->hidden_size));
    }
    if (config.shard_ranks > 0 && ranks % config.shard_ranks != 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "%s: mics_shard_size is %d, which does not divide the %d ranks of --hosts",
                        format_name(sources->config).text, config.shard_ranks, ranks);
    }
    if (sources->dtype != SHC_DTYPE_DEFAULT) {
        config.dtype = sources->dtype;
    }
    if (sources->accumulation_steps > 0) {
        config.accumulation_steps = (int)sources->accumulation_steps;
    }
    config.host_copy_bytes = sources->host_copy_bytes;
    return shc_choices_read(&config, ranks, &subject->declaration.config);
}

static shc_status declare(shc_declaration *declaration, const parameter_list *list)
{
    for (int group = 0; group < list->group_count; group++) {
        SHC_TRY(shc_declare_group(declaration, list->groups[group].name, 0));
    }
    for (const parameter_entry *e = list->entries; e < list->entries + list->count; e++) {
        shc_dtype dtype = shc_dtype_is_float(e->dtype) ? SHC_DTYPE_DEFAULT : e->dtype;
        SHC_TRY(
            shc_declare_parameter(declaration, e->group, e->name, dtype, e->dimensions, e->shape));
    }
    shc_persistence_decide(declaration);
    return SHC_OK;
}

static shc_status build(plan_subject *subject, const plan_sources *sources,
                        const parameter_list *list, int ranks)
{
    subject->classes = calloc((size_t)list->count, sizeof *subject->classes);
    if (subject->classes == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the sizes of %d tensors", list->count);
    }
    subject->hidden_size =
        sources->hidden_size > 0 ? sources->hidden_size : guess_hidden_size(list, subject->classes);
    SHC_TRY(configure(subject, sources, guess_dtype(list), ranks));
    shc_status status = declare(&subject->declaration, list);
    if (status != SHC_OK) {
        return shc_fail(status, "model \"%s\": %s", format_name(sources->model).text,
                        shc_last_error());
    }
    for (int p = 0; p < list->count; p++) {
        const shc_parameter *parameter = &subject->declaration.parameters[p];
        subject->classes[p] = (size_class){parameter->elements, 1, parameter->persists, p};
    }
    subject->class_count = merge_classes(subject->classes, list->count);
    return SHC_OK;
}

shc_status subject_load(plan_subject *subject, const plan_sources *sources, int ranks)
{
    parameter_list list;
    SHC_TRY(parameters_load(sources->model, &list));
    shc_status status = build(subject, sources, &list, ranks);
    parameters_free(&list);
    return status;
}

void subject_free(plan_subject *subject)
{
    shc_declaration_free(&subject->declaration);
    free(subject->classes);
}
