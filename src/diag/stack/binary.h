/* The ELF files that a shc_symbols keeps open.
 *
 * Only libdw's own layer is used, and not libdwfl, whose standard callbacks load the debuginfod
 * client and ask the servers in DEBUGINFOD_URLS. */
#ifndef SHC_DIAG_BINARY_H
#define SHC_DIAG_BINARY_H

#include <elfutils/libdw.h>

#include "diag/stack/symbols.h"

typedef struct shc_binary {
    Elf *elf;
    Elf *debug_elf; /* its separate debug file, or else `elf` again */
    Dwarf_CFI *cfi; /* or NULL */
    Dwarf *dwarf;   /* see shc_binary_dwarf() */
    bool has_sought_dwarf;
} shc_binary;

/* NULL unless `path` is a regular ELF file of that build. A build of 0 fits any. */
shc_binary *shc_binary_open(shc_symbols **symbols, const char *path, uint64_t build);

/* Its debug information, or NULL. In a hurry, only if there is little to unpack. */
Dwarf *shc_binary_dwarf(shc_binary *binary, bool is_hurried);

#endif
