/* The caller's side fills turns; the service votes on them and reduces them in the background. */
#include "model/turns.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "engine/progress.h"

#define FINISHED INT64_MAX

static shc_turn *held_turn(shc_turns *turns, uint64_t index)
{
    return &turns->held[index % SHC_HELD_TURNS];
}

static int bucket_of(const shc_turns *turns, int64_t number)
{
    return (int)(number % turns->layout->bucket_count);
}

static const shc_flat *first_flat(const shc_turns *turns, int bucket)
{
    const shc_layout *layout = turns->layout;
    return &layout->flats[layout->groups[layout->buckets[bucket].first_group].first_flat];
}

static const shc_flat *end_flat(const shc_turns *turns, int bucket)
{
    const shc_layout *layout = turns->layout;
    const shc_group_layout *last = &layout->groups[layout->buckets[bucket].end_group - 1];
    return &layout->flats[last->first_flat + last->flat_count];
}

/* ---- The service ---- */

static shc_status post_vote(shc_turns *turns)
{
    turns->ballot =
        turns->launched < turns->closed ? held_turn(turns, turns->launched)->number : FINISHED;
    shc_options options = {.size = sizeof options, .label = "the vote on the next gradient bucket"};
    shc_call call = {.kind = SHC_CALL_ALL_REDUCE,
                     .buffer = {&turns->ballot, &turns->ballot, 1},
                     .dtype = SHC_I64,
                     .op = SHC_MIN,
                     .options = &options,
                     .is_internal = true,
                     .site = turns->site};
    return shc_request_post(turns->comm, &call, &turns->vote);
}

/* `turn` is NULL if this rank is absent. */
static shc_status post_reduction(shc_turns *turns, const shc_turn *turn, shc_dtype dtype)
{
    const shc_bucket *bucket = &turns->layout->buckets[turns->bucket];
    char *shards = turns->is_written[turns->bucket] ? turns->addends : turns->gradient_shards;
    shc_options options = {.size = sizeof options,
                           .label = turns->declaration->groups[bucket->first_group].name};
    shc_call call = {.kind = SHC_CALL_REDUCE_SCATTER_MANY,
                     .buffers = turns->buffers,
                     .dtype = dtype,
                     .op = turns->declaration->config.gradient_op,
                     .options = &options,
                     .site = turns->site};
    for (const shc_flat *flat = first_flat(turns, turns->bucket);
         flat < end_flat(turns, turns->bucket); flat++) {
        if (flat->dtype == dtype) {
            const shc_block *block =
                turn != NULL ? turn->blocks[flat->group - bucket->first_group] : NULL;
            turns->buffers[call.buffer_count++] = (shc_buffer){
                .send = (block != NULL ? block->memory : turns->zeros) + flat->gradient_offset,
                .recv = shards + flat->gradient_shard_offset,
                .count = flat->shard_elements};
            options.output_dtype = flat->gradient_dtype;
        }
    }
    return call.buffer_count > 0 ? shc_request_post(turns->comm, &call, &turns->reductions[dtype])
                                 : SHC_OK;
}

static shc_status launch(shc_turns *turns, int64_t number)
{
    bool present =
        turns->launched < turns->closed && held_turn(turns, turns->launched)->number == number;
    const shc_turn *turn = present ? held_turn(turns, turns->launched++) : NULL;
    turns->bucket = bucket_of(turns, number);
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        SHC_TRY(post_reduction(turns, turn, dtype));
    }
    return SHC_OK;
}

static void add_to_shards(const shc_turns *turns, int bucket)
{
    for (const shc_flat *flat = first_flat(turns, bucket); flat < end_flat(turns, bucket); flat++) {
        shc_dtype dtype = flat->gradient_dtype;
        char *shard = turns->gradient_shards + flat->gradient_shard_offset;
        shc_kernel_input inputs[] = {{shard, dtype},
                                     {turns->addends + flat->gradient_shard_offset, dtype}};
        if (dtype != SHC_DTYPE_DEFAULT) {
            turns->comm->device.reduce(&(shc_reduction){.output = shard,
                                                        .output_dtype = dtype,
                                                        .op = SHC_SUM,
                                                        .inputs = inputs,
                                                        .input_count = 2,
                                                        .divisor = 1,
                                                        .scale = 1,
                                                        .elements = flat->shard_elements});
        }
    }
}

