/* Copies with MPI_Pack() and MPI_Unpack(), which take whatever memory the program may give MPI. */
#include "preload/mpi/staging.h"

#include <stdlib.h>

#include "base/error.h"
#include "memory/gpu.h"
#include "preload/mpi/job.h"

enum {
    PIECE_BYTES = 1 << 30 /* MPI counts in an int */
};

bool staging_is_needed(const void *buffer)
{
    shc_allocation allocation;
    return shc_gpu_look_up(buffer, &allocation) != SHC_OK || allocation.class != SHC_CLASS_PAGEABLE;
}

shc_status staging_fetch(const char *buffer, size_t bytes, char **copy)
{
    if ((*copy = malloc(bytes)) == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a copy of %zu bytes", bytes);
    }
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        int piece = (int)shc_min(bytes - done, PIECE_BYTES);
        if (PMPI_Pack(buffer + done, piece, MPI_BYTE, *copy + done, piece, &(int){0}, job.own) !=
            MPI_SUCCESS) {
            return shc_fail(SHC_ERR_ARGUMENT, "MPI cannot pack what it sends");
        }
    }
    return SHC_OK;
}

shc_status staging_store(char *buffer, const char *copy, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        int piece = (int)shc_min(bytes - done, PIECE_BYTES);
        if (PMPI_Unpack(copy + done, piece, &(int){0}, buffer + done, piece, MPI_BYTE, job.own) !=
            MPI_SUCCESS) {
            return shc_fail(SHC_ERR_ARGUMENT, "MPI cannot unpack what it receives");
        }
    }
    return SHC_OK;
}
