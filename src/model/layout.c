/* Lays out flats, shards and buckets. */
#include "model/layout.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "model/choices.h"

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

/* ---- Flats ---- */

/* Starts a flat with parameter `first`, and puts in it the rest of the group that belongs there. */
static shc_status add_flat(shc_layout *layout, const shc_declaration *declaration, int first)
{
    const shc_parameter *parameters = declaration->parameters;
    const shc_parameter *leader = &parameters[first];
    const shc_group *group = &declaration->groups[leader->group];
    size_t element_bytes = shc_dtype_size(leader->dtype);
    size_t end = 0;
    int last = first;
    for (int p = first; p >= 0; p = parameters[p].next_in_group) {
        if (shc_is_tied(declaration, p) || parameters[p].dtype != leader->dtype ||
            parameters[p].persists != leader->persists) {
            continue;
        }
        if (parameters[p].is_frozen == leader->is_frozen) {
            size_t start = end;
            end += shc_round_up(parameters[p].elements, SHC_VIEW_ALIGNMENT / element_bytes);
            layout->slots[p] = (shc_slot){layout->flat_count, start, end};
            last = p;
        } else if ((group->flags & SHC_GROUP_CONTIGUOUS) != 0) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "group \"%s\" is contiguous, but only one of its parameters \"%s\" and "
                            "\"%s\" is frozen: freeze both, or neither",
                            group->name, leader->name, parameters[p].name);
        }
    }
    size_t shard_elements = shc_round_up(shc_divide_up(shc_max(end, 1), layout->shard_ranks),
                                         SHARD_UNIT_BYTES / element_bytes);
    layout->slots[last].padded_end = shard_elements * layout->shard_ranks;
    if (!leader->is_frozen) {
        layout->span_flats[layout->span_count++] = layout->flat_count;
    }
    layout->flats[layout->flat_count++] =
        (shc_flat){.group = leader->group,
                   .dtype = leader->dtype,
                   .persists = leader->persists,
                   .span = leader->is_frozen ? -1 : layout->span_count - 1,
                   .shard_elements = shard_elements};
    return SHC_OK;
}

static shc_status add_group(shc_layout *layout, const shc_declaration *declaration, int number)
{
    shc_group_layout *group = &layout->groups[number];
    *group = (shc_group_layout){.first_flat = layout->flat_count, .bucket = -1};
    for (int p = declaration->groups[number].first_parameter; p >= 0;
         p = declaration->parameters[p].next_in_group) {
        const shc_parameter *parameter = &declaration->parameters[p];
        if (shc_is_tied(declaration, p)) {
            continue;
        }
        SHC_TRY(layout->slots[p].flat < 0 ? add_flat(layout, declaration, p) : SHC_OK);
        layout->persistent_parameters += parameter->persists;
        *(parameter->persists ? &layout->persistent_elements : &group->gathered_elements) +=
            parameter->elements;
    }
    group->flat_count = layout->flat_count - group->first_flat;
    return SHC_OK;
}

static shc_status add_flats(shc_layout *layout, const shc_declaration *declaration)
{
    for (int p = 0; p < declaration->parameter_count; p++) {
        layout->slots[p].flat = -1;
    }
    for (int group = 0; group < declaration->group_count; group++) {
        SHC_TRY(add_group(layout, declaration, group));
    }
    for (int p = 0; p < declaration->parameter_count; p++) {
        layout->slots[p] = layout->slots[declaration->parameters[p].original];
    }
    return SHC_OK;
}

/* What one read needs ends up together: the persistent flats that are trained, the frozen ones, and
 * then the rest of each group. */
static void place_flats(shc_layout *layout)
{
    for (int pass = 0; pass < 3; pass++) {
        for (shc_flat *flat = layout->flats; flat < layout->flats + layout->flat_count; flat++) {
            if (pass != (!flat->persists ? 2 : flat->span < 0)) {
                continue;
            }
            size_t shard_bytes = flat->shard_elements * shc_dtype_bytes(flat->dtype);
            flat->shard_offset = claim(&layout->shard_bytes, shard_bytes);
            flat->gathered_offset =
                claim(flat->persists ? &layout->persistent_bytes
                                     : &layout->groups[flat->group].gathered_bytes,
                      shard_bytes * layout->shard_ranks);
        }
    }
    layout->persistent_bytes = layout->shard_ranks > 1 ? layout->persistent_bytes : 0;
}

