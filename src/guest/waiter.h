/* A waiter says what a thread, or a stream, of a guest is waiting for. Saying so costs a few plain
 * stores, and nothing is written to the record unless the monitor finds the same wait twice. */
#ifndef SHC_GUEST_WAITER_H
#define SHC_GUEST_WAITER_H

#include "guest/circle.h"

typedef struct shc_guest_wait {
    shc_circle *circle; /* which must stay in place until the wait ends */
    uint64_t site;
    uint64_t number;   /* of the call that is to end */
    uint64_t sequence; /* if that is a collective, and otherwise 0 */
    shc_manner manner;
    int awaited; /* as in a stall */
    /* Unless this is NULL, reports say "FUNCTION from rank 3 with tag 5" in place of the call. */
    const char *function;
    const char *within; /* NULL, or the function that waits for that one */
    int tag;            /* of the only want; negative if it has none, or any */
    uint32_t want_count;
    shc_want wants[SHC_MOST_WANTS];
} shc_guest_wait;

typedef struct shc_waiter {
    /* Its owner fills this in before a wait begins, and leaves it alone until that has ended. */
    shc_guest_wait wait;
    shc_waiting waiting;
    int32_t thread;
    uint64_t waits;

    /* The number of the current wait, which publishes the fields above, or 0. */
    _Atomic uint64_t state;
    /* While the monitor has set this, a wait cannot end without its lock. It trusts that only at
     * its next look. By then an owner that missed it has long since been seen to clear `state`, so
     * the owner needs no fence, which would wait for the guest's own stores to other CPUs. */
    _Atomic bool is_claimed;
    _Atomic uint64_t polls; /* which its owner counts while it polls; it publishes nothing */

    /* The monitor's. */
    shc_circle *shown_on; /* or NULL */
    uint64_t seen_state;
    uint64_t seen_polls;
    uint64_t seen_ns;
    uint64_t polled_ns; /* when it was last seen to have polled often enough */
    struct shc_waiter *next;
} shc_waiter;

/* It must stay in place while it is open. Its waits are shown as those of the calling thread. */
SHC_PRIVATE void shc_waiter_open(shc_waiter *waiter);
SHC_PRIVATE void shc_waiter_close(shc_waiter *waiter);

SHC_PRIVATE void shc_waiter_withdraw(shc_waiter *waiter);

/* One that is SHC_WAITING_POLLED counts only while its polls come fast. */
static inline void shc_waiter_begin(shc_waiter *waiter, shc_waiting waiting)
{
    waiter->waiting = waiting;
    atomic_store_explicit(&waiter->state, ++waiter->waits, memory_order_release);
}

static inline void shc_waiter_poll(shc_waiter *waiter)
{
    uint64_t polls = atomic_load_explicit(&waiter->polls, memory_order_relaxed);
    atomic_store_explicit(&waiter->polls, polls + 1, memory_order_relaxed);
}

/* The record never shows a wait that is over, however late the monitor runs. */
static inline void shc_waiter_end(shc_waiter *waiter)
{
    atomic_store_explicit(&waiter->state, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&waiter->is_claimed, memory_order_relaxed)) {
        shc_waiter_withdraw(waiter);
    }
}

#endif
