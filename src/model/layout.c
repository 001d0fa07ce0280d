/* Lays out flats, shards and buckets. */
#include "model/layout.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "model/persistence.h"

/* Small, since a flat is padded by up to this much for every rank. */
enum {
    SHARD_UNIT_BYTES = 16
};

/* Takes `bytes` from the end of a buffer, and returns their offset. */
static size_t claim(size_t *end, size_t bytes)
{
    size_t offset = *end;
    *end += shc_round_up(bytes, SHC_VIEW_ALIGNMENT);
    return offset;
}

static shc_dtype gradient_dtype(const shc_model_config *config, shc_dtype dtype)
{
    if (shc_dtype_is_half(dtype) && config->gradient_dtype == SHC_F32) {
        return SHC_F32;
    }
    return shc_dtype_is_float(dtype) ? dtype : SHC_DTYPE_DEFAULT;
}

/* Starts a flat with parameter `first`, and puts in it the rest of the group that belongs there. */
static void add_flat(shc_layout *layout, const shc_declaration *declaration, const bool *persists,
                     int first, size_t ranks)
{
    const shc_parameter *parameters = declaration->parameters;
    shc_dtype dtype = parameters[first].dtype;
    size_t element_bytes = shc_dtype_size(dtype);
    size_t end = 0;
    int last = first;
    for (int p = first; p >= 0; p = parameters[p].next_in_group) {
        if (parameters[p].dtype == dtype && persists[p] == persists[first]) {
            size_t start = end;
            end += shc_round_up(parameters[p].elements, SHC_VIEW_ALIGNMENT / element_bytes);
            layout->slots[p] =
                (shc_slot){.flat = layout->flat_count, .start = start, .padded_end = end};
            last = p;
        }
    }
    size_t shard_elements =
        shc_round_up(shc_divide_up(shc_max(end, 1), ranks), SHARD_UNIT_BYTES / element_bytes);
    layout->slots[last].padded_end = shard_elements * ranks;
    layout->flats[layout->flat_count++] =
        (shc_flat){.group = parameters[first].group,
                   .dtype = dtype,
                   .gradient_dtype = gradient_dtype(&declaration->config, dtype),
                   .persists = persists[first],
                   .shard_elements = shard_elements};
}

static void add_flats(shc_layout *layout, const shc_declaration *declaration, const bool *persists,
                      size_t ranks)
{
    for (int p = 0; p < declaration->parameter_count; p++) {
        layout->slots[p].flat = -1;
        layout->persistent_parameters += persists[p];
        layout->persistent_elements += persists[p] ? declaration->parameters[p].elements : 0;
    }
    for (int group = 0; group < declaration->group_count; group++) {
        int first_flat = layout->flat_count;
        for (int p = declaration->groups[group].first_parameter; p >= 0;
             p = declaration->parameters[p].next_in_group) {
            if (layout->slots[p].flat < 0) {
                add_flat(layout, declaration, persists, p, ranks);
            }
        }
        layout->groups[group] = (shc_group_layout){
            .first_flat = first_flat, .flat_count = layout->flat_count - first_flat, .bucket = -1};
    }
}

/* Places the flats that persist, or those that do not. What one gather needs ends up together. */
static void place_flats(shc_layout *layout, bool persistent, size_t ranks)
{
    for (shc_flat *flat = layout->flats; flat < layout->flats + layout->flat_count; flat++) {
        if (flat->persists != persistent) {
            continue;
        }
        shc_group_layout *group = &layout->groups[flat->group];
        size_t shard_bytes = flat->shard_elements * shc_dtype_bytes(flat->dtype);
        flat->shard_offset = claim(&layout->shard_bytes, shard_bytes);
        flat->gathered_offset = claim(
            persistent ? &layout->persistent_bytes : &group->gathered_bytes, shard_bytes * ranks);
        if (flat->gradient_dtype != SHC_DTYPE_DEFAULT) {
            flat->gradient_shard_offset =
                claim(&layout->gradient_shard_bytes,
                      flat->shard_elements * shc_dtype_bytes(flat->gradient_dtype));
            flat->gradient_offset = claim(&group->gradient_bytes, shard_bytes * ranks);
        }
    }
}

static void fill_buckets(shc_layout *layout, const shc_declaration *declaration)
{
    shc_bucket *bucket = NULL;
    for (int g = declaration->group_count - 1; g >= 0; g--) {
        shc_group_layout *group = &layout->groups[g];
        if (group->gradient_bytes == 0) {
            continue;
        }
        if (bucket == NULL ||
            bucket->bytes + group->gradient_bytes > declaration->config.bucket_bytes) {
            bucket = &layout->buckets[layout->bucket_count++];
            bucket->end_group = g + 1;
        }
        bucket->first_group = g;
        bucket->members++;
        bucket->bytes += group->gradient_bytes;
        group->bucket = layout->bucket_count - 1;
    }
}

shc_status shc_layout_build(shc_layout *layout, const shc_declaration *declaration, int ranks)
{
    size_t parameters = (size_t)declaration->parameter_count + 1;
    size_t groups = (size_t)declaration->group_count + 1;
    layout->flats = calloc(parameters, sizeof *layout->flats);
    layout->slots = calloc(parameters, sizeof *layout->slots);
    layout->groups = calloc(groups, sizeof *layout->groups);
    layout->buckets = calloc(groups, sizeof *layout->buckets);
    bool *persists = calloc(parameters, sizeof *persists);
    if (layout->flats == NULL || layout->slots == NULL || layout->groups == NULL ||
        layout->buckets == NULL || persists == NULL) {
        free(persists);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the layout of %d parameters",
                        declaration->parameter_count);
    }
    shc_persistence_decide(declaration, persists);
    add_flats(layout, declaration, persists, (size_t)ranks);
    free(persists);
    place_flats(layout, true, (size_t)ranks);
    place_flats(layout, false, (size_t)ranks);
    fill_buckets(layout, declaration);
    return SHC_OK;
}

void shc_layout_free(shc_layout *layout)
{
    free(layout->flats);
    free(layout->slots);
    free(layout->groups);
    free(layout->buckets);
}
