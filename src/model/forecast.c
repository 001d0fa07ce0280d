/* Rehearses steps on the model's own residents, pool and host copies. What needs a communicator is
 * acted out, by functions that take and give blocks just as their namesakes in gather.c, passes.c
 * and turns.c do. */
#include "model/forecast.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/relay.h"
#include "model/host_copy.h"
#include "model/residents.h"
#include "model/turns.h"

typedef struct group_blocks {
    shc_block *gathered; /* NULL for the host's copy */
    shc_block *sum;
    shc_block *sent[SHC_HELD_TURNS];
} group_blocks;

typedef struct rehearsal {
    const shc_declaration *declaration;
    const shc_layout *layout;
    shc_forecast *forecast;
    shc_pool pool;
    shc_residents residents;
    shc_host_copies host_copies;
    group_blocks *groups;
    uint64_t version;
    /* Every turn is full and none is skipped, so turn t is the t-th that is held. */
    uint64_t emptied;
    uint64_t closed;
} rehearsal;

static shc_status allocate_nothing(const shc_device *device, size_t bytes, char **memory)
{
    (void)device;
    (void)bytes;
    *memory = NULL;
    return SHC_OK;
}

static void free_nothing(const shc_device *device, void *memory, size_t bytes)
{
    (void)device;
    (void)memory;
    (void)bytes;
}

/* ---- Gathers ---- */

typedef struct read_size {
    size_t copied_bytes;
    size_t served_bytes; /* of one owner's shards, with the gaps between them */
} read_size;

/* Frozen persistent flats are left out, since a step does not refresh them. */
static read_size measure_read(const shc_layout *layout, shc_flats flats, bool persists)
{
    read_size size = {0};
    const shc_flat *first = NULL;
    for (const shc_flat *flat = flats.begin; flat < flats.end; flat++) {
        if (flat->persists == persists && (!persists || flat->span >= 0)) {
            size_t shard_bytes = flat->shard_elements * shc_dtype_bytes(flat->dtype);
            first = first != NULL ? first : flat;
            size.copied_bytes += shard_bytes * layout->shard_ranks;
            size.served_bytes = flat->shard_offset + shard_bytes - first->shard_offset;
        }
    }
    return size;
}

static shc_status start_gather(void *context, int group)
{
    rehearsal *r = context;
    size_t bytes = r->layout->groups[group].gathered_bytes;
    read_size size = measure_read(r->layout, shc_group_flats(r->layout, group), false);
    shc_host_copy copy;
    if (!shc_host_copy_take(&r->host_copies, group, r->version, bytes, &copy)) {
        SHC_TRY(shc_pool_take(&r->pool, bytes, &r->groups[group].gathered));
        r->forecast->counters.gathered_bytes += size.copied_bytes;
    } else if (copy.is_new) {
        r->forecast->host_copied_bytes += size.copied_bytes;
    } else {
        return SHC_OK;
    }
    r->forecast->served_gather_bytes += size.served_bytes;
    return SHC_OK;
}

static void drop_gather(void *context, int group)
{
    rehearsal *r = context;
    if (r->groups[group].gathered == NULL) {
        shc_host_copy_give(&r->host_copies, group);
    }
    shc_pool_give(&r->groups[group].gathered);
}

/* ---- Turns ---- */

static const shc_bucket *bucket_of(const rehearsal *r, uint64_t turn)
{
    return &r->layout->buckets[turn % (uint64_t)r->layout->bucket_count];
}

static void empty_oldest(rehearsal *r)
{
    const shc_bucket *bucket = bucket_of(r, r->emptied);
    for (int group = bucket->first_group; group < bucket->end_group; group++) {
        shc_pool_give(&r->groups[group].sent[r->emptied % SHC_HELD_TURNS]);
    }
    r->emptied++;
    r->forecast->counters.bucket_turns++;
    r->forecast->counters.reduced_bytes += bucket->bytes;
}

static void make_room(rehearsal *r)
{
    if (r->closed - r->emptied == (r->declaration->config.overlaps ? SHC_HELD_TURNS : 1)) {
        empty_oldest(r);
    }
}

/* ---- Gradients ---- */

static shc_status take_block(rehearsal *r, int group, shc_gradient_form form, shc_block **block)
{
    return shc_pool_take(&r->pool, r->layout->groups[group].gradient_bytes[form], block);
}

