/* Posts a bucket's calls, one for each dtype, and adds up what they bring. */
#include "model/reducer.h"

#include <stdlib.h>

#include "base/dtype.h"

static bool lands_in_shards(const shc_reducer *reducer, const shc_flat *flat)
{
    return !reducer->is_written[reducer->bucket] &&
           flat->gradient[SHC_GRADIENT_RESULT].dtype == flat->gradient[SHC_GRADIENT_SHARD].dtype;
}

static char *shard_of(const shc_reducer *reducer, const shc_flat *flat)
{
    return reducer->shards + flat->gradient[SHC_GRADIENT_SHARD].offset;
}

static char *result_of(const shc_reducer *reducer, const shc_flat *flat)
{
    return lands_in_shards(reducer, flat)
               ? shard_of(reducer, flat)
               : reducer->results + flat->gradient[SHC_GRADIENT_RESULT].offset;
}

static const char *sent_by(const shc_reducer *reducer, shc_block *const *blocks,
                           const shc_flat *flat)
{
    int seat = flat->group - reducer->layout->buckets[reducer->bucket].first_group;
    const char *block =
        blocks != NULL && blocks[seat] != NULL ? blocks[seat]->memory : reducer->zeros;
    return block + flat->gradient[SHC_GRADIENT_SENT].offset;
}

/* Lists the buffers of the bucket's flats of one dtype, and returns the last flat or NULL. */
static const shc_flat *list_buffers(shc_reducer *reducer, shc_block *const *blocks, shc_dtype dtype,
                                    size_t *count)
{
    const shc_flat *last = NULL;
    shc_flats flats = shc_bucket_flats(reducer->layout, reducer->bucket);
    *count = 0;
    for (const shc_flat *flat = flats.begin; flat < flats.end; flat++) {
        if (flat->span >= 0 && flat->dtype == dtype) {
            reducer->buffers[(*count)++] = (shc_buffer){
                sent_by(reducer, blocks, flat), result_of(reducer, flat), flat->shard_elements};
            last = flat;
        }
    }
    return last;
}

static shc_status post(shc_reducer *reducer, shc_comm *comm, shc_call call, shc_options options,
                       shc_dtype dtype)
{
    const shc_declaration *declaration = reducer->declaration;
    options.size = sizeof options;
    options.label = declaration->groups[reducer->layout->buckets[reducer->bucket].first_group].name;
    if (reducer->device.stream != NULL) {
        SHC_TRY(shc_stream_status(reducer->device.stream));
        options.stream = shc_stream_handle(reducer->device.stream);
    }
    call.op = declaration->config.gradient_op;
    call.options = &options;
    call.site = reducer->site;
    return shc_request_post(comm, &call, &reducer->requests[dtype]);
}

static shc_status post_within_replica(shc_reducer *reducer, shc_block *const *blocks,
                                      shc_dtype dtype)
{
    shc_call call = {.kind = SHC_CALL_REDUCE_SCATTER_MANY, .buffers = reducer->buffers};
    const shc_flat *flat = list_buffers(reducer, blocks, dtype, &call.buffer_count);
    if (flat == NULL) {
        return SHC_OK;
    }
    call.dtype = flat->gradient[SHC_GRADIENT_SENT].dtype;
    shc_options options = {.scale = flat->gradient[SHC_GRADIENT_RESULT].factor,
                           .output_dtype = flat->gradient[SHC_GRADIENT_RESULT].dtype};
    return post(reducer, reducer->team->shards, call, options, dtype);
}

/* The gaps between the results go along, and nothing reads them. */
static shc_status post_between_replicas(shc_reducer *reducer, shc_dtype dtype)
{
    size_t count;
    const shc_flat *flat = list_buffers(reducer, NULL, dtype, &count);
    if (flat == NULL) {
        return SHC_OK;
    }
    shc_call call = {.kind = SHC_CALL_ALL_REDUCE,
                     .dtype = flat->gradient[SHC_GRADIENT_RESULT].dtype};
    char *start = reducer->buffers[0].recv;
    size_t before_last = (size_t)(result_of(reducer, flat) - start) / shc_dtype_size(call.dtype);
    call.buffer = (shc_buffer){start, start, before_last + flat->shard_elements};
    return post(reducer, reducer->team->replicas, call, (shc_options){0}, dtype);
}

shc_status shc_reducer_start(shc_reducer *reducer, int bucket, shc_block *const *blocks,
                             const shc_mark *written, uint64_t site)
{
    if (written != NULL) {
        shc_stream_follow(reducer->device.stream, written);
    }
    reducer->bucket = bucket;
    reducer->site = site;
    reducer->has_calls_to_post = reducer->team->replicas != NULL;
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        SHC_TRY(post_within_replica(reducer, blocks, dtype));
    }
    return SHC_OK;
}

