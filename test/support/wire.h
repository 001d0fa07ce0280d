/* The traffic of a test host. */
#ifndef SHC_TEST_WIRE_H
#define SHC_TEST_WIRE_H

#include <stdint.h>

/* What the caller's host has sent on that interface, with the headers of TCP. */
uint64_t wire_sent_bytes(const char *interface);

#endif
