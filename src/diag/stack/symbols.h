/* Turns addresses into function, file and line, from this host's files. */
#ifndef SHC_DIAG_SYMBOLS_H
#define SHC_DIAG_SYMBOLS_H

#include "diag/record.h"

/* Keeps files open between lookups. It starts as NULL, and is for one thread. */
typedef struct shc_symbols shc_symbols;

/* Improves a site of kind SHC_SITE_ADDRESS as far as its file allows, and leaves others alone. A
 * file with another build id is not believed. */
SHC_PRIVATE void shc_symbols_resolve(shc_symbols **symbols, shc_site *site);

/* Gives what shc_symbols_resolve() would make of `site`, and then each caller that it is inlined
 * in. Returns how many of `frames` it has filled: from 1 to `capacity`. It is for use under a
 * deadline, so it takes no lines from a large compressed file that is yet to be unpacked. The C
 * library's debug file takes seconds on a crowded host, and cannot be interrupted. */
size_t shc_symbols_expand(shc_symbols **symbols, const shc_site *site, shc_site *frames,
                          size_t capacity);

SHC_PRIVATE void shc_symbols_free(shc_symbols *symbols);

#endif
