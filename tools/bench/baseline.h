/* What the MPI library needs to do the same work as shardcoll, at its best. */
#ifndef SHC_TOOLS_BENCH_BASELINE_H
#define SHC_TOOLS_BENCH_BASELINE_H

#include <mpi.h>

#include "kernel/kernel.h"
#include "output.h"

typedef struct baseline_arithmetic {
    const shc_kernel *kernel;
    shc_dtype dtype;
    shc_op op;
    MPI_Datatype mpi_type;
    MPI_Op mpi_op; /* for SHC_AVG, a sum */
} baseline_arithmetic;

/* MPI has no 16-bit floats, so these get a user operator that runs `kernel`. Such an operator takes
 * no context: only one arithmetic may be open at a time, and it must not move. */
void baseline_open(baseline_arithmetic *arithmetic, const shc_kernel *kernel, shc_dtype dtype,
                   shc_op op);
void baseline_close(baseline_arithmetic *arithmetic);

/* Turns a sum over `ranks` into a mean, if the operator is SHC_AVG. */
void baseline_finish_mean(const baseline_arithmetic *arithmetic, void *data, size_t elements,
                          int ranks);

/* From now on malloc keeps its memory. Otherwise MPI's collectives lose much of their time to
 * page faults in their temporary buffers. Returns false if this malloc has no such settings. */
bool baseline_tune_malloc(void);

/* Such as "Open MPI v4.1.4". */
short_text baseline_library(void);

#endif
