/* Gather, scatter and all-to-all. No rank wants another's block, so nothing is gained by passing
 * one on: all algorithms have these schedules in common. */
#ifndef SHC_SCHEDULE_PERSONAL_H
#define SHC_SCHEDULE_PERSONAL_H

#include "schedule/algorithm.h"

void shc_personal_write(shc_schedule *schedule);

/* As an algorithm's `load`. */
shc_load shc_personal_load(const shc_placement *placement, shc_collective collective,
                           const double *width);

#endif
