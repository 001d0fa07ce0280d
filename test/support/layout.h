/* The jobs that cases run in: which rank is on which host, and how the job is started. */
#ifndef SHC_TEST_LAYOUT_H
#define SHC_TEST_LAYOUT_H

#include <stdbool.h>

enum {
    MOST_HOSTS = 5,
    MOST_RANKS = 32
};

/* A case lists the layouts it runs on as a mask of these. */
enum {
    ON_1 = 1 << 0,
    ON_2 = 1 << 1,
    ON_3 = 1 << 2,
    ON_7 = 1 << 3,
    ON_2X8 = 1 << 4,
    ON_4X4 = 1 << 5,
    ON_4X8 = 1 << 6,
    ON_3_1_2 = 1 << 7,
    ON_4X8_BY_NODE = 1 << 8,
    ON_2X1 = 1 << 9,
    ON_2X2 = 1 << 10,
    ON_5X1 = 1 << 11,
    ON_FUNNELED = 1 << 12,  /* 2x2, whose network the background thread may not use */
    ON_SMALL_SHM = 1 << 13, /* 2x2 with 64 MB of /dev/shm; MPI only */
    ON_SAME_NAME = 1 << 14, /* 2x2 whose hosts have one name; MPI only */
    ON_LAST_USE = 1 << 15,  /* 3, for a case that leaves a call pending; MPI only */

    ON_SMALL = ON_1 | ON_2 | ON_3 | ON_7 | ON_3_1_2 | ON_2X1 | ON_2X2 | ON_5X1,
    ON_LARGE = ON_2X8 | ON_4X4 | ON_4X8 | ON_4X8_BY_NODE,
    ON_ALL = ON_SMALL | ON_LARGE,
    ON_EACH_TRANSPORT = ON_3 | ON_3_1_2
};

typedef struct test_layout {
    const char *name;
    unsigned mask;
    int host_sizes[MOST_HOSTS + 1]; /* ends with 0 */
    bool by_node;                   /* ranks are dealt to the hosts in turn */
} test_layout;

/* Ends with a NULL name. */
extern const test_layout test_layouts[];

int layout_hosts(const test_layout *layout);
int layout_ranks(const test_layout *layout);
int layout_host_of(const test_layout *layout, int rank);

#endif
