/* A plan for programs. */
#include "base/dtype.h"
#include "output.h"
#include "plan/report.h"

static void put_count(json_object *parent, const char *key, uint64_t count)
{
    put_integer(parent, key, (int64_t)shc_min(count, INT64_MAX));
}

static void put_subject(json_object *document, const plan_report *report)
{
    const shc_declaration *declaration = &report->subject.declaration;
    const shc_model_config *config = &declaration->config;
    put_text(document, "model", report->sources.model);
    put_text(document, "config", report->sources.config);
    put_integer(document, "tensors", declaration->parameter_count);
    put_count(document, "elements", declaration->elements);
    put_integer(document, "groups", declaration->group_count);
    put_text(document, "dtype", shc_dtype_name(config->dtype));
    if (report->subject.hidden_size > 0) {
        put_count(document, "hidden_size", report->subject.hidden_size);
    } else {
        put_text(document, "hidden_size", NULL);
    }
    put_integer(document, "stage", config->stage);
    put_integer(document, "accumulation_steps", config->accumulation_steps);
    put_integer(document, "ranks", report->sample.job->ranks);
    put_integer(document, "hosts", report->sample.job->host_count);
    put_integer(document, "examined_hosts", report->sample.host_count);
    put_integer(document, "shard_ranks", config->shard_ranks);
    put_integer(document, "replicas", report->sample.replicas);
}

static void put_persistence(json_object *document, const plan_report *report)
{
    const shc_declaration *declaration = &report->subject.declaration;
    put_count(document, "persistence_threshold",
              declaration->config.parameter_persistence_elements);
    put_integer(document, "persistent_tensors", report->costs.layout.persistent_parameters);
    put_count(document, "persistent_elements", report->costs.layout.persistent_elements);
    json_object *names = put_array(document, "persistent");
    for (int p = 0; p < declaration->parameter_count; p++) {
        if (declaration->parameters[p].persists) {
            put_text(names, NULL, declaration->parameters[p].name);
        }
    }
}

static void put_buckets(json_object *rows, const plan_report *report)
{
    const shc_group *groups = report->subject.declaration.groups;
    const plan_costs *costs = &report->costs;
    for (int i = 0; i < costs->layout.bucket_count; i++) {
        const shc_bucket *bucket = &costs->layout.buckets[i];
        json_object *row = put_object(rows, NULL);
        put_text(row, "first_group", groups[bucket->first_group].name);
        put_text(row, "last_group", groups[bucket->end_group - 1].name);
        put_count(row, "elements", bucket->elements);
        put_count(row, "bytes", bucket->bytes);
        put_text(row, "reduce_scatter", plan_algorithm_name(costs->algorithms[i].reduce_scatter));
        put_text(row, "all_reduce", plan_algorithm_name(costs->algorithms[i].all_reduce));
    }
}

static void put_memory(json_object *memory, const plan_costs *costs)
{
    static const char *const keys[SHC_MEMORY_USES] = {
        [SHC_MEMORY_SHARDS] = "parameter_shards", [SHC_MEMORY_GRADIENT_SHARDS] = "gradient_shards",
        [SHC_MEMORY_PERSISTENT] = "persistent",   [SHC_MEMORY_BUFFERS] = "buffers",
        [SHC_MEMORY_RESULTS] = "results",         [SHC_MEMORY_HOST_COPY] = "host_copy",
        [SHC_MEMORY_READ_CACHE] = "read_cache",
    };
    put_integer(memory, "rank", costs->rank);
    put_count(memory, "rank_bytes", costs->rank_bytes);
    put_count(memory, "host_bytes", costs->host_bytes);
    put_count(memory, "optimizer_elements", costs->optimizer_elements);
    json_object *parts = put_object(memory, "parts");
    for (shc_memory_use kind = 0; kind < SHC_MEMORY_USES; kind++) {
        put_count(parts, keys[kind], costs->forecast.memory_bytes[kind]);
    }
    put_count(parts, "communicators", costs->communicator_bytes);
}

static void put_traffic(json_object *object, const plan_traffic *traffic)
{
    static const char *const keys[TRAFFIC_KINDS] = {
        [TRAFFIC_GATHERS] = "gathers",
        [TRAFFIC_REFRESH] = "refresh",
        [TRAFFIC_REDUCE_SCATTERS] = "reduce_scatters",
        [TRAFFIC_ALL_REDUCES] = "all_reduces",
    };
    for (traffic_kind kind = 0; kind < TRAFFIC_KINDS; kind++) {
        put_count(object, keys[kind], traffic->bytes[kind]);
    }
    put_count(object, "total", traffic->all_bytes);
}

static void put_step(json_object *step, const plan_costs *costs)
{
    const shc_model_counters *counters = &costs->forecast.counters;
    put_count(step, "gathers", counters->gathers);
    put_count(step, "misses", counters->misses);
    put_count(step, "prefetch_hits", counters->prefetch_hits);
    put_count(step, "reuse_hits", counters->reuse_hits);
    put_count(step, "bucket_turns", counters->bucket_turns);
    put_count(step, "peak_live_elements", counters->peak_live_elements);
    put_traffic(put_object(step, "rank_bytes"), &costs->moved);
    put_traffic(put_object(step, "host_sent_bytes"), &costs->sent);
}

static void put_threshold(json_object *row, const threshold_costs *costs)
{
    put_count(row, "threshold", costs->threshold);
    put_integer(row, "persistent_tensors", costs->persistent_tensors);
    put_count(row, "persistent_elements", costs->persistent_elements);
    put_count(row, "memory_bytes", costs->rank_bytes);
    put_count(row, "gathers", costs->gathers);
    put_count(row, "read_bytes", costs->read_bytes);
    put_count(row, "host_sent_bytes", costs->sent_bytes);
}

void plan_print_json(const plan_report *report)
{
    json_object *document = document_create();
    put_subject(document, report);
    put_persistence(document, report);
    put_buckets(put_array(document, "buckets"), report);
    put_memory(put_object(document, "memory"), &report->costs);
    put_step(put_object(document, "step"), &report->costs);
    json_object *rows = report->has_sweep ? put_array(document, "sweep") : NULL;
    for (int i = 0; i < report->sweep_count; i++) {
        put_threshold(put_object(rows, NULL), &report->sweep[i]);
    }
    document_print(document);
}
