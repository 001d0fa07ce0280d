/* shardcoll topo: the algorithm for each size and why, and the proofs. */
#include <stdio.h>

#include "base/dtype.h"
#include "base/error.h"
#include "schedule/verify.h"
#include "topo.h"

/* Sizes grow fourfold, and always end with the largest. Returns 0 after that. */
static size_t next_size(const topo_query *query, size_t bytes)
{
    return bytes < query->max_bytes ? shc_min(4 * bytes, query->max_bytes) : 0;
}

static shc_task task_for(const topo_query *query, shc_collective collective, size_t bytes)
{
    int ranks = query->placement->ranks;
    size_t elements = shc_divide_up(bytes, shc_dtype_size(query->dtype));
    if (collective == SHC_ALL_REDUCE) {
        elements = shc_all_reduce_block_elements(elements, ranks);
    } else {
        elements = shc_divide_up(elements, (size_t)shc_collective_blocks(collective, ranks));
    }
    return (shc_task){collective, query->dtype, query->dtype, SHC_SUM, elements};
}

/* The parts of a predicted time. */
typedef struct cost_parts {
    struct {
        const char *name;
        double seconds;
    } part[5];
} cost_parts;

static cost_parts parts_of(const shc_cost *cost)
{
    return (cost_parts){{{"latency", cost->latency},
                         {"messages", cost->messages},
                         {"nic", cost->nic},
                         {"numa", cost->numa},
                         {"memory", cost->memory}}};
}

static const char *largest_part(const shc_cost *cost)
{
    cost_parts parts = parts_of(cost);
    size_t largest = 0;
    for (size_t i = 1; i < SHC_COUNT_OF(parts.part); i++) {
        largest = parts.part[i].seconds > parts.part[largest].seconds ? i : largest;
    }
    return parts.part[largest].name;
}

/* Returns false if the settings or the layout keep the algorithm from being chosen. */
static bool find_rival(const topo_query *query, const shc_task *task, shc_algorithm_id id,
                       shc_plan *plan)
{
    *plan = shc_plan_with(id, query->placement, query->settings, task);
    return shc_plan_allows(id, query->placement, query->settings, task->collective);
}

static void print_collective(const topo_query *query, shc_collective collective)
{
    printf("\n%-14s  %-7s %-9s %7s", shc_collective_name(collective), "gets", "bound by", "waves");
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        printf(" %8s%s", shc_algorithm_name(id), id + 1 < SHC_ALGORITHM_END ? " " : "");
    }
    printf("\n");
    for (size_t bytes = query->min_bytes; bytes > 0; bytes = next_size(query, bytes)) {
        shc_task task = task_for(query, collective, bytes);
        shc_plan plan = shc_plan_choose(query->placement, query->settings, &task);
        printf("%14s  %-7s %-9s %7zu", format_bytes((double)bytes).text,
               shc_algorithm_name(plan.algorithm), largest_part(&plan.cost), plan.waves);
        for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
            bool competes = find_rival(query, &task, id, &plan);
            printf(" %8s%s", format_seconds(plan.cost.total).text,
                   !competes                    ? "*"
                   : id + 1 < SHC_ALGORITHM_END ? " "
                                                : "");
        }
        printf("\n");
    }
}

/* The figures that the cost model starts from. */
typedef struct speed_rows {
    struct speed_row {
        const char *key;
        const char *title;
        shc_figure figure;
        double unit; /* in which it is printed; 0 for a time */
        const char *unit_name;
        bool matters;
    } row[5];
} speed_rows;

static const char *const origin_names[] = {
    [SHC_ORIGIN_ASSUMED] = "assumed", [SHC_ORIGIN_DETECTED] = "detected", [SHC_ORIGIN_SET] = "set"};

