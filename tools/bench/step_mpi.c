/* The baseline: the same step on MPI's collectives.
 *
 * Each group is one flat buffer, and the persistent parameters together are one more. Gathers land
 * in place, gradients are written in place, and all memory is allocated once. The calls are the
 * blocking ones: the step has no computation to overlap, and those are the ones that MPI libraries
 * tune. A flat buffer larger than a bucket is cut into pieces, each of which is sharded by itself,
 * because MPI's temporaries are as large as its calls.
 *
 * shardcoll's backward pass finds the last groups of the forward one in the host's copy. So the
 * baseline keeps as many as that could hold, side by side. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bench/step.h"

enum {
    /* Up to this size, a copy costs less than a call. */
    SMALL_CALL_BYTES = 1 << 20,
    LARGEST_CALL_BYTES = 1 << 30,
    TRIALS = 3
};

/* `pieces` times, a block for each rank. */
typedef struct flat_buffer {
    size_t pieces;
    size_t block_bytes;
    size_t shard_offset;  /* of this rank's blocks, in both kinds of shard */
    size_t bucket_offset; /* of its gradient, in its bucket */
    size_t gathered_offset;
    bool is_kept; /* from the forward pass */
} flat_buffer;

typedef struct mpi_model {
    const step_plan *plan;
    const baseline_arithmetic *arithmetic;
    size_t rank;
    size_t ranks;
    flat_buffer *flats; /* by group, and then the persistent one */
    size_t *offsets;    /* of each parameter, in its flat buffer */
    int *counts;        /* by rank, for MPI_Reduce_scatter() */
    bool uses_block_form;
    bool has_gradients;

    char *shard;
    char *gradient_shard;
    char *persistent;
    char *persistent_gradients;
    char *gathered;
    char *bucket;
    char *staging;
} mpi_model;

static const flat_buffer *persistent_flat(const mpi_model *model)
{
    return &model->flats[model->plan->list->group_count];
}

static const flat_buffer *flat_of(const mpi_model *model, int parameter)
{
    return step_plan_persists(model->plan, parameter)
               ? persistent_flat(model)
               : &model->flats[model->plan->list->entries[parameter].group];
}

static size_t shard_bytes(const flat_buffer *flat)
{
    return flat->pieces * flat->block_bytes;
}

static int count_of(const mpi_model *model, size_t bytes)
{
    return (int)(bytes / shc_dtype_size(model->plan->dtype));
}

/* Buckets fill from the last group, so a bucket's first group closes it. */
static bool closes_bucket(const step_plan *plan, int group)
{
    return group == 0 || plan->groups[group - 1].bucket != plan->groups[group].bucket;
}

static flat_buffer cut(const mpi_model *model, size_t bytes)
{
    size_t call_bytes = shc_max(model->plan->config.bucket_bytes, SMALL_CALL_BYTES);
    size_t pieces = shc_max(shc_divide_up(bytes, shc_min(call_bytes, LARGEST_CALL_BYTES)), 1);
    size_t block_bytes = shc_divide_up(bytes, pieces * model->ranks);
    return (flat_buffer){.pieces = pieces,
                         .block_bytes = shc_round_up(block_bytes, SHC_CACHE_LINE)};
}

static void place_parameters(mpi_model *model)
{
    const parameter_list *list = model->plan->list;
    size_t persistent_bytes = 0;
    for (int group = 0; group < list->group_count; group++) {
        size_t sharded_bytes = 0;
        for (int i = list->groups[group].first; i < list->groups[group].end; i++) {
            size_t *used = step_plan_persists(model->plan, i) ? &persistent_bytes : &sharded_bytes;
            model->offsets[i] = *used;
            *used += step_plan_view_bytes(model->plan, i);
        }
        model->flats[group] = cut(model, sharded_bytes);
    }
    model->flats[list->group_count] = cut(model, persistent_bytes);
}

/* Zeroed, so that the padding is, and so that no page is first touched in a step. */
static shc_status allocate(char **memory, size_t bytes)
{
    *memory = aligned_alloc(SHC_VIEW_ALIGNMENT, shc_round_up(bytes + 1, SHC_VIEW_ALIGNMENT));
    if (*memory == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a buffer of %zu bytes", bytes);
    }
    memset(*memory, 0, bytes);
    return SHC_OK;
}

