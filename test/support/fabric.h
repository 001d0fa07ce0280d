/* A simulated network between the threads of one process, as unhelpful as transport/network.h
 * allows: it never buffers a send, and ends transfers late, in a seeded order. It fails the test if
 * the engine breaks a rule of that interface. */
#ifndef SHC_TEST_FABRIC_H
#define SHC_TEST_FABRIC_H

#include "transport/network.h"

typedef struct test_fabric test_fabric;

/* Unless it `takes_gpu_memory`, a transfer of device memory fails the test. */
test_fabric *fabric_create(int ranks, bool takes_gpu_memory);

/* Every network must have been closed. */
void fabric_destroy(test_fabric *fabric);

/* The n-th networks that the ranks connect in one strand reach each other. Without `any_thread`,
 * only threads that have called this may use one. */
shc_network *fabric_connect(test_fabric *fabric, int rank, int strand, bool any_thread);

uint64_t fabric_sent_bytes(test_fabric *fabric, int rank);

#endif