static speed_rows speeds_of(const topo_query *query)
{
    shc_speeds speeds = shc_plan_speeds(query->placement, query->settings);
    bool spans_hosts = query->placement->host_count > 1;
    bool spans_nodes = query->placement->most_numa_pairs > 0;
    return (speed_rows){{
        {"link_bytes_per_s", "link rate", speeds.nic_bytes_per_s, 125e6, "Gbit/s", spans_hosts},
        {"link_latency_seconds", "link latency", speeds.hop_seconds, 0, NULL, spans_hosts},
        {"link_overhead_seconds", "link overhead", speeds.message_seconds, 0, NULL, spans_hosts},
        {"memory_bytes_per_s", "memory rate", speeds.memory_bytes_per_s, 1e9, "GB/s", true},
        {"numa_bytes_per_s", "NUMA rate", speeds.numa_bytes_per_s, 1e9, "GB/s", spans_nodes},
    }};
}

static void print_speeds(const topo_query *query)
{
    speed_rows speeds = speeds_of(query);
    printf("\nThe cost model gives each rank a CPU of its own, and these speeds:\n");
    for (const struct speed_row *row = speeds.row; row < speeds.row + SHC_COUNT_OF(speeds.row);
         row++) {
        short_text value = format_seconds(row->figure.value);
        if (row->unit > 0) {
            snprintf(value.text, sizeof value.text, "%.4g %s", row->figure.value / row->unit,
                     row->unit_name);
        }
        if (row->matters) {
            printf("  %-14s %14s  %s\n", row->title, value.text, origin_names[row->figure.origin]);
        }
    }
}

static void put_speeds(json_object *object, const topo_query *query)
{
    speed_rows speeds = speeds_of(query);
    for (const struct speed_row *row = speeds.row; row < speeds.row + SHC_COUNT_OF(speeds.row);
         row++) {
        json_object *figure = put_object(object, row->key);
        put_real(figure, "value", row->figure.value);
        put_text(figure, "origin", origin_names[row->figure.origin]);
    }
}

static void print_plans(const topo_query *query)
{
    const shc_settings *settings = query->settings;
    print_speeds(query);
    printf("For %s, it predicts these times; one with \"*\" does not compete.\n",
           shc_dtype_name(query->dtype));
    if (settings->algorithm != SHC_ALGORITHM_AUTO) {
        printf("SHC_ALGORITHM forces %s.\n",
               shc_algorithm_name((shc_algorithm_id)settings->algorithm));
    } else if (settings->fixed_order) {
        printf("SHC_FIXED_ORDER keeps ring and log from reducing.\n");
    }
    if (settings->algorithm == SHC_ALGORITHM_AUTO && query->placement->host_count > 1 &&
        !shc_plan_allows(SHC_ALGORITHM_HIER, query->placement, settings, SHC_ALL_GATHER)) {
        printf("With hier, a rank could have more than %d peers on other hosts.\n", SHC_MOST_PEERS);
    }
    for (shc_collective collective = 0; collective < SHC_CORE_COLLECTIVES; collective++) {
        print_collective(query, collective);
    }
}

static void put_size(json_object *row, const topo_query *query, const shc_task *task)
{
    shc_plan plan = shc_plan_choose(query->placement, query->settings, task);
    put_text(row, "algorithm", shc_algorithm_name(plan.algorithm));
    put_text(row, "bound_by", largest_part(&plan.cost));
    put_integer(row, "waves", (int64_t)plan.waves);
    put_integer(row, "slice_elements", (int64_t)plan.slice_elements);
    json_object *rivals = put_object(row, "predicted_seconds");
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        json_object *cost = put_object(rivals, shc_algorithm_name(id));
        put_flag(cost, "competes", find_rival(query, task, id, &plan));
        put_real(cost, "total", plan.cost.total);
        cost_parts parts = parts_of(&plan.cost);
        for (size_t i = 0; i < SHC_COUNT_OF(parts.part); i++) {
            put_real(cost, parts.part[i].name, parts.part[i].seconds);
        }
    }
}

