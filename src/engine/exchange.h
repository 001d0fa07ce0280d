/* Blocking collectives for the library's own use. `function` is the public one that they are part
 * of, which a mismatch will name. They take the engine's lock themselves. */
#ifndef SHC_ENGINE_EXCHANGE_H
#define SHC_ENGINE_EXCHANGE_H

#include "engine/call.h"

/* Makes any call, and waits for it. */
shc_status shc_exchange(shc_comm *comm, const shc_call *call);

shc_status shc_exchange_barrier(shc_comm *comm, const char *function);
shc_status shc_exchange_gather(shc_comm *comm, const char *function, const void *send, void *recv,
                               size_t bytes);
shc_status shc_exchange_broadcast(shc_comm *comm, const char *function, void *data, size_t bytes,
                                  int root);
shc_status shc_exchange_reduce(shc_comm *comm, const char *function, void *data, size_t count,
                               shc_dtype dtype, shc_op op);

/* Returns SHC_OK if every rank passed that. Otherwise all return the status of the lowest rank that
 * did not, with its error text. The communicator stays usable. */
shc_status shc_exchange_agree(shc_comm *comm, const char *function, shc_status status);

/* Sets the error text to that of a rank which failed in a collective set-up. */
void shc_exchange_blame(int job_rank, const char *host_name, const char *error);

#endif