/* ---- Gradients ---- */

static shc_dtype or_own(shc_dtype chosen, shc_dtype own)
{
    return chosen == SHC_DTYPE_DEFAULT || own == SHC_F64 ? own : chosen;
}

/* A reduction widens its inputs by itself. Within one host, it gains nothing by a narrow result. */
static void choose_dtypes(const shc_layout *layout, const shc_model_config *config,
                          bool spans_hosts, shc_flat *flat)
{
    shc_dtype sum = or_own(config->gradient_dtype, flat->dtype);
    shc_dtype communicated = or_own(config->communication_dtype, flat->dtype);
    bool is_narrow = shc_dtype_is_half(communicated);
    flat->gradient[SHC_GRADIENT_VIEW].dtype = flat->dtype;
    flat->gradient[SHC_GRADIENT_SUM].dtype = sum;
    flat->gradient[SHC_GRADIENT_SENT].dtype =
        is_narrow ? communicated : flat->gradient[layout->unsent].dtype;
    /* Unscaled in f16, small gradients would vanish, which is what the scale is there to stop. */
    bool scales_loss = config->loss_scale != 1 || config->loss_scale_window != 0;
    shc_dtype shard = sum == SHC_F16 && scales_loss ? SHC_F32 : sum;
    flat->gradient[SHC_GRADIENT_RESULT].dtype = is_narrow && !spans_hosts ? shard : communicated;
    flat->gradient[SHC_GRADIENT_SHARD].dtype = shard;
}

/* Whatever travels in 16 bits has the size of one pass's gradient, divided by the predivide factor.
 * The rest of the scale waits until it is wide again. */
static void choose_factors(const shc_layout *layout, const shc_model_config *config, shc_flat *flat)
{
    double whole = config->gradient_op == SHC_AVG ? 1.0 / config->accumulation_steps : 1;
    double narrow = (layout->unsent == SHC_GRADIENT_SUM ? whole : 1) / config->predivide_factor;
    shc_dtype result = flat->gradient[SHC_GRADIENT_RESULT].dtype;
    shc_dtype shard = flat->gradient[SHC_GRADIENT_SHARD].dtype;
    bool widens_late = shc_dtype_is_half(result) && shard != result && shard != SHC_F16;
    double when_sent = shc_flat_is_converted(layout, flat) ? narrow : 1;
    double when_reduced = widens_late ? narrow : whole;
    flat->gradient[SHC_GRADIENT_SENT].factor = when_sent;
    flat->gradient[SHC_GRADIENT_RESULT].factor = when_reduced / when_sent;
    flat->gradient[SHC_GRADIENT_SHARD].factor = whole / when_reduced;
}

static void place_form(shc_flat *flat, shc_gradient_form form, size_t shards, size_t *end)
{
    flat->gradient[form].offset =
        claim(end, shards * flat->shard_elements * shc_dtype_bytes(flat->gradient[form].dtype));
}

static void place_blocks(shc_layout *layout, const shc_model_config *config, bool spans_hosts)
{
    layout->unsent = shc_accumulates_locally(config) ? SHC_GRADIENT_SUM : SHC_GRADIENT_VIEW;
    for (int span = 0; span < layout->span_count; span++) {
        shc_flat *flat = &layout->flats[layout->span_flats[span]];
        shc_group_layout *group = &layout->groups[flat->group];
        choose_dtypes(layout, config, spans_hosts, flat);
        choose_factors(layout, config, flat);
        group->is_converted |= shc_flat_is_converted(layout, flat);
        for (shc_gradient_form form = 0; form < SHC_GRADIENT_BLOCK_FORMS; form++) {
            place_form(flat, form, layout->shard_ranks, &group->gradient_bytes[form]);
        }
    }
}

typedef struct load {
    size_t bytes;
    size_t elements[SHC_F16 + 1]; /* by dtype */
} load;

