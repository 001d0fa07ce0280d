/* The address space of a process, seen through /proc and never through the dynamic loader. A bad
 * address makes a read fail, and nothing worse. */
#ifndef SHC_DIAG_SPACE_H
#define SHC_DIAG_SPACE_H

#include "diag/record.h"
#include "diag/stack/cpu.h"
#include "diag/stack/task.h"

typedef struct shc_mapping shc_mapping;

typedef struct shc_space {
    int memory_fd;
    char *maps;
    shc_mapping *mappings; /* by address. They point into `maps`. */
    size_t count;
} shc_space;

/* An ELF file, as it is loaded. */
typedef struct shc_module {
    const char *path;
    uint64_t bias;
    uint64_t build;
    uint64_t frame_index; /* the address of its .eh_frame_hdr, or 0 */
} shc_module;

/* A space that may not be read is empty. */
void shc_space_open(shc_space *space, shc_task task);
void shc_space_close(shc_space *space);

bool shc_space_read(const shc_space *space, uint64_t address, void *to, size_t bytes);

/* Copies the stack that the snapshot's registers point to. */
void shc_space_copy_stack(const shc_space *space, shc_snapshot *snapshot);

/* The module that has code at `address`, or NULL. */
const shc_module *shc_space_module(shc_space *space, uint64_t address);

/* Where the function around `address` begins, or 0. It needs no symbols. */
uint64_t shc_space_function_start(shc_space *space, uint64_t address);

/* Code that is in no file has its plain address as `offset`. */
shc_site shc_space_site(shc_space *space, uint64_t address);

/* A path that is too long keeps its end. */
void shc_site_set_file(shc_site *site, const char *path);

#endif