static shc_status hand_over(rehearsal *r, int group, shc_block **unsent)
{
    shc_block **sent = &r->groups[group].sent[r->closed % SHC_HELD_TURNS];
    if (r->layout->groups[group].is_converted) {
        SHC_TRY(take_block(r, group, SHC_GRADIENT_SENT, sent));
        shc_pool_give(unsent);
    } else {
        *sent = *unsent;
        *unsent = NULL;
    }
    r->closed += group == bucket_of(r, r->closed)->first_group;
    if (!r->declaration->config.overlaps) {
        make_room(r);
    }
    return SHC_OK;
}

static shc_status add_to_sum(rehearsal *r, int group, shc_block **view, bool is_last)
{
    shc_block **sum = &r->groups[group].sum;
    shc_block *spare = NULL;
    if (is_last && r->layout->groups[group].is_converted) {
        SHC_TRY(take_block(r, group, SHC_GRADIENT_SENT, &spare));
    }
    SHC_TRY(*sum != NULL ? SHC_OK : take_block(r, group, SHC_GRADIENT_SUM, sum));
    shc_pool_give(&spare);
    shc_pool_give(view);
    return is_last ? hand_over(r, group, sum) : SHC_OK;
}

static shc_status submit_gradients(rehearsal *r, int group, bool is_last)
{
    shc_block *view;
    make_room(r);
    SHC_TRY(take_block(r, group, SHC_GRADIENT_VIEW, &view));
    return r->layout->unsent == SHC_GRADIENT_VIEW ? hand_over(r, group, &view)
                                                  : add_to_sum(r, group, &view, is_last);
}

/* ---- Steps ---- */

static shc_status use_group(rehearsal *r, int group, bool is_backward, bool is_last)
{
    SHC_TRY(shc_residents_hold(&r->residents, group));
    shc_residents_look_ahead(&r->residents);
    if (is_backward && r->layout->groups[group].bucket >= 0) {
        SHC_TRY(submit_gradients(r, group, is_last));
    }
    shc_residents_let_go(&r->residents, group);
    shc_residents_look_ahead(&r->residents);
    return SHC_OK;
}

static void end_update(rehearsal *r)
{
    const shc_layout *layout = r->layout;
    r->version++;
    if (layout->persistent_bytes > 0) {
        shc_flats all = {layout->flats, layout->flats + layout->flat_count};
        read_size size = measure_read(layout, all, true);
        r->forecast->refreshed_bytes = size.copied_bytes;
        r->forecast->served_refresh_bytes = size.served_bytes;
    }
    shc_residents_rewind(&r->residents);
    shc_residents_look_ahead(&r->residents);
}

/* From within one update into the next, when nothing is gathered or held. */
static shc_status run_step(rehearsal *r)
{
    int groups = r->declaration->group_count;
    *r->forecast = (shc_forecast){
        .counters = {.size = sizeof(shc_model_counters),
                     .peak_live_elements = r->forecast->counters.peak_live_elements}};
    end_update(r);
    for (int left = r->declaration->config.accumulation_steps; left > 0; left--) {
        for (int group = 0; group < groups; group++) {
            SHC_TRY(use_group(r, group, false, left == 1));
        }
        for (int group = groups - 1; group >= 0; group--) {
            SHC_TRY(use_group(r, group, true, left == 1));
        }
    }
    shc_residents_drop_all(&r->residents);
    while (r->emptied < r->closed) {
        empty_oldest(r);
    }
    return SHC_OK;
}

static bool uses_results(const rehearsal *r)
{
    const shc_layout *layout = r->layout;
    bool uses = r->forecast->counters.bucket_turns > (uint64_t)layout->bucket_count;
    for (int span = 0; span < layout->span_count; span++) {
        const shc_flat *flat = &layout->flats[layout->span_flats[span]];
        uses |=
            flat->gradient[SHC_GRADIENT_RESULT].dtype != flat->gradient[SHC_GRADIENT_SHARD].dtype;
    }
    return uses;
}

static void count_memory(const rehearsal *r, const shc_replica_site *site)
{
    size_t *bytes = r->forecast->memory_bytes;
    bytes[SHC_MEMORY_SHARDS] = r->layout->shard_bytes;
    bytes[SHC_MEMORY_GRADIENT_SHARDS] = r->layout->gradient_shard_bytes;
    bytes[SHC_MEMORY_PERSISTENT] = r->layout->persistent_bytes;
    bytes[SHC_MEMORY_BUFFERS] = r->pool.bytes;
    bytes[SHC_MEMORY_RESULTS] = uses_results(r) ? r->layout->result_bytes : 0;
    bytes[SHC_MEMORY_HOST_COPY] = r->host_copies.segment_bytes / (size_t)site->local_ranks;
    bytes[SHC_MEMORY_READ_CACHE] =
        shc_desk_bytes_at(site->local_ranks, site->spans_hosts, site->settings);
    for (shc_memory_use kind = 0; kind < SHC_MEMORY_USES; kind++) {
        r->forecast->counters.peak_bytes += bytes[kind];
    }
}

