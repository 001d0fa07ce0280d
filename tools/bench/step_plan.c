/* Works out persistence, buckets and memory for a parameter list. Pure: no MPI, no I/O. */
#include "bench/step_plan.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"

enum {
    RUNTIME_BYTES = 16 << 20, /* of MPI and shardcoll themselves */
    PADDING_BYTES = 1 << 20
};

bool step_plan_persists(const step_plan *plan, int parameter)
{
    return plan->list->entries[parameter].elements <= plan->config.parameter_persistence_elements;
}

size_t step_plan_view_bytes(const step_plan *plan, int parameter)
{
    size_t bytes = plan->list->entries[parameter].elements * shc_dtype_size(plan->dtype);
    return shc_round_up(bytes, SHC_VIEW_ALIGNMENT);
}

static void fill_buckets(step_plan *plan)
{
    size_t filled_bytes = 0;
    plan->buckets = 1;
    for (int group = plan->list->group_count - 1; group >= 0; group--) {
        size_t bytes = plan->groups[group].gradient_bytes;
        if (filled_bytes > 0 && filled_bytes + bytes > plan->config.bucket_bytes) {
            plan->buckets++;
            filled_bytes = 0;
        }
        filled_bytes += bytes;
        plan->groups[group].bucket = plan->buckets - 1;
        plan->largest_bucket_bytes = shc_max(plan->largest_bucket_bytes, filled_bytes);
        if (plan->groups[group].sharded_bytes >= plan->groups[plan->largest_group].sharded_bytes) {
            plan->largest_group = group;
        }
    }
}

/* The bytes of the group in use and the one that is prefetched, with the padding of their shards.
 */
static size_t choose_host_copy(const step_plan *plan)
{
    size_t bytes = plan->groups[0].sharded_bytes;
    for (const step_group *group = plan->groups + 1; group < plan->groups + plan->list->group_count;
         group++) {
        bytes = shc_max(bytes, group[-1].sharded_bytes + group->sharded_bytes);
    }
    return bytes > 0 ? bytes + PADDING_BYTES : 0;
}

static void find_kept_groups(step_plan *plan)
{
    size_t room = plan->config.host_copy_bytes;
    int first = plan->list->group_count;
    while (first > 0 && plan->kept_bytes + plan->groups[first - 1].sharded_bytes <= room) {
        plan->kept_bytes += plan->groups[--first].sharded_bytes;
    }
    plan->first_kept_group = first;
}

shc_status step_plan_complete(step_plan *plan)
{
    const parameter_list *list = plan->list;
    plan->groups = calloc((size_t)list->group_count, sizeof *plan->groups);
    if (plan->groups == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %d groups", list->group_count);
    }
    for (int parameter = 0; parameter < list->count; parameter++) {
        size_t bytes = step_plan_view_bytes(plan, parameter);
        step_group *group = &plan->groups[list->entries[parameter].group];
        group->gradient_bytes += bytes;
        if (step_plan_persists(plan, parameter)) {
            plan->persistent_parameters++;
            plan->persistent_elements += list->entries[parameter].elements;
            plan->persistent_bytes += bytes;
        } else {
            group->sharded_bytes += bytes;
            plan->sharded_bytes += bytes;
        }
    }
    fill_buckets(plan);
    if (plan->config.host_copy_bytes == STEP_PLAN_CHOOSES) {
        plan->config.host_copy_bytes = choose_host_copy(plan);
    }
    find_kept_groups(plan);
    return SHC_OK;
}

void step_plan_free(step_plan *plan)
{
    free(plan->groups);
    plan->groups = NULL;
}

double step_plan_rank_bytes(const step_plan *plan, int ranks, int hosts)
{
    /* Twice each: parameters and gradients; a group in use and one prefetched; a bucket that
     * fills and one that is being reduced, or MPI's temporaries. */
    double shard = (double)(plan->sharded_bytes + plan->persistent_bytes) / ranks;
    size_t whole = plan->persistent_bytes + plan->groups[plan->largest_group].sharded_bytes +
                   plan->largest_bucket_bytes;
    size_t ahead =
        shc_min(plan->config.prefetch_elements, plan->list->elements) * shc_dtype_size(plan->dtype);
    double shared = hosts < ranks ? (double)plan->config.host_copy_bytes * hosts / ranks : 0;
    double kept = fmax(shared, (double)plan->kept_bytes - (double)whole);
    return 2 * (shard + (double)whole) + (double)ahead + kept + RUNTIME_BYTES;
}
