/* What this process shares with others: a kernel, process ids, loopback. */
#ifndef SHC_BASE_DOMAIN_H
#define SHC_BASE_DOMAIN_H

#include <stdint.h>

#include "base/util.h"

typedef struct shc_domain {
    uint64_t kernel;    /* equal on one running kernel */
    uint64_t processes; /* and this too, where one process can name another by its id */
    uint64_t network;   /* or this, where they meet on loopback */
} shc_domain;

shc_domain shc_own_domain(void);

/* The start of a file of /proc, or "". It takes no lock. `path` may be `text`. */
void shc_read_text(const char *path, char *text, size_t capacity);

/* Whether `ulimit -f` allows that size. Asking the kernel for more would end in SIGXFSZ. */
bool shc_may_make_file(size_t bytes);

/* For ids and secrets. */
SHC_PRIVATE shc_status shc_random(void *data, size_t bytes);

#endif