static void retire(shc_reducer *reducer)
{
    shc_flats flats = shc_bucket_flats(reducer->layout, reducer->bucket);
    for (const shc_flat *flat = flats.begin; flat < flats.end; flat++) {
        if (flat->span >= 0 && !lands_in_shards(reducer, flat)) {
            shc_kernel_input result = {result_of(reducer, flat),
                                       flat->gradient[SHC_GRADIENT_RESULT].dtype};
            shc_device_add(&reducer->device, shard_of(reducer, flat),
                           flat->gradient[SHC_GRADIENT_SHARD].dtype, result, flat->shard_elements,
                           !reducer->is_written[reducer->bucket]);
            reducer->has_used_results = true;
        }
    }
    reducer->is_written[reducer->bucket] = true;
    reducer->counters->bucket_turns++;
    reducer->counters->reduced_bytes += reducer->layout->buckets[reducer->bucket].bytes;
    reducer->bucket = -1;
}

shc_comm *shc_reducer_awaited(const shc_reducer *reducer)
{
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        if (reducer->requests[dtype] != NULL && !reducer->requests[dtype]->done) {
            return reducer->requests[dtype]->comm;
        }
    }
    return NULL;
}

shc_status shc_reducer_advance(shc_reducer *reducer, bool *moved)
{
    if (reducer->bucket < 0 || shc_reducer_awaited(reducer) != NULL) {
        return SHC_OK;
    }
    *moved = true;
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        shc_request **request = &reducer->requests[dtype];
        SHC_TRY(*request != NULL ? shc_request_finish(request) : SHC_OK);
    }
    if (!reducer->has_calls_to_post) {
        retire(reducer);
        return SHC_OK;
    }
    reducer->has_calls_to_post = false;
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        SHC_TRY(post_between_replicas(reducer, dtype));
    }
    return SHC_OK;
}

shc_status shc_reducer_settle(shc_reducer *reducer, const shc_device *user)
{
    if (user->stream != NULL) {
        SHC_TRY(shc_stream_mark(reducer->device.stream, &reducer->end));
        shc_stream_follow(user->stream, reducer->end);
    }
    const shc_layout *layout = reducer->layout;
    for (int span = 0; span < layout->span_count; span++) {
        const shc_flat *flat = &layout->flats[layout->span_flats[span]];
        char *shard = shard_of(reducer, flat);
        shc_dtype dtype = flat->gradient[SHC_GRADIENT_SHARD].dtype;
        if (reducer->is_written[layout->groups[flat->group].bucket]) {
            shc_device_convert(user, shard, dtype, (shc_kernel_input){shard, dtype},
                               flat->shard_elements, flat->gradient[SHC_GRADIENT_SHARD].factor);
        } else {
            shc_device_zero(user, shard, flat->shard_elements * shc_dtype_bytes(dtype));
        }
    }
    return SHC_OK;
}

void shc_reducer_reset(shc_reducer *reducer)
{
    for (int bucket = 0; bucket < reducer->layout->bucket_count; bucket++) {
        reducer->is_written[bucket] = false;
    }
}

shc_status shc_reducer_open(shc_reducer *reducer, const shc_device *device, shc_gpu *gpu)
{
    const shc_layout *layout = reducer->layout;
    reducer->bucket = -1;
    reducer->is_written = calloc((size_t)layout->bucket_count + 1, sizeof *reducer->is_written);
    reducer->buffers = calloc((size_t)layout->span_count + 1, sizeof *reducer->buffers);
    if (reducer->is_written == NULL || reducer->buffers == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %d buckets", layout->bucket_count);
    }
    for (int group = 0; group < reducer->declaration->group_count; group++) {
        reducer->zero_bytes =
            shc_max(reducer->zero_bytes, layout->groups[group].gradient_bytes[SHC_GRADIENT_SENT]);
    }
    shc_stream *stream = NULL;
    SHC_TRY(gpu != NULL ? shc_stream_open(gpu, &stream) : SHC_OK);
    reducer->device = gpu != NULL ? shc_stream_device(stream) : *device;
    SHC_TRY(shc_device_allocate(device, reducer->zero_bytes, &reducer->zeros));
    SHC_TRY(shc_device_allocate(device, layout->result_bytes, &reducer->results));
    return shc_device_allocate(device, layout->gradient_shard_bytes, &reducer->shards);
}

void shc_reducer_free(shc_reducer *reducer, const shc_device *device)
{
    if (reducer->layout != NULL) {
        (void)shc_stream_drain(reducer->device.stream);
        shc_mark_free(reducer->end);
        shc_stream_close(reducer->device.stream);
        shc_device_free(device, reducer->zeros, reducer->zero_bytes);
        shc_device_free(device, reducer->results, reducer->layout->result_bytes);
        shc_device_free(device, reducer->shards, reducer->layout->gradient_shard_bytes);
        free(reducer->is_written);
        free(reducer->buffers);
    }
}
