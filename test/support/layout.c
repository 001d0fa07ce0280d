/* The table of layouts. test/mpi/layouts.sh starts an MPI job for each. */
#include "support/layout.h"

#include <stddef.h>

const test_layout test_layouts[] = {
    {"1", ON_1, {1}, false},
    {"2", ON_2, {2}, false},
    {"3", ON_3, {3}, false},
    {"7", ON_7, {7}, false},
    {"2x1", ON_2X1, {1, 1}, false},
    {"2x2", ON_2X2, {2, 2}, false},
    {"5x1", ON_5X1, {1, 1, 1, 1, 1}, false},
    {"3,1,2", ON_3_1_2, {3, 1, 2}, false},
    {"2x8", ON_2X8, {8, 8}, false},
    {"4x4", ON_4X4, {4, 4, 4, 4}, false},
    {"4x8", ON_4X8, {8, 8, 8, 8}, false},
    {"4x8-by-node", ON_4X8_BY_NODE, {8, 8, 8, 8}, true},
    {"2x2-funneled", ON_FUNNELED, {2, 2}, false},
    {"2x2-small-shm", ON_SMALL_SHM, {2, 2}, false},
    {"2x2-same-name", ON_SAME_NAME, {2, 2}, false},
    {"3-last-use", ON_LAST_USE, {3}, false},
    {NULL, 0, {0}, false},
};

int layout_hosts(const test_layout *layout)
{
    int hosts = 1;
    while (layout->host_sizes[hosts] != 0) {
        hosts++;
    }
    return hosts;
}

int layout_ranks(const test_layout *layout)
{
    int ranks = 0;
    for (int host = 0; host < layout_hosts(layout); host++) {
        ranks += layout->host_sizes[host];
    }
    return ranks;
}

int layout_host_of(const test_layout *layout, int rank)
{
    if (layout->by_node) {
        return rank % layout_hosts(layout);
    }
    int host = 0;
    for (; rank >= layout->host_sizes[host]; host++) {
        rank -= layout->host_sizes[host];
    }
    return host;
}