static shc_status rehearse(rehearsal *r, const shc_replica_site *site)
{
    int groups = r->declaration->group_count;
    size_t host_copy_bytes = r->declaration->config.host_copy_bytes;
    r->groups = calloc((size_t)groups + 1, sizeof *r->groups);
    if (r->groups == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a forecast of %d groups", groups);
    }
    if (host_copy_bytes > 0 && site->local_ranks > 1) {
        SHC_TRY(shc_host_copies_imagine(&r->host_copies, host_copy_bytes, groups));
    }
    shc_layout_announce(r->layout, groups, &r->pool);
    SHC_TRY(shc_residents_start(&r->residents));
    SHC_TRY(run_step(r));
    SHC_TRY(run_step(r));
    count_memory(r, site);
    return SHC_OK;
}

static shc_status check_size(const shc_declaration *declaration)
{
    if (declaration->group_count > SHC_FORECAST_MOST_GROUPS) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "the model has %d groups, and the limit for a forecast is %d",
                        declaration->group_count, SHC_FORECAST_MOST_GROUPS);
    }
    size_t most = shc_min(SHC_FORECAST_MOST_USES / shc_max((size_t)declaration->group_count, 1),
                          SHC_FORECAST_MOST_ELEMENTS / shc_max(declaration->elements, 1));
    if ((size_t)declaration->config.accumulation_steps > most) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "there are %d accumulation steps, and the limit for a forecast of this "
                        "model is %zu",
                        declaration->config.accumulation_steps, most);
    }
    return SHC_OK;
}

static shc_status check_declaration(const shc_declaration *declaration)
{
    SHC_TRY(check_size(declaration));
    for (int group = 0; group < declaration->group_count; group++) {
        if (declaration->groups[group].has_ties) {
            return shc_fail(SHC_ERR_UNSUPPORTED,
                            "group \"%s\" has tied parameters, which a forecast does not follow",
                            declaration->groups[group].name);
        }
    }
    return SHC_OK;
}

shc_status shc_forecast_step(const shc_declaration *declaration, const shc_layout *layout,
                             const shc_replica_site *site, shc_forecast *forecast)
{
    static const shc_device_ops nothing = {.allocate = allocate_nothing, .free = free_nothing};
    static const shc_device nowhere = {.ops = &nothing};
    static const shc_residents_ops ops = {.gather = start_gather, .drop = drop_gather};
    *forecast = (shc_forecast){0};
    SHC_TRY(check_declaration(declaration));
    rehearsal r = {.declaration = declaration,
                   .layout = layout,
                   .forecast = forecast,
                   .pool.device = &nowhere,
                   .residents = {declaration, layout, &ops, &r, .counters = &forecast->counters}};
    shc_status status = rehearse(&r, site);
    shc_residents_free(&r.residents);
    shc_pool_clear(&r.pool);
    free(r.host_copies.directory);
    free(r.groups);
    return status;
}

shc_bucket_tasks shc_forecast_bucket(const shc_declaration *declaration, const shc_layout *layout,
                                     int bucket, shc_dtype dtype, int replicas)
{
    shc_op op = declaration->config.gradient_op;
    shc_bucket_tasks tasks = {{SHC_REDUCE_SCATTER, dtype, dtype, op, 0},
                              {SHC_ALL_REDUCE, dtype, dtype, op, 0}};
    const shc_flat *first = NULL;
    shc_flats flats = shc_bucket_flats(layout, bucket);
    for (const shc_flat *flat = flats.begin; flat < flats.end; flat++) {
        if (flat->span < 0 || flat->dtype != dtype) {
            continue;
        }
        first = first != NULL ? first : flat;
        shc_dtype result = flat->gradient[SHC_GRADIENT_RESULT].dtype;
        size_t bytes_before = flat->gradient[SHC_GRADIENT_RESULT].offset -
                              first->gradient[SHC_GRADIENT_RESULT].offset;
        size_t with_gaps = bytes_before / shc_dtype_size(result) + flat->shard_elements;
        tasks.within_replica.dtype = flat->gradient[SHC_GRADIENT_SENT].dtype;
        tasks.within_replica.output_dtype = result;
        tasks.within_replica.block_elements += flat->shard_elements;
        tasks.between_replicas = (shc_task){SHC_ALL_REDUCE, result, result, op,
                                            shc_all_reduce_block_elements(with_gaps, replicas)};
    }
    return tasks;
}
