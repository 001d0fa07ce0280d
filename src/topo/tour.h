/* The order in which the ring visits the GPUs of one host. */
#ifndef SHC_TOPO_TOUR_H
#define SHC_TOPO_TOUR_H

#include "topo/machine.h"

/* All that an order depends on. It has no padding. */
typedef struct shc_tour_map {
    int count;
    int is_closed; /* the last GPU is followed by the first, as there is no other host */
    int nodes[SHC_TIED_GPUS];
    uint8_t ties[SHC_TIED_GPUS][SHC_TIED_GPUS];
} shc_tour_map;

/* Starts as all zeros. It is kept from host to host, since most are alike. */
typedef struct shc_tour {
    shc_tour_map map;
    int order[SHC_TIED_GPUS];
} shc_tour;

/* `ranks` are a host's, by NUMA node, NIC and GPU, which follows the PCI tree. If the GPUs that
 * they really use differ in their NVLinks, they are put in the order whose weakest tie is
 * strongest, and then whose sum is. Those of a NUMA node stay together. `spare` has room for
 * `count`. */
void shc_tour_arrange(shc_tour *tour, const shc_location *locations, int *ranks, int count,
                      bool is_closed, int *spare);

#endif
