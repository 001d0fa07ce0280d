/* Chooses how to write what a host-mate will read next.
 *
 * Between cores that share a cache, plain stores are fastest. Between cores that do not, as on
 * different chiplets, each line must first be taken back from its last reader, and it is about
 * twice as fast to stream through memory. hwloc cannot tell which holds: in a virtual machine it
 * changes from one second to the next. So now and then a copy of each kind is timed. The choice is
 * the writer's alone, and changes no result. */
#ifndef SHC_MEMORY_STAGER_H
#define SHC_MEMORY_STAGER_H

#include "base/util.h"

/* Starts as zeros. */
typedef struct shc_stager {
    unsigned copies;
    int lean; /* it streams while this is positive */
    double cached_ns_per_byte;
    bool is_crowded; /* the machine has more ranks than CPUs */
} shc_stager;

typedef struct shc_staging {
    bool streams;
    bool is_timed; /* the caller reports how long the copy took */
} shc_staging;

shc_staging shc_stager_choose(shc_stager *stager, size_t bytes);
void shc_stager_report(shc_stager *stager, shc_staging staging, size_t bytes, uint64_t ns);

#endif
