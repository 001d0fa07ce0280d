/* The sweep's results, as tables and as JSON. A figure that does not exist is a NAN. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/dtype.h"
#include "bench/bounds.h"
#include "bench/sweep.h"
#include "schedule/algorithm.h"

static bool compares(const sweep_table *table)
{
    return table->match->options.only == SIDE_COUNT;
}

static double speedup(const sweep_table *table, const sweep_row *row)
{
    return compares(table)
               ? row->sides[SIDE_MPI].per_call.seconds / row->sides[SIDE_SHARDCOLL].per_call.seconds
               : NAN;
}

static double mean_speedup(const sweep_table *table)
{
    double sum_of_logs = 0;
    for (int i = 0; i < table->row_count; i++) {
        sum_of_logs += log(speedup(table, &table->rows[i]));
    }
    return exp(sum_of_logs / table->row_count);
}

static double bus_bytes_per_s(const sweep_table *table, const sweep_row *row,
                              const sweep_side *result)
{
    double fraction = bus_fraction(table->collective, table->match->job.ranks);
    return (double)row->bytes * fraction / result->per_call.seconds;
}

static double least_sent_bytes(const sweep_table *table, const sweep_row *row)
{
    double fraction = least_sent_fraction(table->collective, table->match->placement);
    return fraction > 0 ? (double)row->bytes * fraction : NAN;
}

static double wire_seconds(const sweep_table *table, const sweep_row *row)
{
    double rate = table->options->link_bytes_per_s;
    return rate > 0 ? least_sent_bytes(table, row) / rate : NAN;
}

/* The time of shardcoll's own choice over that of the fastest forced algorithm. */
static double over_best_forced(const sweep_table *table, const sweep_row *row)
{
    double best_seconds = NAN;
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        if (table->options->forced[id]) {
            best_seconds = fmin(best_seconds, row->forced[id].per_call.seconds);
        }
    }
    return row->sides[SIDE_SHARDCOLL].per_call.seconds / best_seconds;
}

void sweep_print_intro(const contest *match, const sweep_options *options)
{
    contest_print(match);
    printf("Calls     %s, %s, %s, in memory from %s\n", shc_dtype_name(match->options.dtype),
           shc_op_name(options->op), options->in_place ? "in place" : "out of place",
           options->shared ? "shc_mem_alloc" : "malloc");
    printf("Time      of one call: the median of %zu batch%s, each until the slowest rank ends\n",
           options->rounds, options->rounds == 1 ? "" : "es");
    if (options->link_bytes_per_s > 0 && match->placement->host_count == 1) {
        printf("Wire      none: --link-rate is ignored on one host\n");
    }
}

/* Each side has 27 columns in both tables. */
static void print_heading(const sweep_table *table, const char *title, const char *first_columns,
                          const char *side_columns)
{
    printf("\n%-31s", title);
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (contest_has(table->match, side)) {
            printf("%*s", side == SIDE_MPI && compares(table) ? 27 : 17, side_titles[side]);
        }
    }
    printf("\n%21s", first_columns);
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (contest_has(table->match, side)) {
            printf("%27s", side_columns);
        }
    }
}

void sweep_print_heading(const sweep_table *table)
{
    print_heading(table, shc_collective_name(table->collective), "size  algorithm",
                  "time  bus GB/s  wrong");
    printf("%s%s\n", compares(table) ? "  speed-up" : "",
           table->options->copies ? "      copy" : "");
    fflush(stdout);
}

void sweep_print_row(const sweep_table *table, const sweep_row *row)
{
    printf("%10s %10s", format_bytes((double)row->bytes).text,
           contest_has(table->match, SIDE_SHARDCOLL) ? row->algorithm : "-");
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (contest_has(table->match, side)) {
            printf(" %9s %9.3f %6" PRIu64, format_seconds(row->sides[side].per_call.seconds).text,
                   bus_bytes_per_s(table, row, &row->sides[side]) / 1e9, row->sides[side].wrong);
        }
    }
    if (compares(table)) {
        printf(" %8.2fx", speedup(table, row));
    }
    if (table->options->copies) {
        printf(" %9s", format_seconds(row->copy.per_call.seconds).text);
    }
    printf("\n");
    fflush(stdout);
}

static void print_ratio(double ratio)
{
    if (isnan(ratio)) {
        printf(" %12s", "-");
    } else {
        printf(" %11.3fx", ratio);
    }
}

static void print_network(const sweep_table *table)
{
    print_heading(table, "out of the busiest host", "least  wire time", "sent/least    time/wire");
    printf("\n");
    for (int i = 0; i < table->row_count; i++) {
        const sweep_row *row = &table->rows[i];
        double least = least_sent_bytes(table, row);
        double wire = wire_seconds(table, row);
        printf("%10s %10s", format_bytes(least).text,
               isnan(wire) ? "-" : format_seconds(wire).text);
        for (side_id side = 0; side < SIDE_COUNT; side++) {
            if (contest_has(table->match, side)) {
                printf(" ");
                print_ratio(row->sides[side].per_call.sent_bytes / least);
                print_ratio(row->sides[side].per_call.seconds / wire);
            }
        }
        printf("  for %s\n", format_bytes((double)row->bytes).text);
    }
}

