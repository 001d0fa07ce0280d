/* Gathered copies that the ranks of a host share. The ranks that want a group fill its copy
 * together: see engine/read.h. A copy stays after its last use, until its place is needed.
 *
 * No rank waits for room, or for long for the lock: it makes a private copy instead. */
#ifndef SHC_MODEL_HOST_COPY_H
#define SHC_MODEL_HOST_COPY_H

#include "engine/comm.h"
#include "engine/window.h"

/* Starts as zeros, and stays so on a host of one rank. */
typedef struct shc_host_copies {
    struct shc_copy_directory *directory;
    const char *view; /* of the same segment, so that a stray write cannot harm the other ranks */
    size_t segment_bytes;
    size_t first_offset; /* of the room for copies */
} shc_host_copies;

typedef struct shc_host_copy {
    const char *data;
    char *destination; /* the same memory, to fill it */
    bool is_new;
    shc_shared_read *read;
} shc_host_copy;

/* Collective, as part of `function`. To be closed, after `comm`, even if this fails. */
shc_status shc_host_copies_open(shc_host_copies *copies, shc_comm *comm, const char *function,
                                size_t bytes, int groups);
void shc_host_copies_close(shc_host_copies *copies);

/* For a forecast: a private directory, with no room behind it. The caller frees that. */
shc_status shc_host_copies_imagine(shc_host_copies *copies, size_t bytes, int groups);

/* Returns false if there is none to be had. No rank has a copy of another version. */
bool shc_host_copy_take(shc_host_copies *copies, int group, uint64_t version, size_t bytes,
                        shc_host_copy *copy);

/* Its read has ended. */
void shc_host_copy_give(shc_host_copies *copies, int group);

#endif
