/* Loads a model. Every rank checks all of the checkpoint, and then reads its own parts of it. */
#include <stdlib.h>

#include "base/dtype.h"
#include "base/sized.h"
#include "model/checkpoint/archive.h"
#include "model/checkpoint/call.h"
#include "model/checkpoint/match.h"
#include "model/choices.h"

typedef struct loader {
    shc_checkpoint_call call;
    shc_archive archive;
    const shc_declaration *declaration;
    const shc_tensor **sources; /* by parameter, NULL for a tied one, and then by extra */
    shc_checkpoint *given;      /* NULL if only the parameters are wanted */
    shc_loss_scale scale;       /* the model's, once it is loaded */
} loader;

/* A state goes by the name that its parameter has in the file. */
static const shc_tensor *find_state(const loader *load, int parameter,
                                    const shc_optimizer_state *state)
{
    return shc_tensors_find(&load->archive.tensors,
                            shc_state_name(state->name, load->sources[parameter]->name).text);
}

static bool has_shape(const shc_tensor *tensor, int dimensions, const size_t *shape)
{
    return tensor->dimensions == dimensions &&
           memcmp(tensor->shape, shape, (size_t)dimensions * sizeof *shape) == 0;
}

static shc_status check_dtype(const shc_tensor *tensor, shc_dtype dtype)
{
    if (!shc_dtypes_convert(tensor->dtype, dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" is %s, which does not convert to %s",
                        shc_brief(tensor->name).text, tensor->dtype_name, shc_dtype_name(dtype));
    }
    return SHC_OK;
}

static shc_status check_tensor(const shc_tensor *tensor, const shc_parameter *parameter,
                               shc_dtype dtype)
{
    if (!has_shape(tensor, parameter->dimensions, parameter->shape)) {
        return shc_fail(
            SHC_ERR_ARGUMENT, "tensor \"%s\" has the shape %s, but parameter \"%s\" has %s",
            shc_brief(tensor->name).text, shc_format_shape(tensor->dimensions, tensor->shape).text,
            shc_brief(parameter->name).text,
            shc_format_shape(parameter->dimensions, parameter->shape).text);
    }
    return check_dtype(tensor, dtype);
}

/* BOOL is the one dtype of safetensors that buffers often have and shardcoll lacks. */
static shc_tensor source_of_extra(const loader *load, size_t index)
{
    shc_tensor source = *load->sources[(size_t)load->declaration->parameter_count + index];
    source.dtype = strcmp(source.dtype_name, "BOOL") == 0 ? SHC_U8 : source.dtype;
    return source;
}

static shc_status check_extra(const loader *load, size_t index)
{
    const shc_extra_tensor *extra = &load->call.checkpoint.extras[index];
    shc_tensor source = source_of_extra(load, index);
    if (!has_shape(&source, extra->dimensions, extra->shape)) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" has the shape %s, and not %s",
                        shc_brief(source.name).text,
                        shc_format_shape(source.dimensions, source.shape).text,
                        shc_format_shape(extra->dimensions, extra->shape).text);
    }
    return check_dtype(&source, extra->dtype);
}

static shc_status check_parameter(const loader *load, int parameter)
{
    const shc_parameter *declared = &load->declaration->parameters[parameter];
    SHC_TRY(check_tensor(load->sources[parameter], declared, declared->dtype));
    for (size_t s = 0; s < shc_count_states(&load->call, declared); s++) {
        const shc_optimizer_state *state = &load->call.checkpoint.states[s];
        const shc_tensor *tensor = find_state(load, parameter, state);
        if (tensor == NULL) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "it has no optimizer state \"%s\" for parameter \"%s\": give no states "
                            "to load only the parameters",
                            state->name, shc_brief(declared->name).text);
        }
        SHC_TRY(check_tensor(tensor, declared, state->dtype));
    }
    return SHC_OK;
}

/* The scale goes with the step: parameters alone start a run of their own. The file's counts may
 * come from a longer window or hysteresis, and one that is past its limit would never reach it. */
static shc_status choose_loss_scale(loader *load)
{
    const shc_model_config *config = &load->declaration->config;
    const shc_metadata *stored = &load->archive.metadata;
    load->scale = load->call.model->loss_scale;
    if (load->given == NULL || !shc_has_dynamic_loss_scale(&load->call) ||
        stored->loss_scale == 0) {
        return SHC_OK;
    }
    load->scale = (shc_loss_scale){
        .value = stored->loss_scale,
        .clean_steps = (int)shc_min(stored->clean_steps, (size_t)config->loss_scale_window - 1),
        .overflows = (int)shc_min(stored->overflows, (size_t)config->loss_scale_hysteresis)};
    return shc_check_factor("its loss scale", stored->loss_scale);
}

