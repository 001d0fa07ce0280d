/* The hidden file that a save writes, beside the one that it will replace. Rank 0 creates it and
 * publishes it. In between, every rank joins it, writes, and leaves.
 *
 * Until it is published, it has a byte for each rank after its end, which the rank sets as it
 * leaves. Some file systems, such as overlays and mounts of object stores, show one file to all
 * hosts but let each write to a copy. Those bytes tell. */
#ifndef SHC_CHECKPOINT_DRAFT_H
#define SHC_CHECKPOINT_DRAFT_H

#include <stdint.h>

#include "base/util.h"

typedef struct shc_draft {
    const char *target; /* the last part of the path */
    size_t bytes;
    int ranks;
    uint64_t token; /* in its name: random, and rank 0's */
    int folder;     /* these three are descriptors, or -1 */
    int lock;       /* rank 0's: it tells other saves that this is no leftover */
    int file;       /* from joining to leaving */
} shc_draft;

#define SHC_DRAFT_INIT                       \
    {                                        \
        .folder = -1, .lock = -1, .file = -1 \
    }

/* Changes nothing. `path` must last as long as the draft. */
shc_status shc_draft_prepare(shc_draft *draft, const char *path, size_t bytes, int ranks);

/* Removes what killed saves have left in the folder, reserves the space, and sets `token`. */
shc_status shc_draft_create(shc_draft *draft);

shc_status shc_draft_join(shc_draft *draft);

/* Once it returns, what this rank wrote is on disk. */
shc_status shc_draft_leave(shc_draft *draft, int rank);

/* After all have left. */
shc_status shc_draft_publish(shc_draft *draft);

/* On rank 0, this removes a draft that was not published. */
void shc_draft_close(shc_draft *draft);

#endif
