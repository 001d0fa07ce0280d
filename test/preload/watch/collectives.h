/* Any collective, in any form, on known data and with a check of the whole receive buffer. */
#ifndef SHC_TEST_WATCH_COLLECTIVES_H
#define SHC_TEST_WATCH_COLLECTIVES_H

#include "preload/watch/job.h"

typedef enum collective_form {
    FORM_BLOCKING,
    FORM_NONBLOCKING,
    FORM_PERSISTENT,
    FORMS
} collective_form;

enum {
    /* Allgather, Allgatherv, Allreduce, Alltoall, Alltoallv, Alltoallw, Bcast, Exscan, Gather,
     * Gatherv, Reduce, Reduce_scatter, Reduce_scatter_block, Scan, Scatter, Scatterv, Barrier */
    COLLECTIVE_KINDS = 17,
    COLLECTIVE_MOST_COUNT = 20000
};

typedef struct collective {
    MPI_Comm comm;
    int kind;
    collective_form form;
    int count; /* in uneven forms, a rank's amount is 0, 1 or 2 times this */
    int root;
    bool is_in_place;
    bool passes_floats;  /* for ints, which is a fault unless all do */
    bool has_wrong_data; /* so that the result is not checked */
} collective;

/* Makes the call and completes it. A persistent one is started twice. Arguments that MPI must
 * ignore on this rank are null or nonsense. */
void collective_run(const collective *c);

#endif
