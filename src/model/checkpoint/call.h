/* What a save and a load share: their arguments, and how the ranks stay in step. */
#ifndef SHC_CHECKPOINT_CALL_H
#define SHC_CHECKPOINT_CALL_H

#include "model/model.h"

typedef struct shc_checkpoint_call {
    shc_model *model;
    const char *function;
    const char *verb; /* "save" or "load" */
    const char *path;
    shc_checkpoint checkpoint;
} shc_checkpoint_call;

/* This rank's run of one tensor's elements. */
typedef struct shc_tensor_part {
    char *data;
    shc_dtype dtype;
    size_t first;
    size_t elements;
} shc_tensor_part;

/* Checks this rank's arguments, of which `call` has the first four. Whatever it returns, the call
 * is to be compared and then ended. */
shc_status shc_checkpoint_begin(shc_checkpoint_call *call, const shc_checkpoint *given);
shc_status shc_checkpoint_end(shc_checkpoint_call *call, shc_status status);

/* Collective. If any rank passes a failure, all return the same one. */
shc_status shc_checkpoint_agree(const shc_checkpoint_call *call, shc_status status);

/* What the ranks must have in common, besides the path, the states and the extras. */
typedef struct shc_checkpoint_terms {
    uint64_t step;
    double loss_scale;
    uint64_t digest; /* of the headers that they have read */
    bool resumes;    /* the load sets a step and a loss scale */
} shc_checkpoint_terms;

/* As shc_checkpoint_agree(), and a rank that differs from the first has failed. */
shc_status shc_checkpoint_compare(const shc_checkpoint_call *call, shc_checkpoint_terms terms,
                                  shc_status status);

static inline size_t shc_count_states(const shc_checkpoint_call *call,
                                      const shc_parameter *parameter)
{
    return parameter->is_frozen ? 0 : call->checkpoint.state_count;
}

/* Only such a scale is saved and restored. A program with a fixed one may never ask what it is, and
 * would not notice that its gradients are divided by another. */
static inline bool shc_has_dynamic_loss_scale(const shc_checkpoint_call *call)
{
    return call->model->declaration.config.loss_scale_window != 0;
}

shc_tensor_part shc_values_part(const shc_span *span);
shc_tensor_part shc_state_part(const shc_span *span, const shc_optimizer_state *state);

static inline shc_tensor_part shc_extra_part(const shc_extra_tensor *extra, size_t elements)
{
    return (shc_tensor_part){extra->data, extra->dtype, 0, elements};
}

#endif
