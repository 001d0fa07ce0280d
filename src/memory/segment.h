/* Memory that the processes of one host share.
 *
 * A segment is a memfd, which others open through /proc. So it is outside the size limit of
 * /dev/shm, has no name to clean up, and goes away with the last process that maps it. */
#ifndef SHC_MEMORY_SEGMENT_H
#define SHC_MEMORY_SEGMENT_H

#include <stdint.h>

#include "memory/gpu.h"

/* What a host-mate needs to attach. It means nothing outside the owner's kernel and process
 * namespace: see base/domain.h. */
typedef struct shc_segment_key {
    int32_t pid;
    int32_t fd;
    uint64_t device;
    uint64_t inode;
    uint64_t bytes;
} shc_segment_key;

typedef enum shc_segment_use {
    SHC_SEGMENT_CONTROL, /* the library's; mates write it too, and a forked child does not get it */
    SHC_SEGMENT_DATA     /* the user's; mates and forked children can only read it */
} shc_segment_use;

typedef struct shc_segment {
    char *base;
    shc_segment_key key;
    shc_segment_use use;
    int fd;       /* -1 once sealed, and in a segment that was attached */
    int users;    /* ranks that are threads share one mapping, so that TSan can follow them */
    bool is_lost; /* a network may still touch it, so it is never unmapped */
    bool is_writable;
    shc_gpu *pinned_by; /* or NULL */
    struct shc_segment *next;
} shc_segment;

#define SHC_ANY_NODE (-1)

/* Zeroed, with every page in place, so that running out is an error now and not SIGBUS later. The
 * pages are on NUMA node `node`, by the kernel's numbers, as far as that has room and the calling
 * thread has no memory policy of its own. */
shc_status shc_segment_create(size_t bytes, shc_segment_use use, int node, shc_segment **segment);
shc_status shc_segment_attach(const shc_segment_key *key, shc_segment_use use,
                              shc_segment **result);

/* Gives up the descriptor, once all have attached. */
void shc_segment_seal(shc_segment *segment);

/* Maps a segment once more, for reading only. shc_segment_unview() ends that, and takes NULL too.
 */
shc_status shc_segment_view(const shc_segment *segment, const char **view);
void shc_segment_unview(const char *view, size_t bytes);

void shc_segment_lose(shc_segment *segment);

/* Lets GPUs reach it, until it is unmapped. */
shc_status shc_segment_pin(shc_segment *segment, shc_gpu *gpu);

/* NULL is allowed. */
void shc_segment_release(shc_segment *segment);

#endif
