/* Buffers that CUDA knows. MPI's calls have no stream: they wait for none, and their result is
 * there for any stream and for the CPU when they return. Nor can a rank leave a call to MPI by
 * itself. So MPI copies such a buffer, and shardcoll works on the copy. */
#ifndef SHC_PRELOAD_MPI_STAGING_H
#define SHC_PRELOAD_MPI_STAGING_H

#include "base/util.h"

bool staging_is_needed(const void *buffer);

/* The caller frees *copy, also after a failure. */
shc_status staging_fetch(const char *buffer, size_t bytes, char **copy);
shc_status staging_store(char *buffer, const char *copy, size_t bytes);

#endif
