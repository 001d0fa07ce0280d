/* The placement of a job that is not running, from a description such as "4x8". */
#ifndef SHC_TOPO_LAYOUT_H
#define SHC_TOPO_LAYOUT_H

#include "topo/placement.h"

#define SHC_LAYOUT_MOST_RANKS 65536

typedef enum shc_rank_mapping {
    SHC_MAP_BY_SLOT, /* fills one host after another */
    SHC_MAP_BY_NODE  /* deals ranks to the hosts in turn */
} shc_rank_mapping;

/* `hosts` is a list of RANKS or HOSTSxRANKS, such as "4x8", "3,1,2" or "2x8,4". Every host is a
 * copy of `machine`. They are called host0, host1 and so on. `gpus` may be NULL, or lists those
 * that each host's ranks use in turn, by index or PCI address: "2,3,0000:3b:00.0". */
SHC_PRIVATE shc_status shc_layout_place(const char *hosts, shc_rank_mapping mapping,
                                        const char *gpus, const shc_machine *machine,
                                        shc_placement **placement);

#endif
