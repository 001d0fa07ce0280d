/* The memory that a model is in, and the program's stream, on which its own work is queued too. */
#include <sys/mman.h>

#include "model/model.h"

static shc_status bind_gpu(shc_model *model)
{
    shc_model_state *state = &model->state;
    void *stream = model->declaration.config.stream;
    void *context;
    SHC_TRY(shc_gpu_find_context(stream, NULL, &context));
    if (context == NULL) {
        return shc_fail(SHC_ERR_STATE, "config->memory is SHC_MEMORY_CUDA, but the thread has no "
                                       "CUDA context, and config->stream names none");
    }
    shc_model_enter(model);
    SHC_TRY(shc_model_leave(model, shc_comm_bind_gpu(state->team.shards, context)));
    SHC_TRY(shc_gpu_acquire(context, &state->gpu)); /* which must outlast the communicators */
    shc_stream *adopted;
    SHC_TRY(shc_stream_adopt(state->gpu, stream, &adopted));
    state->device = shc_stream_device(adopted);
    return SHC_OK;
}

shc_status shc_model_open_memory(shc_model *model)
{
    shc_model_state *state = &model->state;
    state->device = state->host = state->comm->device;
    SHC_TRY(shc_device_allocate(&state->host, SHC_BOUNCE_BYTES, &state->bounce));
    if (model->declaration.config.memory == SHC_MEMORY_HOST) {
        return SHC_OK;
    }
    SHC_TRY(bind_gpu(model));
    /* After a fork, a write could move the CPU to a copy of a page that the GPU still uses. */
    madvise(state->bounce, SHC_BOUNCE_BYTES, MADV_DONTFORK);
    SHC_TRY(shc_gpu_pin(state->gpu, state->bounce, SHC_BOUNCE_BYTES, false));
    state->is_bounce_pinned = true;
    return SHC_OK;
}

void shc_model_close_memory(shc_model_state *state)
{
    if (!state->is_bounce_pinned || shc_gpu_unpin(state->gpu, state->bounce)) {
        shc_device_free(&state->host, state->bounce, SHC_BOUNCE_BYTES);
    }
    shc_mark_free(state->mark);
    shc_stream_close(state->device.stream);
    shc_gpu_release(state->gpu);
}

shc_status shc_model_check_reach(const shc_model *model, const void *data, const char *what)
{
    shc_allocation found;
    SHC_TRY(shc_gpu_look_up(data, &found));
    shc_gpu *gpu = model->state.gpu;
    if (found.class == SHC_CLASS_PAGEABLE && gpu != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "the model is on GPU %d, which cannot reach %s: that is host memory, and "
                        "not pinned",
                        shc_gpu_ordinal(gpu), what);
    }
    if (found.class == SHC_CLASS_DEVICE && (gpu == NULL || found.ordinal != shc_gpu_ordinal(gpu))) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is on GPU %d, and the model is %s", what,
                        found.ordinal, gpu == NULL ? "in host memory" : "on another");
    }
    if (gpu != NULL && shc_is_of_other_context(&found, shc_gpu_context(gpu))) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is in another CUDA context than the model", what);
    }
    return SHC_OK;
}

shc_status shc_model_mark(shc_model_state *state, shc_mark **mark)
{
    shc_status status = state->gpu != NULL ? shc_stream_mark(state->device.stream, mark) : SHC_OK;
    return status == SHC_OK ? SHC_OK : shc_fault_drop_out(state->comm, status);
}

shc_status shc_model_await_stream(shc_model *model, const char *function)
{
    shc_model_state *state = &model->state;
    if (state->gpu == NULL) {
        return SHC_OK;
    }
    shc_model_enter(model);
    shc_status status = shc_model_mark(state, &state->mark);
    if (status == SHC_OK) {
        status = shc_comm_await_mark(state->comm, state->mark, function);
    }
    return shc_model_leave(model, status);
}

shc_status shc_model_fetch(shc_model *model, const char *function, const char **data, size_t bytes)
{
    shc_model_state *state = &model->state;
    shc_allocation found = {.class = SHC_CLASS_PAGEABLE};
    shc_status status = state->gpu != NULL ? shc_gpu_look_up(*data, &found) : SHC_OK;
    if (status != SHC_OK) {
        return shc_model_note(model, shc_model_drop_out(state, status));
    }
    if (found.class >= SHC_CLASS_MANAGED) { /* a copy within the host would block in the driver */
        shc_device_copy(&state->device, state->bounce, *data, bytes);
        *data = state->bounce;
    }
    return shc_model_await_stream(model, function);
}

shc_status shc_model_set_stream(shc_model *model, void *stream)
{
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_COMMITTED));
    shc_model_state *state = &model->state;
    if (state->gpu == NULL) {
        return SHC_OK;
    }
    shc_allocation own = {.class = SHC_CLASS_DEVICE, .context = shc_gpu_context(state->gpu)};
    void *context;
    SHC_TRY(shc_gpu_find_context(stream, &own, &context));
    if (context != own.context) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: the stream is not in the model's context, on GPU %d",
                        __func__, shc_gpu_ordinal(state->gpu));
    }
    SHC_TRY(shc_gpu_check_stream(context, shc_stream_handle(state->device.stream)));
    return shc_stream_switch(state->device.stream, stream);
}