static shc_status prepare(loader *load)
{
    SHC_TRY(shc_archive_open(&load->archive, load->call.path, SHC_ARCHIVE_DATA));
    SHC_TRY(choose_loss_scale(load));
    int count = load->declaration->parameter_count;
    const shc_checkpoint *checkpoint = &load->call.checkpoint;
    load->sources = calloc((size_t)count + checkpoint->extra_count + 1, sizeof *load->sources);
    if (load->sources == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a list of %d parameters", count);
    }
    SHC_TRY(
        shc_match_tensors(load->declaration, checkpoint, &load->archive.tensors, load->sources));
    for (int p = 0; p < count; p++) {
        if (load->sources[p] != NULL) {
            SHC_TRY(check_parameter(load, p));
        }
    }
    for (size_t i = 0; i < checkpoint->extra_count; i++) {
        SHC_TRY(check_extra(load, i));
    }
    return SHC_OK;
}

static shc_status read_part(loader *load, const shc_tensor *tensor, shc_tensor_part part)
{
    size_t stored_bytes = shc_dtype_size(tensor->dtype);
    size_t most = SHC_BOUNCE_BYTES / stored_bytes;
    for (size_t done = 0; done < part.elements; done += most) {
        size_t elements = shc_min(part.elements - done, most);
        SHC_TRY(shc_archive_read(&load->archive, tensor, (part.first + done) * stored_bytes,
                                 elements * stored_bytes, load->call.model->state.bounce));
        shc_device_convert(&load->call.model->state.device,
                           part.data + done * shc_dtype_bytes(part.dtype), part.dtype,
                           (shc_kernel_input){load->call.model->state.bounce, tensor->dtype},
                           elements, 1);
        SHC_TRY(shc_model_await_stream(load->call.model, load->call.function));
    }
    return SHC_OK;
}

static shc_status read_parameter(loader *load, int parameter)
{
    const shc_parameter *declared = &load->declaration->parameters[parameter];
    shc_span span = SHC_SPAN_INIT;
    SHC_TRY(shc_model_parameter_span(load->call.model, parameter, &span));
    SHC_TRY(read_part(load, load->sources[parameter], shc_values_part(&span)));
    for (size_t s = 0; s < shc_count_states(&load->call, declared); s++) {
        const shc_optimizer_state *state = &load->call.checkpoint.states[s];
        SHC_TRY(read_part(load, find_state(load, parameter, state), shc_state_part(&span, state)));
    }
    return SHC_OK;
}

static shc_status read_own_parts(loader *load)
{
    shc_status status = SHC_OK;
    for (int p = 0; p < load->declaration->parameter_count && status == SHC_OK; p++) {
        status = load->sources[p] != NULL ? read_parameter(load, p) : SHC_OK;
    }
    for (size_t i = 0; i < load->call.checkpoint.extra_count && status == SHC_OK; i++) {
        shc_tensor source = source_of_extra(load, i);
        status = read_part(load, &source,
                           shc_extra_part(&load->call.checkpoint.extras[i], source.elements));
    }
    return status == SHC_OK ? SHC_OK
                            : shc_fail(status, "%s; the model is partly loaded", shc_last_error());
}

static shc_status read_together(loader *load)
{
    shc_checkpoint *checkpoint = &load->call.checkpoint;
    SHC_TRY(shc_checkpoint_agree(&load->call, read_own_parts(load)));
    load->call.model->loss_scale = load->scale;
    checkpoint->step = load->archive.metadata.step;
    return load->given != NULL
               ? shc_sized_write(load->given, checkpoint, sizeof *checkpoint, "checkpoint")
               : SHC_OK;
}

shc_status shc_model_load(shc_model *model, const char *path, shc_checkpoint *checkpoint)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    loader load = {.call = {.model = model, .function = __func__, .verb = "load", .path = path},
                   .declaration = &model->declaration,
                   .given = checkpoint};
    shc_status status = shc_checkpoint_begin(&load.call, checkpoint);
    if (status == SHC_OK) {
        status = prepare(&load);
    }
    shc_checkpoint_terms terms = {.digest = load.archive.digest, .resumes = checkpoint != NULL};
    status = shc_checkpoint_compare(&load.call, terms, status);
    if (status == SHC_OK) {
        status = read_together(&load);
    }
    shc_archive_close(&load.archive);
    free(load.sources);
    return shc_checkpoint_end(&load.call, status);
}
