/* The cases that need MPI or test hosts. */
#ifndef SHC_TEST_MPI_CASES_H
#define SHC_TEST_MPI_CASES_H

#include "support/ranks.h"

extern const rank_case mpi_cases[];

#endif
