/* Type signatures: the sequence of basic elements that a count and a datatype stand for, whatever
 * their layout in memory. Integer types of one size and sign count as one element. */
#ifndef SHC_PRELOAD_TYPES_H
#define SHC_PRELOAD_TYPES_H

#include "preload/mpi/job.h"
#include "preload/mpi/table.h"

typedef struct elements {
    uint64_t count;
    uint64_t bytes;
    uint64_t order;  /* of mixed ones, a hash; otherwise 0 */
    uint8_t element; /* as in a signature; 0 if there are none */
} elements;

typedef struct datatype {
    elements of_one;
    /* The sequence as a polynomial, and its base to the power of its length. */
    uint64_t hash;
    uint64_t shift;
    bool is_plain; /* an array of them is the packed data, from the buffer's address on */
} datatype;

void types_start(void);
void types_stop(void);

extern table predefined_types; /* which does not change while the job runs */

/* NULL unless it is one of those that we know. */
static inline const datatype *type_predefined(MPI_Datatype handle)
{
    return table_find(&predefined_types, (uintptr_t)handle);
}

/* One that MPI will refuse has no elements. One that cannot be read counts as packed data. */
datatype type_describe(MPI_Datatype handle);

uint64_t type_order(const datatype *type, int count);

static inline elements type_times(const datatype *type, int count)
{
    const elements *one = &type->of_one;
    if (count <= 0 || one->bytes == 0) {
        return (elements){0};
    }
    return (elements){.count = one->count * (uint64_t)count,
                      .bytes = one->bytes * (uint64_t)count,
                      .order = one->element == SHC_ELEMENT_MIXED ? type_order(type, count) : 0,
                      .element = one->element};
}

static inline elements elements_of(int count, MPI_Datatype handle)
{
    const datatype *known = type_predefined(handle);
    if (known != NULL) {
        return type_times(known, count);
    }
    datatype type = count > 0 ? type_describe(handle) : (datatype){0};
    return type_times(&type, count);
}

/* Equal for equal signatures, and 0 for none. */
static inline uint64_t elements_code(elements run)
{
    return run.count * (UINT64_C(0x9e3779b97f4a7c15) * run.element | 1) + run.order;
}

/* As in a signature. */
uint8_t operator_of(MPI_Op op);

#endif