void topo_show_plans(const topo_query *query, json_object *document)
{
    if (document == NULL) {
        print_plans(query);
        return;
    }
    put_text(document, "dtype", shc_dtype_name(query->dtype));
    put_speeds(put_object(document, "speeds"), query);
    json_object *plans = put_object(document, "plans");
    for (shc_collective collective = 0; collective < SHC_CORE_COLLECTIVES; collective++) {
        json_object *rows = put_array(plans, shc_collective_name(collective));
        for (size_t bytes = query->min_bytes; bytes > 0; bytes = next_size(query, bytes)) {
            shc_task task = task_for(query, collective, bytes);
            json_object *row = put_object(rows, NULL);
            put_integer(row, "bytes", (int64_t)bytes);
            put_size(row, query, &task);
        }
    }
}

static void show_proof(const shc_claim *claim, const shc_proof *proof, json_object *rows)
{
    const char *algorithm = shc_algorithm_name(claim->plan.algorithm);
    const char *collective = shc_collective_name(claim->task.collective);
    const shc_traffic *traffic = &proof->traffic;
    double elements = (double)claim->task.block_elements;
    uint64_t messages = traffic->all_messages * claim->plan.waves;
    if (rows == NULL) {
        printf("  %-15s %-7s %15s %12s %12s %10d\n", collective, algorithm,
               format_count(messages).text, format_bytes(traffic->host_bytes * elements).text,
               format_bytes(traffic->nic_bytes * elements).text, proof->most_roundings);
        fflush(stdout);
        return;
    }
    json_object *row = put_object(rows, NULL);
    put_text(row, "collective", collective);
    put_text(row, "algorithm", algorithm);
    put_integer(row, "messages", (int64_t)messages);
    put_real(row, "network_bytes", traffic->all_network_bytes * elements);
    put_real(row, "host_bytes", traffic->host_bytes * elements);
    put_real(row, "nic_bytes", traffic->nic_bytes * elements);
    put_integer(row, "roundings", proof->most_roundings);
}

static shc_status prove(const topo_query *query, shc_collective collective, shc_algorithm_id id,
                        json_object *rows)
{
    shc_claim claim = {query->placement, .task = task_for(query, collective, query->max_bytes)};
    claim.plan = shc_plan_with(id, query->placement, query->settings, &claim.task);
    shc_proof proof;
    shc_status status = shc_verify(&claim, &proof);
    if (status != SHC_OK) {
        return shc_fail(status, "cannot prove %s by %s: %s", shc_collective_name(collective),
                        shc_algorithm_name(id), shc_last_error());
    }
    show_proof(&claim, &proof, rows);
    return SHC_OK;
}

static shc_status prove_all(const topo_query *query, json_object *rows)
{
    uint64_t forced = query->settings->algorithm;
    for (shc_collective collective = 0; collective < SHC_COLLECTIVE_END; collective++) {
        for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
            if (shc_collective_is_personal(collective)
                    ? id == SHC_ALGORITHM_DIRECT
                    : forced == SHC_ALGORITHM_AUTO || forced == id) {
                SHC_TRY(prove(query, collective, id, rows));
            }
        }
    }
    return SHC_OK;
}

shc_status topo_show_proofs(const topo_query *query, json_object *document)
{
    if (document != NULL) {
        shc_status status = prove_all(query, put_array(document, "proofs"));
        put_flag(document, "verified", status == SHC_OK);
        return status;
    }
    printf("\nProofs for %s, with rank 0 as the root. Bytes are one way.\n",
           format_bytes((double)query->max_bytes).text);
    printf("  %-23s %15s %12s %12s %10s\n", "", "messages", "busiest host", "busiest NIC",
           "roundings");
    SHC_TRY(prove_all(query, NULL));
    printf("Verified: each ends with no send buffered, and each output has its inputs once.\n");
    return SHC_OK;
}
