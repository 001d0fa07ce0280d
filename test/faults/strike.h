/* Inflicts a run's fault, from within its victim. */
#ifndef SHC_TEST_STRIKE_H
#define SHC_TEST_STRIKE_H

#include <sys/resource.h>

#include "faults/board.h"

/* Lowers a soft limit of this process, and returns what it was. */
struct rlimit strike_lower_limit(int resource, rlim_t most);

/* Lights the fuse. */
void strike_arm(board *b, mix *m);

bool strike_has_landed(void);

/* Waits until the fuse has burnt down. */
void strike_await(void);

/* Gives back the memory and the descriptors, for the harness's own use. */
void strike_end(void);

/* Restores a network that was broken for good. */
void strike_mend(void);

/* Has the library's calls misbehave as the plan says, on this rank. */
void sabotage_arm(const plan *p);

#endif
