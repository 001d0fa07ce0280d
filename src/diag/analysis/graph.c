/* Releases nodes from a worklist, and finds knots among the rest with Tarjan's algorithm. */
#include "diag/analysis/graph.h"

#include <stdlib.h>

#include "base/error.h"

shc_status shc_graph_create(shc_graph *graph, size_t node_count, size_t most_edges)
{
    *graph = (shc_graph){.node_count = node_count};
    if (node_count < UINT32_MAX && most_edges < UINT32_MAX) {
        graph->nodes = calloc(node_count + 1, sizeof *graph->nodes);
        graph->stack = calloc(node_count + 1, sizeof *graph->stack);
        graph->edges = calloc(most_edges + 1, sizeof *graph->edges);
    }
    if (graph->nodes == NULL || graph->stack == NULL || graph->edges == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a graph of %zu waits", most_edges);
    }
    return SHC_OK;
}

void shc_graph_free(shc_graph *graph)
{
    free(graph->nodes);
    free(graph->edges);
    free(graph->stack);
}

void shc_graph_add_edge(shc_graph *graph, size_t from, size_t to)
{
    uint32_t edge = (uint32_t)++graph->edge_count;
    graph->edges[edge] = (shc_edge){.from = (uint32_t)from,
                                    .to = (uint32_t)to,
                                    .next_out = graph->nodes[from].first_out,
                                    .next_in = graph->nodes[to].first_in};
    graph->nodes[from].first_out = edge;
    graph->nodes[to].first_in = edge;
}

static void release(shc_graph *graph)
{
    size_t depth = 0;
    for (uint32_t n = 0; n < graph->node_count; n++) {
        shc_node *node = &graph->nodes[n];
        *node = (shc_node){
            .rule = node->rule, .first_out = node->first_out, .first_in = node->first_in};
        for (uint32_t e = node->first_out; e != 0; e = graph->edges[e].next_out) {
            node->holders++;
        }
        node->is_held =
            node->rule == SHC_HELD_ALWAYS || (node->rule != SHC_HELD_NEVER && node->holders > 0);
        if (!node->is_held) {
            graph->stack[depth++] = n;
        }
    }
    while (depth > 0) {
        const shc_node *freed = &graph->nodes[graph->stack[--depth]];
        for (uint32_t e = freed->first_in; e != 0; e = graph->edges[e].next_in) {
            shc_node *waiter = &graph->nodes[graph->edges[e].from];
            if (waiter->is_held && waiter->rule != SHC_HELD_ALWAYS &&
                (waiter->rule == SHC_HELD_BY_ALL || --waiter->holders == 0)) {
                waiter->is_held = false;
                graph->stack[depth++] = graph->edges[e].from;
            }
        }
    }
}

enum {
    CLOSED = 0 /* as `lowest`: its component is complete */
};

/* Takes the component that begins at `root` off the stack, and returns the new depth. */
static size_t close_component(shc_graph *graph, uint32_t root, size_t depth)
{
    size_t bottom = depth;
    bool has_way_out = false;
    do {
        has_way_out |= graph->nodes[graph->stack[--bottom]].has_way_out;
    } while (graph->stack[bottom] != root);
    for (size_t i = bottom; i < depth; i++) {
        shc_node *node = &graph->nodes[graph->stack[i]];
        node->knot = has_way_out ? 0 : graph->nodes[root].turn;
        node->lowest = CLOSED;
    }
    return bottom;
}

static void walk_from(shc_graph *graph, uint32_t root, uint32_t *turns)
{
    size_t depth = 0;
    for (uint32_t at = root; at != root || graph->nodes[root].turn == 0 || depth > 0;) {
        shc_node *node = &graph->nodes[at];
        if (node->turn == 0) {
            node->turn = node->lowest = ++*turns;
            node->cursor = node->first_out;
            graph->stack[depth++] = at;
        }
        if (node->cursor == 0) {
            depth = node->lowest == node->turn ? close_component(graph, at, depth) : depth;
            at = at == root ? root : node->parent;
            continue;
        }
        /* An edge to a new node is looked at again on the way back. */
        const shc_edge *edge = &graph->edges[node->cursor];
        shc_node *next = &graph->nodes[edge->to];
        if (next->is_held && next->turn == 0) {
            next->parent = at;
            at = edge->to;
            continue;
        }
        if (next->is_held && next->lowest == CLOSED) {
            node->has_way_out = true;
        } else if (next->is_held && next->lowest < node->lowest) {
            node->lowest = next->lowest;
        }
        node->cursor = edge->next_out;
    }
}

void shc_graph_settle(shc_graph *graph)
{
    release(graph);
    uint32_t turns = 0;
    for (uint32_t n = 0; n < graph->node_count; n++) {
        if (graph->nodes[n].is_held && graph->nodes[n].turn == 0) {
            walk_from(graph, n, &turns);
        }
    }
}
