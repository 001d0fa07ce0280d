/* Saves a model. Every rank works out the same file, and writes its own parts of it. */
#include <stdlib.h>

#include "base/dtype.h"
#include "engine/exchange.h"
#include "model/checkpoint/call.h"
#include "model/checkpoint/draft.h"
#include "model/checkpoint/file.h"
#include "model/checkpoint/header.h"

typedef struct saver {
    shc_checkpoint_call call;
    shc_header header;
    char *start; /* all of the file that comes before its data */
    size_t start_bytes;
    shc_draft draft;
    /* Replicas hold the same pieces, and take turns to write them. */
    size_t replica;
    size_t replicas;
    size_t pieces;
} saver;

static shc_status check_name(const char *name)
{
    if (!shc_is_utf8(name)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "the name of parameter \"%s\" is not UTF-8, which safetensors needs",
                        shc_brief(name).text);
    }
    if (shc_is_state_name(name) || strcmp(name, SHC_METADATA_NAME) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "parameter \"%s\" needs another name: \"" SHC_METADATA_NAME
                        "\" and those that start with \"" SHC_STATE_PREFIX "\" are reserved",
                        shc_brief(name).text);
    }
    return SHC_OK;
}

static shc_status list_tensor(saver *save, const char *name, shc_dtype dtype, int dimensions,
                              const size_t shape[SHC_MAX_DIMENSIONS])
{
    shc_tensor tensor = {.name = name, .dimensions = dimensions};
    memcpy(tensor.shape, shape, sizeof tensor.shape);
    shc_tensor_set_dtype(&tensor, dtype);
    return shc_tensors_add(&save->header.tensors, &tensor);
}

/* Each parameter is followed by its states. write_parameters() takes them in this order too. */
static shc_status list_parameters(saver *save)
{
    const shc_declaration *declaration = &save->call.model->declaration;
    for (int p = 0; p < declaration->parameter_count; p++) {
        const shc_parameter *parameter = &declaration->parameters[p];
        if (shc_is_tied(declaration, p)) {
            continue;
        }
        SHC_TRY(check_name(parameter->name));
        SHC_TRY(list_tensor(save, parameter->name, parameter->dtype, parameter->dimensions,
                            parameter->shape));
        for (size_t s = 0; s < shc_count_states(&save->call, parameter); s++) {
            const shc_optimizer_state *state = &save->call.checkpoint.states[s];
            SHC_TRY(list_tensor(save, shc_state_name(state->name, parameter->name).text,
                                state->dtype, parameter->dimensions, parameter->shape));
        }
    }
    return SHC_OK;
}

static shc_status list_extras(saver *save)
{
    for (size_t i = 0; i < save->call.checkpoint.extra_count; i++) {
        const shc_extra_tensor *extra = &save->call.checkpoint.extras[i];
        SHC_TRY(list_tensor(save, extra->name, extra->dtype, extra->dimensions, extra->shape));
    }
    return SHC_OK;
}

static shc_metadata metadata_of(const shc_checkpoint_call *call)
{
    shc_loss_scale scale =
        shc_has_dynamic_loss_scale(call) ? call->model->loss_scale : (shc_loss_scale){0};
    return (shc_metadata){.version = SHC_CHECKPOINT_VERSION,
                          .step = call->checkpoint.step,
                          .loss_scale = scale.value,
                          .clean_steps = (uint64_t)scale.clean_steps,
                          .overflows = (uint64_t)scale.overflows};
}

static shc_status prepare(saver *save)
{
    const shc_model *model = save->call.model;
    const shc_comm *replicas = model->state.team.replicas;
    save->replica = replicas != NULL ? (size_t)replicas->rank : 0;
    save->replicas = replicas != NULL ? (size_t)replicas->ranks : 1;
    save->header.metadata = metadata_of(&save->call);
    SHC_TRY(list_parameters(save));
    SHC_TRY(list_extras(save));
    size_t data_bytes = shc_header_place(&save->header);
    SHC_TRY(shc_header_compose(&save->header, &save->start, &save->start_bytes));
    return shc_draft_prepare(&save->draft, save->call.path, save->start_bytes + data_bytes,
                             model->state.comm->ranks);
}

