/* Turns what an algorithm asked for into a schedule that the engine can run blindly. */
#ifndef SHC_SCHEDULE_COMPILE_H
#define SHC_SCHEDULE_COMPILE_H

#include "schedule/schedule.h"

/* Gives each scratch value its cells, below `cell_limit`, and adds each AWAIT as late and each
 * RELEASE as early as is safe. Once the cells have run out, the oldest are used again. */
shc_status shc_schedule_compile(shc_schedule *schedule, int cell_limit);

#endif
