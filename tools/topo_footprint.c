/* shardcoll topo: the peers and the memory that a rank needs, with each algorithm. */
#include <stdio.h>

#include "base/error.h"
#include "engine/footprint.h"
#include "topo.h"

/* Examining all ranks takes time in the square of their number. */
enum {
    MOST_EXAMINED = 128
};

typedef struct sample {
    int ranks[MOST_EXAMINED];
    int count;
} sample;

static void add_ends(sample *chosen, const shc_placement *placement, int host_size)
{
    int first = 0;
    while (placement->hosts[placement->seats[placement->ring[first]].host].size != host_size) {
        first++;
    }
    chosen->ranks[chosen->count++] = placement->ring[first];
    if (host_size > 1) {
        chosen->ranks[chosen->count++] = placement->ring[first + host_size - 1];
    }
}

/* In a large job, the ranks where the ring enters and leaves a largest host and a smallest. */
static sample choose_ranks(const shc_placement *placement)
{
    sample chosen = {.count = 0};
    if (placement->ranks <= MOST_EXAMINED) {
        for (; chosen.count < placement->ranks; chosen.count++) {
            chosen.ranks[chosen.count] = chosen.count;
        }
        return chosen;
    }
    add_ends(&chosen, placement, placement->most_local);
    if (placement->fewest_local != placement->most_local) {
        add_ends(&chosen, placement, placement->fewest_local);
    }
    return chosen;
}

static shc_status find_most(const topo_query *query, const sample *chosen, shc_algorithm_id id,
                            shc_footprint *most)
{
    shc_settings settings = *query->settings;
    settings.algorithm = id;
    *most = (shc_footprint){0};
    for (int i = 0; i < chosen->count; i++) {
        shc_footprint own;
        SHC_TRY(shc_footprint_of(query->placement, &settings, chosen->ranks[i], &own));
        most->peers = own.peers > most->peers ? own.peers : most->peers;
        most->shared_bytes = shc_max(most->shared_bytes, own.shared_bytes);
        most->table_bytes = shc_max(most->table_bytes, own.table_bytes);
        most->schedule_bytes = shc_max(most->schedule_bytes, own.schedule_bytes);
    }
    return SHC_OK;
}

static void show_row(shc_algorithm_id id, const shc_footprint *most, json_object *rows)
{
    size_t all_bytes = most->shared_bytes + most->table_bytes + most->schedule_bytes;
    if (rows == NULL) {
        printf("  %-9s %12d %10s %10s %10s %10s\n", shc_algorithm_name(id), most->peers,
               format_bytes((double)most->shared_bytes).text,
               format_bytes((double)most->table_bytes).text,
               format_bytes((double)most->schedule_bytes).text,
               format_bytes((double)all_bytes).text);
        return;
    }
    json_object *row = put_object(rows, shc_algorithm_name(id));
    put_integer(row, "peers", most->peers);
    put_integer(row, "shared_bytes", (int64_t)most->shared_bytes);
    put_integer(row, "table_bytes", (int64_t)most->table_bytes);
    put_integer(row, "schedule_bytes", (int64_t)most->schedule_bytes);
}

shc_status topo_show_footprints(const topo_query *query, json_object *document)
{
    sample chosen = choose_ranks(query->placement);
    json_object *rows = NULL;
    if (document != NULL) {
        rows = put_object(document, "footprints");
        put_integer(document, "examined_ranks", chosen.count);
    } else {
        printf("\nAfter all collectives, the busiest of %d examined rank%s has:\n", chosen.count,
               chosen.count == 1 ? "" : "s");
        printf("  %-9s %12s %10s %10s %10s %10s\n", "with", "remote peers", "scratch", "tables",
               "schedules", "in all");
    }
    for (shc_algorithm_id id = SHC_ALGORITHM_AUTO; id < SHC_ALGORITHM_END; id++) {
        shc_footprint most;
        SHC_TRY(find_most(query, &chosen, id, &most));
        show_row(id, &most, rows);
    }
    return SHC_OK;
}
