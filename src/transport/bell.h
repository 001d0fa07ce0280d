/* A bell: a word in shared memory that a rank sleeps on. Ringing one that nobody sleeps on costs a
 * load.
 *
 *     sleeper                           waker
 *     token = shc_bell_arm(bell)        store what the sleeper waits for
 *     look once more                    shc_bell_ring(bell)
 *     shc_bell_sleep(bell, token, ns)
 *
 * The waker's store and the sleeper's look must be sequentially consistent, as these are. Then
 * either the look sees the store, or the ring sees that the bell is armed. */
#ifndef SHC_TRANSPORT_BELL_H
#define SHC_TRANSPORT_BELL_H

#include <stdatomic.h>
#include <stdint.h>

/* Odd while armed. Each ring of an armed bell makes it the next even number. */
typedef _Atomic uint32_t shc_bell;

static inline uint32_t shc_bell_arm(shc_bell *bell)
{
    return atomic_fetch_or(bell, 1) | 1;
}

/* Returns once the bell has rung, after `ns`, or for no reason. */
void shc_bell_sleep(shc_bell *bell, uint32_t token, uint64_t ns);

void shc_bell_wake(shc_bell *bell, uint32_t token);

static inline void shc_bell_ring(shc_bell *bell)
{
    uint32_t token = atomic_load(bell);
    if (token & 1) {
        shc_bell_wake(bell, token);
    }
}

#endif