static shc_status place_buffers(mpi_model *model)
{
    int groups = model->plan->list->group_count;
    size_t owned_bytes = 0;
    size_t group_bytes = 0;
    size_t kept_bytes = 0;
    size_t filled_bytes = 0;
    size_t bucket_bytes = 0;
    for (int group = 0; group < groups; group++) {
        flat_buffer *flat = &model->flats[group];
        flat->shard_offset = owned_bytes;
        flat->bucket_offset = closes_bucket(model->plan, group) ? 0 : filled_bytes;
        owned_bytes += shard_bytes(flat);
        filled_bytes = flat->bucket_offset + shard_bytes(flat) * model->ranks;
        flat->gathered_offset = kept_bytes;
        size_t end =
            shc_round_up(kept_bytes + shard_bytes(flat) * model->ranks, SHC_VIEW_ALIGNMENT);
        kept_bytes = group >= model->plan->first_kept_group ? end : 0;
        group_bytes = shc_max(group_bytes, end);
        bucket_bytes = shc_max(bucket_bytes, filled_bytes);
    }
    size_t persistent_bytes = shard_bytes(persistent_flat(model));
    model->flats[groups].shard_offset = owned_bytes;
    SHC_TRY(allocate(&model->shard, owned_bytes + persistent_bytes));
    SHC_TRY(allocate(&model->gradient_shard, owned_bytes + persistent_bytes));
    SHC_TRY(allocate(&model->persistent, persistent_bytes * model->ranks));
    SHC_TRY(allocate(&model->persistent_gradients, persistent_bytes * model->ranks));
    SHC_TRY(allocate(&model->gathered, group_bytes));
    SHC_TRY(allocate(&model->bucket, bucket_bytes));
    return allocate(&model->staging, SMALL_CALL_BYTES);
}

static void gather(const mpi_model *model, const flat_buffer *flat, char *whole)
{
    int count = count_of(model, flat->block_bytes);
    MPI_Datatype type = model->arithmetic->mpi_type;
    for (size_t done = 0; done < shard_bytes(flat); done += flat->block_bytes) {
        MPI_Allgather(model->shard + flat->shard_offset + done, count, type,
                      whole + done * model->ranks, count, type, MPI_COMM_WORLD);
    }
}

static void reduce(const mpi_model *model, const flat_buffer *flat, const char *whole)
{
    int count = count_of(model, flat->block_bytes);
    MPI_Datatype type = model->arithmetic->mpi_type;
    MPI_Op sum = model->arithmetic->mpi_op;
    for (size_t rank = 0; rank < model->ranks; rank++) {
        model->counts[rank] = count;
    }
    for (size_t done = 0; done < shard_bytes(flat); done += flat->block_bytes) {
        const char *piece = whole + done * model->ranks;
        char *block = model->gradient_shard + flat->shard_offset + done;
        if (model->uses_block_form) {
            MPI_Reduce_scatter_block(piece, block, count, type, sum, MPI_COMM_WORLD);
        } else {
            MPI_Reduce_scatter(piece, block, model->counts, type, sum, MPI_COMM_WORLD);
        }
    }
}

/* MPI has two calls for this, with different algorithms. Which is faster depends on the library
 * and on the job, so both are tried on a piece of the largest group. */
static void choose_reduction(mpi_model *model, const contest *match)
{
    flat_buffer piece = model->flats[model->plan->largest_group];
    piece.pieces = 1;
    double best_seconds[2] = {INFINITY, INFINITY};
    for (int trial = 0; trial < 2 * TRIALS; trial++) {
        model->uses_block_form = trial % 2;
        stopwatch watch = contest_start_clock(match, SIDE_MPI);
        reduce(model, &piece, model->bucket);
        double *best = &best_seconds[model->uses_block_form];
        *best = fmin(*best, contest_stop_clock(match, &watch).seconds);
    }
    model->uses_block_form = best_seconds[true] < best_seconds[false];
}

static const char *reduction_name(const void *state)
{
    const mpi_model *model = state;
    return model->uses_block_form ? "MPI_Reduce_scatter_block" : "MPI_Reduce_scatter";
}

/* Reduces consecutive small groups in one call, for which their blocks are sorted by rank. */
static void reduce_together(const mpi_model *model, const flat_buffer *first,
                            const flat_buffer *end)
{
    flat_buffer packed = {.pieces = 1,
                          .block_bytes = end->shard_offset - first->shard_offset,
                          .shard_offset = first->shard_offset};
    char *to = model->staging;
    for (size_t rank = 0; rank < model->ranks; rank++) {
        for (const flat_buffer *flat = first; flat < end; flat++) {
            const char *block = model->bucket + flat->bucket_offset + rank * flat->block_bytes;
            to = mempcpy(to, block, flat->block_bytes);
        }
    }
    reduce(model, &packed, model->staging);
}

static void reduce_bucket(const mpi_model *model, int first_group)
{
    int end_group = first_group + 1;
    while (end_group < model->plan->list->group_count && !closes_bucket(model->plan, end_group)) {
        end_group++;
    }
    for (const flat_buffer *flat = &model->flats[first_group]; flat < &model->flats[end_group];) {
        const flat_buffer *end = flat + 1;
        while (end < &model->flats[end_group] &&
               (end[1].shard_offset - flat->shard_offset) * model->ranks <= SMALL_CALL_BYTES) {
            end++;
        }
        if (end - flat > 1) {
            reduce_together(model, flat, end);
        } else {
            reduce(model, flat, model->bucket + flat->bucket_offset);
        }
        flat = end;
    }
}

