/* What the stand-in for the CUDA driver has besides CUDA's functions. */
#ifndef SHC_TEST_STAND_IN_H
#define SHC_TEST_STAND_IN_H

#include <stdbool.h>

#define STAND_IN_REFUSAL 70 /* an exit status */

_Noreturn void stand_in_refuse(const char *rule);

static inline void stand_in_demand(bool holds, const char *rule)
{
    if (!holds) {
        stand_in_refuse(rule);
    }
}

/* How many exist. */
int stand_in_events(void);

int stand_in_queries_in_capture(void);

#endif
