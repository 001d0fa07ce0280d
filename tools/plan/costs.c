/* Asks the library for a layout, for each rank's forecast and for each bucket's algorithms, and
 * adds up the answers by host. */
#include "plan/costs.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "model/persistence.h"

typedef struct estimator {
    const shc_declaration *declaration;
    plan_sample *sample;
    plan_costs *costs;
    /* By the ranks that a host has of a replica, which is all that they depend on. */
    shc_forecast *forecasts[SAMPLE_MOST_LOCAL_RANKS + 1];
} estimator;

static void add_traffic(plan_traffic *traffic, traffic_kind kind, uint64_t bytes)
{
    traffic->bytes[kind] += bytes;
    traffic->all_bytes += bytes;
}

static shc_status find_forecast(estimator *e, const sample_member *shards,
                                const shc_forecast **forecast)
{
    const shc_placement *replica = shards->placement;
    shc_replica_site site = {replica->hosts[replica->seats[shards->rank].host].size,
                             replica->host_count > 1, e->sample->settings};
    shc_forecast **known = &e->forecasts[site.local_ranks];
    if (*known == NULL) {
        *known = malloc(sizeof **known);
        if (*known == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for a forecast");
        }
        SHC_TRY(shc_forecast_step(e->declaration, &e->costs->layout, &site, *known));
    }
    *forecast = *known;
    return SHC_OK;
}

/* Every bucket has as many turns in a step. */
static uint64_t count_rounds(const estimator *e, const shc_forecast *forecast)
{
    return forecast->counters.bucket_turns / shc_max((size_t)e->costs->layout.bucket_count, 1);
}

/* `algorithms` may be NULL. */
static shc_status add_reductions(const estimator *e, sample_rank *r, uint64_t rounds,
                                 plan_traffic *sent, bucket_algorithms *algorithms)
{
    const plan_sample *sample = e->sample;
    const shc_layout *layout = &e->costs->layout;
    for (int bucket = 0; bucket < layout->bucket_count; bucket++) {
        shc_bucket_tasks tasks = shc_forecast_bucket(
            e->declaration, layout, bucket, e->declaration->config.dtype, sample->replicas);
        bucket_algorithms chosen = {SHC_ALGORITHM_AUTO, SHC_ALGORITHM_AUTO};
        uint64_t bytes;
        if (sample->shard_ranks > 1) {
            SHC_TRY(sample_call(&r->shards, sample->settings, &tasks.within_replica,
                                &chosen.reduce_scatter, &bytes));
            add_traffic(sent, TRAFFIC_REDUCE_SCATTERS, rounds * bytes);
        }
        if (sample->replicas > 1) {
            SHC_TRY(sample_call(&r->replicas, sample->settings, &tasks.between_replicas,
                                &chosen.all_reduce, &bytes));
            add_traffic(sent, TRAFFIC_ALL_REDUCES, rounds * bytes);
        }
        if (algorithms != NULL) {
            algorithms[bucket] = chosen;
        }
    }
    return SHC_OK;
}

static shc_status add_rank(estimator *e, sample_rank *r, size_t *host_bytes, plan_traffic *sent)
{
    plan_costs *costs = e->costs;
    const shc_forecast *forecast;
    SHC_TRY(find_forecast(e, &r->shards, &forecast));
    size_t communicator_bytes = r->all.bytes + r->shards.bytes + r->replicas.bytes;
    size_t bytes = forecast->counters.peak_bytes + communicator_bytes;
    *host_bytes += bytes;
    bool has_most = bytes > costs->rank_bytes;
    if (has_most) {
        costs->rank = r->rank;
        costs->forecast = *forecast;
        costs->communicator_bytes = communicator_bytes;
        costs->rank_bytes = bytes;
    }
    uint64_t other_hosts = (uint64_t)r->shards.placement->host_count - 1;
    add_traffic(sent, TRAFFIC_GATHERS, other_hosts * forecast->served_gather_bytes);
    add_traffic(sent, TRAFFIC_REFRESH, other_hosts * forecast->served_refresh_bytes);
    return add_reductions(e, r, count_rounds(e, forecast), sent,
                          has_most ? costs->algorithms : NULL);
}