static shc_status write_part(saver *save, const shc_tensor *tensor, shc_tensor_part part)
{
    size_t element_bytes = shc_dtype_bytes(part.dtype);
    size_t offset = save->start_bytes + tensor->offset + part.first * element_bytes;
    size_t bytes = part.elements * element_bytes;
    for (size_t done = 0; done < bytes; done += SHC_BOUNCE_BYTES) {
        if (save->pieces++ % save->replicas == save->replica) {
            size_t piece_bytes = shc_min(bytes - done, SHC_BOUNCE_BYTES);
            const char *data = part.data + done;
            SHC_TRY(shc_model_fetch(save->call.model, save->call.function, &data, piece_bytes));
            SHC_TRY(shc_file_write(save->draft.file, data, piece_bytes, offset + done));
        }
    }
    return SHC_OK;
}

static shc_status write_parameters(saver *save)
{
    const shc_model *model = save->call.model;
    const shc_checkpoint *checkpoint = &save->call.checkpoint;
    const shc_tensor *tensor = save->header.tensors.items;
    for (int p = 0; p < model->declaration.parameter_count; p++) {
        const shc_parameter *parameter = &model->declaration.parameters[p];
        if (shc_is_tied(&model->declaration, p)) {
            continue;
        }
        shc_span span = shc_model_own_span(model, p);
        SHC_TRY(write_part(save, tensor++, shc_values_part(&span)));
        for (size_t s = 0; s < shc_count_states(&save->call, parameter); s++) {
            SHC_TRY(write_part(save, tensor++, shc_state_part(&span, &checkpoint->states[s])));
        }
    }
    return SHC_OK;
}

static shc_status write_extras(saver *save)
{
    save->replicas = 1; /* no other rank takes a turn at these */
    for (size_t i = 0; i < save->call.checkpoint.extra_count; i++) {
        const shc_extra_tensor *extra = &save->call.checkpoint.extras[i];
        const shc_tensor *tensor = shc_tensors_find(&save->header.tensors, extra->name);
        SHC_TRY(write_part(save, tensor, shc_extra_part(extra, tensor->elements)));
    }
    return SHC_OK;
}

static shc_status write_own_parts(saver *save, int rank)
{
    SHC_TRY(write_parameters(save));
    if (rank == 0) {
        SHC_TRY(write_extras(save));
        SHC_TRY(shc_file_write(save->draft.file, save->start, save->start_bytes, 0));
    }
    return shc_draft_leave(&save->draft, rank);
}

static shc_status write_together(saver *save)
{
    const shc_checkpoint_call *call = &save->call;
    shc_comm *comm = call->model->state.comm;
    shc_draft *draft = &save->draft;
    bool leads = comm->rank == 0;
    SHC_TRY(shc_checkpoint_agree(call, leads ? shc_draft_create(draft) : SHC_OK));
    SHC_TRY(shc_exchange_broadcast(comm, call->function, &draft->token, sizeof draft->token, 0));
    SHC_TRY(shc_checkpoint_agree(call, shc_draft_join(draft)));
    SHC_TRY(shc_checkpoint_agree(call, write_own_parts(save, comm->rank)));
    return shc_checkpoint_agree(call, leads ? shc_draft_publish(draft) : SHC_OK);
}

shc_status shc_model_save(shc_model *model, const char *path, const shc_checkpoint *checkpoint)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    saver save = {.call = {.model = model, .function = __func__, .verb = "save", .path = path},
                  .draft = SHC_DRAFT_INIT};
    shc_status status = shc_checkpoint_begin(&save.call, checkpoint);
    if (status == SHC_OK) {
        status = prepare(&save);
    }
    const shc_metadata *metadata = &save.header.metadata;
    shc_checkpoint_terms terms = {.step = metadata->step, .loss_scale = metadata->loss_scale};
    status = shc_checkpoint_compare(&save.call, terms, status);
    if (status == SHC_OK) {
        status = write_together(&save);
    }
    shc_draft_close(&save.draft);
    free(save.start);
    shc_tensors_free(&save.header.tensors);
    return shc_checkpoint_end(&save.call, status);
}