static shc_status create(const contest *match, const step_plan *plan, void **created)
{
    mpi_model *model = calloc(1, sizeof *model);
    *created = model;
    if (model != NULL) {
        model->flats = calloc((size_t)plan->list->group_count + 1, sizeof *model->flats);
        model->offsets = calloc((size_t)plan->list->count, sizeof *model->offsets);
        model->counts = calloc((size_t)match->job.ranks, sizeof *model->counts);
    }
    if (model == NULL || model->flats == NULL || model->offsets == NULL || model->counts == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the baseline's layout");
    }
    model->plan = plan;
    model->arithmetic = &match->arithmetic;
    model->rank = (size_t)match->job.rank;
    model->ranks = (size_t)match->job.ranks;
    place_parameters(model);
    SHC_TRY(place_buffers(model));
    choose_reduction(model, match);
    return SHC_OK;
}

static shc_status destroy(void *state)
{
    mpi_model *model = state;
    void *const parts[] = {model->flats,
                           model->offsets,
                           model->counts,
                           model->shard,
                           model->gradient_shard,
                           model->persistent,
                           model->persistent_gradients,
                           model->gathered,
                           model->bucket,
                           model->staging,
                           model};
    for (size_t i = 0; i < SHC_COUNT_OF(parts); i++) {
        free(parts[i]);
    }
    return SHC_OK;
}

static shc_status do_nothing(void *state, int group)
{
    (void)state;
    (void)group;
    return SHC_OK;
}

static shc_status acquire(void *state, int group)
{
    mpi_model *model = state;
    flat_buffer *flat = &model->flats[group];
    if (!flat->is_kept) {
        gather(model, flat, model->gathered + flat->gathered_offset);
    }
    flat->is_kept = !flat->is_kept && group >= model->plan->first_kept_group;
    return SHC_OK;
}

static shc_status find_data(void *state, int parameter, const void **data)
{
    mpi_model *model = state;
    char *whole = step_plan_persists(model->plan, parameter)
                      ? model->persistent
                      : model->gathered + flat_of(model, parameter)->gathered_offset;
    *data = whole + model->offsets[parameter];
    return SHC_OK;
}

static shc_status find_gradient(void *state, int parameter, void **gradient)
{
    mpi_model *model = state;
    char *whole = step_plan_persists(model->plan, parameter)
                      ? model->persistent_gradients
                      : model->bucket + flat_of(model, parameter)->bucket_offset;
    *gradient = whole + model->offsets[parameter];
    return SHC_OK;
}

static shc_status submit_gradients(void *state, int group)
{
    mpi_model *model = state;
    model->has_gradients = true;
    if (closes_bucket(model->plan, group)) {
        reduce_bucket(model, group);
    }
    return SHC_OK;
}

static shc_status begin_update(void *state)
{
    mpi_model *model = state;
    if (model->has_gradients) {
        reduce(model, persistent_flat(model), model->persistent_gradients);
    }
    model->has_gradients = false;
    return SHC_OK;
}

/* Run r is the parameter's part of this rank's block in piece r. */
static shc_status parameter_span(void *state, int parameter, int run, shc_span *span, bool *more)
{
    mpi_model *model = state;
    const flat_buffer *flat = flat_of(model, parameter);
    size_t element_bytes = shc_dtype_size(model->plan->dtype);
    size_t start = model->offsets[parameter];
    size_t end = start + model->plan->list->entries[parameter].elements * element_bytes;
    size_t block = ((size_t)run * model->ranks + model->rank) * flat->block_bytes;
    size_t from = shc_max(start, block);
    size_t to = shc_min(end, block + flat->block_bytes);
    if (from < to) {
        size_t offset = flat->shard_offset + (size_t)run * flat->block_bytes + (from - block);
        span->data = model->shard + offset;
        span->gradient = model->gradient_shard + offset;
        span->first = (from - start) / element_bytes;
        span->elements = (to - from) / element_bytes;
    }
    *more = (size_t)run + 1 < flat->pieces;
    return SHC_OK;
}

static shc_status end_update(void *state)
{
    mpi_model *model = state;
    gather(model, persistent_flat(model), model->persistent);
    return SHC_OK;
}

const step_side step_on_mpi = {
    .create = create,
    .destroy = destroy,
    .prefetch = do_nothing,
    .acquire = acquire,
    .release = do_nothing,
    .data = find_data,
    .gradient = find_gradient,
    .submit_gradients = submit_gradients,
    .begin_update = begin_update,
    .parameter_span = parameter_span,
    .end_update = end_update,
    .reduction_name = reduction_name,
};