static shc_status add_hosts(estimator *e)
{
    plan_costs *costs = e->costs;
    sample_rank *r = e->sample->ranks;
    for (int left = e->sample->host_count; left > 0; left--) {
        size_t bytes = 0;
        plan_traffic sent = {0};
        for (const sample_rank *end = r + e->sample->job->hosts[r->host].size; r < end; r++) {
            SHC_TRY(add_rank(e, r, &bytes, &sent));
        }
        costs->host_bytes = shc_max(costs->host_bytes, bytes);
        costs->sent = sent.all_bytes > costs->sent.all_bytes ? sent : costs->sent;
    }
    return SHC_OK;
}

static void count_moved(const estimator *e)
{
    plan_costs *costs = e->costs;
    const shc_layout *layout = &costs->layout;
    const shc_forecast *forecast = &costs->forecast;
    uint64_t result_bytes = 0;
    for (int span = 0; span < layout->span_count; span++) {
        const shc_flat *flat = &layout->flats[layout->span_flats[span]];
        costs->optimizer_elements += flat->shard_elements;
        result_bytes +=
            flat->shard_elements * shc_dtype_bytes(flat->gradient[SHC_GRADIENT_RESULT].dtype);
    }
    add_traffic(&costs->moved, TRAFFIC_GATHERS,
                forecast->counters.gathered_bytes + forecast->host_copied_bytes);
    add_traffic(&costs->moved, TRAFFIC_REFRESH, forecast->refreshed_bytes);
    if (e->sample->shard_ranks > 1) {
        add_traffic(&costs->moved, TRAFFIC_REDUCE_SCATTERS, forecast->counters.reduced_bytes);
    }
    if (e->sample->replicas > 1) {
        add_traffic(&costs->moved, TRAFFIC_ALL_REDUCES, count_rounds(e, forecast) * result_bytes);
    }
}

shc_status costs_find(plan_costs *costs, const shc_declaration *declaration, plan_sample *sample)
{
    SHC_TRY(shc_layout_build(&costs->layout, declaration, sample->job->host_count > 1));
    int buckets = costs->layout.bucket_count;
    costs->algorithms = calloc((size_t)buckets + 1, sizeof *costs->algorithms);
    if (costs->algorithms == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %d buckets", buckets);
    }
    estimator e = {.declaration = declaration, .sample = sample, .costs = costs};
    shc_status status = add_hosts(&e);
    if (status == SHC_OK) {
        count_moved(&e);
    }
    for (size_t i = 0; i < SHC_COUNT_OF(e.forecasts); i++) {
        free(e.forecasts[i]);
    }
    return status;
}

void costs_free(plan_costs *costs)
{
    shc_layout_free(&costs->layout);
    free(costs->algorithms);
}

threshold_costs costs_summarise(const plan_costs *costs, size_t threshold)
{
    return (threshold_costs){
        .threshold = threshold,
        .persistent_tensors = costs->layout.persistent_parameters,
        .persistent_elements = costs->layout.persistent_elements,
        .rank_bytes = costs->rank_bytes,
        .gathers = costs->forecast.counters.gathers,
        .read_bytes = costs->moved.bytes[TRAFFIC_GATHERS] + costs->moved.bytes[TRAFFIC_REFRESH],
        .sent_bytes = costs->sent.all_bytes,
    };
}

static void set_threshold(shc_declaration *declaration, size_t threshold)
{
    declaration->config.parameter_persistence_elements = threshold;
    shc_persistence_decide(declaration);
}

shc_status costs_try_threshold(shc_declaration *declaration, plan_sample *sample, size_t threshold,
                               threshold_costs *summary)
{
    size_t configured = declaration->config.parameter_persistence_elements;
    set_threshold(declaration, threshold);
    plan_costs costs = {0};
    shc_status status = costs_find(&costs, declaration, sample);
    *summary = costs_summarise(&costs, threshold);
    costs_free(&costs);
    set_threshold(declaration, configured);
    return status;
}
