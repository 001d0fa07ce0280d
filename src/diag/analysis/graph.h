/* A graph of waits: which nodes can never be released, and the knots that hold them. All of it
 * takes linear time, and nothing recurses. */
#ifndef SHC_DIAG_GRAPH_H
#define SHC_DIAG_GRAPH_H

#include <stdint.h>

#include "base/util.h"

/* When a node is held. One with no edges is held only by the last rule. */
typedef enum shc_hold {
    SHC_HELD_BY_ANY, /* while any node that it has an edge to is held */
    SHC_HELD_BY_ALL,
    SHC_HELD_NEVER,
    SHC_HELD_ALWAYS
} shc_hold;

typedef struct shc_node {
    shc_hold rule; /* the caller's to set */
    bool is_held;
    /* Held nodes that all reach each other and no other held node form a knot, which is known by
     * the `turn` of its first node. 0 if it is in none. */
    uint32_t knot;
    uint32_t turn; /* when a walk along the edges came to it, from 1 */

    uint32_t first_out; /* edges count from 1 */
    uint32_t first_in;
    uint32_t holders;
    uint32_t cursor;
    uint32_t lowest;
    uint32_t parent;
    bool has_way_out;
} shc_node;

typedef struct shc_edge {
    uint32_t from;
    uint32_t to;
    uint32_t next_out;
    uint32_t next_in;
} shc_edge;

typedef struct shc_graph {
    shc_node *nodes;
    shc_edge *edges;
    uint32_t *stack;
    size_t node_count;
    size_t edge_count;
} shc_graph;

/* The graph must be freed even if this fails. */
shc_status shc_graph_create(shc_graph *graph, size_t node_count, size_t most_edges);
void shc_graph_free(shc_graph *graph);
void shc_graph_add_edge(shc_graph *graph, size_t from, size_t to);

/* Sets `is_held` for the largest set of nodes that the rules allow, and `knot` and `turn`. */
void shc_graph_settle(shc_graph *graph);

#endif
