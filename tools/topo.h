/* The parts of shardcoll topo. Each writes text, or if `document` is not NULL adds to that. */
#ifndef SHC_TOOLS_TOPO_H
#define SHC_TOOLS_TOPO_H

#include "output.h"
#include "schedule/plan.h"

/* Sizes are those of the whole, unsharded buffer. */
typedef struct topo_query {
    const shc_placement *placement;
    const shc_settings *settings;
    shc_dtype dtype;
    size_t min_bytes;
    size_t max_bytes;
} topo_query;

void topo_show_seats(const shc_placement *placement, json_object *document);
void topo_show_plans(const topo_query *query, json_object *document);

shc_status topo_show_footprints(const topo_query *query, json_object *document);

/* Stops at the first schedule that is wrong. */
shc_status topo_show_proofs(const topo_query *query, json_object *document);

#endif
