/* Turns addresses into function, file and line, from this host's files. */
#ifndef SHC_DIAG_SYMBOLS_H
#define SHC_DIAG_SYMBOLS_H

#include "diag/record.h"

/* Keeps files open between lookups. It starts as NULL, and is for one thread. */
typedef struct shc_symbols shc_symbols;

/* Improves a site of kind SHC_SITE_ADDRESS as far as its file allows, and leaves others alone. A
 * file with another build id is not believed. */
SHC_PRIVATE void shc_symbols_resolve(shc_symbols **symbols, shc_site *site);

SHC_PRIVATE void shc_symbols_free(shc_symbols *symbols);

#endif