static void retire(shc_turns *turns)
{
    if (turns->is_written[turns->bucket]) {
        add_to_shards(turns, turns->bucket);
    }
    turns->is_written[turns->bucket] = true;
    turns->reduced++;
    turns->bucket = -1;
    turns->retired = turns->launched;
}

static shc_status collect_reductions(shc_turns *turns, bool *moved)
{
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        shc_request **request = &turns->reductions[dtype];
        if (*request != NULL && !(*request)->done) {
            return SHC_OK;
        }
        SHC_TRY(*request != NULL ? shc_request_finish(request) : SHC_OK);
    }
    retire(turns);
    *moved = true;
    return SHC_OK;
}

static shc_status advance(shc_service *service, bool *moved)
{
    shc_turns *turns = (shc_turns *)service;
    if (turns->bucket >= 0) {
        SHC_TRY(collect_reductions(turns, moved));
    }
    /* Calls end in order, so the turn before this vote has just been retired if it was not yet. */
    if (turns->vote != NULL && turns->vote->done) {
        *moved = true;
        SHC_TRY(shc_request_finish(&turns->vote));
        if (turns->ballot == FINISHED) {
            turns->finishing = false;
            return SHC_OK;
        }
        SHC_TRY(launch(turns, turns->ballot));
    }
    if (turns->vote == NULL && (turns->launched < turns->closed || turns->finishing)) {
        *moved = true;
        return post_vote(turns);
    }
    return SHC_OK;
}

static bool is_busy(const shc_service *service)
{
    const shc_turns *turns = (const shc_turns *)service;
    return turns->retired < turns->closed || turns->finishing;
}

/* ---- The caller's side ---- */

static void empty_oldest(shc_turns *turns)
{
    shc_turn *turn = held_turn(turns, turns->emptied++);
    const shc_bucket *bucket = &turns->layout->buckets[bucket_of(turns, turn->number)];
    turn->members = 0;
    for (int seat = 0; seat < bucket->end_group - bucket->first_group; seat++) {
        turn->has[seat] = false;
        shc_pool_give(&turn->blocks[seat]);
    }
}

static bool is_full(const shc_turns *turns)
{
    return turns->closed - turns->emptied == SHC_HELD_TURNS;
}

static bool oldest_is_retired(const shc_comm *comm, const void *argument)
{
    (void)comm;
    const shc_turns *turns = argument;
    return turns->emptied < turns->retired;
}

shc_status shc_turns_make_room(shc_turns *turns)
{
    if (is_full(turns)) {
        SHC_TRY(shc_progress_until(turns->comm, oldest_is_retired, turns));
        empty_oldest(turns);
    }
    return shc_fault_status(turns->comm);
}

/* The turn that is being filled, or NULL. */
static shc_turn *open_turn(shc_turns *turns)
{
    shc_turn *turn = held_turn(turns, turns->closed);
    return !is_full(turns) && turn->members > 0 ? turn : NULL;
}

shc_status shc_turns_submit(shc_turns *turns, int group, shc_block **block)
{
    int bucket_count = turns->layout->bucket_count;
    int index = turns->layout->groups[group].bucket;
    const shc_bucket *bucket = &turns->layout->buckets[index];
    int seat = group - bucket->first_group;
    const shc_turn *open = open_turn(turns);
    turns->site = shc_recorder_site(turns->comm->engine->recorder);
    turns->closed += open != NULL && (bucket_of(turns, open->number) != index || open->has[seat]);
    SHC_TRY(shc_turns_make_room(turns));

    shc_turn *turn = held_turn(turns, turns->closed);
    if (turn->members == 0) {
        turn->number = turns->next_number +
                       (index - bucket_of(turns, turns->next_number) + bucket_count) % bucket_count;
        turns->next_number = turn->number + 1;
    }
    turn->has[seat] = true;
    turn->blocks[seat] = *block;
    *block = NULL;
    turns->closed += ++turn->members == bucket->members;
    return SHC_OK;
}