/* Returns whether the load is still within the limits. */
static bool add_load(load *total, const shc_layout *layout, const shc_declaration *declaration,
                     int group)
{
    bool fits = true;
    for (int p = declaration->groups[group].first_parameter; p >= 0;
         p = declaration->parameters[p].next_in_group) {
        const shc_parameter *parameter = &declaration->parameters[p];
        if (!parameter->is_frozen && !shc_is_tied(declaration, p)) {
            total->elements[parameter->dtype] += parameter->elements;
            fits &= total->elements[parameter->dtype] <= declaration->config.bucket_elements;
        }
    }
    total->bytes += layout->groups[group].gradient_bytes[SHC_GRADIENT_SENT];
    return fits && total->bytes <= declaration->config.bucket_bytes;
}

static void fill_buckets(shc_layout *layout, const shc_declaration *declaration)
{
    shc_bucket *bucket = NULL;
    load total = {0};
    for (int group = declaration->group_count - 1; group >= 0; group--) {
        if (layout->groups[group].gradient_bytes[SHC_GRADIENT_SENT] == 0) {
            continue;
        }
        if (!add_load(&total, layout, declaration, group) || bucket == NULL) {
            bucket = &layout->buckets[layout->bucket_count++];
            bucket->end_group = group + 1;
            total = (load){0};
            add_load(&total, layout, declaration, group);
        }
        bucket->first_group = group;
        bucket->members++;
        bucket->bytes = total.bytes;
        bucket->elements = 0;
        for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
            bucket->elements += total.elements[dtype];
        }
        layout->groups[group].bucket = layout->bucket_count - 1;
    }
}

/* A bucket's shards of one dtype lie together, so that replicas sum them in one call. */
static void place_results(shc_layout *layout, int bucket)
{
    shc_flats flats = shc_bucket_flats(layout, bucket);
    size_t result_bytes = 0;
    for (shc_dtype dtype = SHC_F32; dtype <= SHC_F16; dtype++) {
        for (shc_flat *flat = (shc_flat *)flats.begin; flat < flats.end; flat++) {
            if (flat->span >= 0 && flat->dtype == dtype) {
                place_form(flat, SHC_GRADIENT_RESULT, 1, &result_bytes);
                place_form(flat, SHC_GRADIENT_SHARD, 1, &layout->gradient_shard_bytes);
            }
        }
    }
    layout->result_bytes = shc_max(layout->result_bytes, result_bytes);
}

shc_status shc_layout_build(shc_layout *layout, const shc_declaration *declaration,
                            bool spans_hosts)
{
    size_t parameters = (size_t)declaration->parameter_count + 1;
    size_t groups = (size_t)declaration->group_count + 1;
    layout->shard_ranks = (size_t)declaration->config.shard_ranks;
    layout->flats = calloc(parameters, sizeof *layout->flats);
    layout->slots = calloc(parameters, sizeof *layout->slots);
    layout->span_flats = calloc(parameters, sizeof *layout->span_flats);
    layout->groups = calloc(groups, sizeof *layout->groups);
    layout->buckets = calloc(groups, sizeof *layout->buckets);
    if (layout->flats == NULL || layout->slots == NULL || layout->span_flats == NULL ||
        layout->groups == NULL || layout->buckets == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the layout of %d parameters",
                        declaration->parameter_count);
    }
    SHC_TRY(add_flats(layout, declaration));
    place_flats(layout);
    place_blocks(layout, &declaration->config, spans_hosts);
    fill_buckets(layout, declaration);
    for (int bucket = 0; bucket < layout->bucket_count; bucket++) {
        place_results(layout, bucket);
    }
    return SHC_OK;
}

void shc_layout_announce(const shc_layout *layout, int groups, shc_pool *pool)
{
    for (const shc_group_layout *group = layout->groups; group < layout->groups + groups; group++) {
        shc_pool_expect(pool, group->gathered_bytes);
        shc_pool_expect(pool, group->gradient_bytes[SHC_GRADIENT_VIEW]);
        shc_pool_expect(pool, group->gradient_bytes[layout->unsent]);
        shc_pool_expect(pool, group->gradient_bytes[SHC_GRADIENT_SENT]);
    }
}

void shc_layout_free(shc_layout *layout)
{
    free(layout->flats);
    free(layout->slots);
    free(layout->span_flats);
    free(layout->groups);
    free(layout->buckets);
}