static void print_forced(const sweep_table *table)
{
    printf("\nforced algorithms\n%10s %10s %9s %9s %6s %12s\n", "size", "algorithm", "time",
           "predicted", "wrong", "chosen/best");
    for (const sweep_row *row = table->rows; row < table->rows + table->row_count; row++) {
        const sweep_side *chosen = &row->sides[SIDE_SHARDCOLL];
        for (shc_algorithm_id id = SHC_ALGORITHM_AUTO; id < SHC_ALGORITHM_END; id++) {
            bool is_chosen = id == SHC_ALGORITHM_AUTO;
            if (!is_chosen && !table->options->forced[id]) {
                continue;
            }
            const sweep_side *result = is_chosen ? chosen : &row->forced[id];
            printf("%10s %10s %9s %9s %6" PRIu64,
                   is_chosen ? format_bytes((double)row->bytes).text : "",
                   is_chosen ? "chosen" : shc_algorithm_name(id),
                   format_seconds(result->per_call.seconds).text,
                   format_seconds(result->predicted_seconds).text, result->wrong);
            if (is_chosen) {
                print_ratio(over_best_forced(table, row));
            }
            printf("\n");
        }
    }
}

void sweep_print_summary(const sweep_table *table)
{
    if (compares(table) && table->row_count > 1) {
        printf("%75s %8.2fx\n", "geometric mean", mean_speedup(table));
    }
    if (table->match->placement->host_count > 1) {
        print_network(table);
    }
    if (sweep_forces_any(table->options)) {
        print_forced(table);
    }
}

static void put_figures(json_object *figures, const sweep_table *table, const sweep_row *row,
                        const sweep_side *result)
{
    put_integer(figures, "iterations", (int64_t)result->iterations);
    put_real(figures, "seconds", result->per_call.seconds);
    put_real(figures, "predicted_seconds", result->predicted_seconds);
    put_real(figures, "bus_bytes_per_s", bus_bytes_per_s(table, row, result));
    put_integer(figures, "wrong_elements", (int64_t)result->wrong);
    put_real(figures, "sent_bytes", result->per_call.sent_bytes);
    put_real(figures, "sent_ratio", result->per_call.sent_bytes / least_sent_bytes(table, row));
    put_real(figures, "wire_ratio", result->per_call.seconds / wire_seconds(table, row));
}

static void put_forced(json_object *object, const sweep_table *table, const sweep_row *row)
{
    json_object *forced = put_object(object, "forced");
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        if (table->options->forced[id]) {
            put_figures(put_object(forced, shc_algorithm_name(id)), table, row, &row->forced[id]);
        }
    }
    put_real(object, "over_best_forced", over_best_forced(table, row));
}

static void put_row(json_object *object, const sweep_table *table, const sweep_row *row)
{
    put_integer(object, "bytes", (int64_t)row->bytes);
    put_real(object, "least_sent_bytes", least_sent_bytes(table, row));
    put_real(object, "wire_seconds", wire_seconds(table, row));
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (!contest_has(table->match, side)) {
            continue;
        }
        json_object *figures = put_object(object, side_keys[side]);
        if (side == SIDE_SHARDCOLL) {
            put_text(figures, "algorithm", row->algorithm);
        }
        put_figures(figures, table, row, &row->sides[side]);
    }
    put_real(object, "speedup", speedup(table, row));
    put_real(object, "copy_seconds", table->options->copies ? row->copy.per_call.seconds : NAN);
    if (sweep_forces_any(table->options)) {
        put_forced(object, table, row);
    }
}

void sweep_print_json(const sweep_table *tables, uint64_t wrong)
{
    const sweep_options *options = tables->options;
    json_object *document = contest_document(tables->match, "sweep");
    put_flag(document, "in_place", options->in_place);
    put_flag(document, "shared", options->shared);
    put_integer(document, "rounds", (int64_t)options->rounds);
    json_object *collectives = put_array(document, "collectives");
    for (const sweep_table *table = tables; table < tables + options->collective_count; table++) {
        json_object *collective = put_object(collectives, NULL);
        put_text(collective, "name", shc_collective_name(table->collective));
        json_object *sizes = put_array(collective, "sizes");
        for (int i = 0; i < table->row_count; i++) {
            put_row(put_object(sizes, NULL), table, &table->rows[i]);
        }
        put_real(collective, "geometric_mean_speedup", mean_speedup(table));
    }
    put_integer(document, "wrong_elements", (int64_t)wrong);
    document_print(document);
}