static bool has_finished(const shc_comm *comm, const void *turns)
{
    (void)comm;
    return !((const shc_turns *)turns)->finishing;
}

static void zero_shards(const shc_turns *turns, int bucket)
{
    for (const shc_flat *flat = first_flat(turns, bucket); flat < end_flat(turns, bucket); flat++) {
        turns->comm->device.zero(turns->gradient_shards + flat->gradient_shard_offset,
                                 flat->shard_elements * shc_dtype_bytes(flat->gradient_dtype));
    }
}

shc_status shc_turns_finish(shc_turns *turns)
{
    turns->closed += open_turn(turns) != NULL;
    turns->finishing = true;
    turns->site = shc_recorder_site(turns->comm->engine->recorder);
    SHC_TRY(shc_progress_until(turns->comm, has_finished, turns));
    turns->next_number = 0;
    while (turns->emptied < turns->closed) {
        empty_oldest(turns);
    }
    for (int bucket = 0; bucket < turns->layout->bucket_count; bucket++) {
        if (!turns->is_written[bucket]) {
            zero_shards(turns, bucket);
        }
    }
    return SHC_OK;
}

void shc_turns_reset(shc_turns *turns)
{
    for (int bucket = 0; bucket < turns->layout->bucket_count; bucket++) {
        turns->is_written[bucket] = false;
    }
}

static shc_status allocate(shc_turns *turns)
{
    const shc_layout *layout = turns->layout;
    size_t groups = (size_t)turns->declaration->group_count + 1;
    turns->is_written = calloc((size_t)layout->bucket_count + 1, sizeof *turns->is_written);
    turns->buffers = calloc((size_t)layout->flat_count + 1, sizeof *turns->buffers);
    bool allocated = turns->is_written != NULL && turns->buffers != NULL;
    for (shc_turn *turn = turns->held; turn < turns->held + SHC_HELD_TURNS; turn++) {
        turn->has = calloc(groups, sizeof *turn->has);
        turn->blocks = calloc(groups, sizeof *turn->blocks);
        allocated &= turn->has != NULL && turn->blocks != NULL;
    }
    if (!allocated) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the buckets of %d groups",
                        turns->declaration->group_count);
    }
    for (int group = 0; group < turns->declaration->group_count; group++) {
        turns->zero_bytes = shc_max(turns->zero_bytes, layout->groups[group].gradient_bytes);
    }
    const shc_device *device = &turns->comm->device;
    SHC_TRY(device->allocate(turns->zero_bytes, &turns->zeros));
    SHC_TRY(device->allocate(layout->gradient_shard_bytes, &turns->addends));
    return device->allocate(layout->gradient_shard_bytes, &turns->gradient_shards);
}

shc_status shc_turns_start(shc_turns *turns, shc_comm *comm, const shc_declaration *declaration,
                           const shc_layout *layout)
{
    static const shc_service_ops ops = {.advance = advance, .is_busy = is_busy};
    *turns = (shc_turns){.service = {.ops = &ops},
                         .comm = comm,
                         .declaration = declaration,
                         .layout = layout,
                         .bucket = -1};
    SHC_TRY(allocate(turns));
    shc_engine_enter(comm->engine);
    shc_comm_add_service(comm, &turns->service);
    shc_watch_expect_own_calls(comm);
    shc_engine_leave(comm->engine);
    return SHC_OK;
}

void shc_turns_free(shc_turns *turns, const shc_device *device)
{
    if (turns->layout == NULL) {
        return;
    }
    device->free(turns->zeros, turns->zero_bytes);
    device->free(turns->addends, turns->layout->gradient_shard_bytes);
    device->free(turns->gradient_shards, turns->layout->gradient_shard_bytes);
    for (int i = 0; i < SHC_HELD_TURNS; i++) {
        free(turns->held[i].has);
        free(turns->held[i].blocks);
    }
    free(turns->is_written);
    free(turns->buffers);
}
