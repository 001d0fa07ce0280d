/* SipHash-2-4 (Aumasson and Bernstein), by which a watchdog proves that it holds a secret without
 * giving it away. */
#ifndef SHC_DIAG_SIPHASH_H
#define SHC_DIAG_SIPHASH_H

#include <stddef.h>
#include <stdint.h>

/* Of a message of whole little-endian words. */
uint64_t shc_siphash(const uint64_t key[2], const uint64_t *words, size_t count);

#endif
