/* Finds a peer's place among the flows. A place is taken once, and for good. */
#include "diag/recorder/flows.h"

enum {
    PROBES = 16
};

__attribute__((noinline)) static shc_flow *search(shc_record *record, int peer)
{
    static _Thread_local shc_flow unread;
    uint64_t key = (uint64_t)peer + 1;
    /* The ranks of a column in a grid differ by a power of two. */
    size_t home = (size_t)peer + (size_t)peer / SHC_RECORD_FLOWS * (PROBES + 1);
    for (size_t probe = 0; probe < PROBES; probe++) {
        shc_flow *flow = &record->flows[(home + probe) % SHC_RECORD_FLOWS];
        uint64_t there = __atomic_load_n(&flow->key, __ATOMIC_RELAXED); /* it publishes nothing */
        if (there == 0) {
            __atomic_compare_exchange_n(&flow->key, &there, key, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED);
        }
        if (there == 0 || there == key) {
            return flow;
        }
    }
    __atomic_store_n(&record->lacks_flows, 1, __ATOMIC_RELAXED);
    return &unread;
}

shc_flow *shc_record_flow(shc_record *record, int peer)
{
    shc_flow *usual = &record->flows[(size_t)peer % SHC_RECORD_FLOWS];
    return __atomic_load_n(&usual->key, __ATOMIC_RELAXED) == (uint64_t)peer + 1
               ? usual
               : search(record, peer);
}
