/* A message from one rank to another. Its schedule is that of a broadcast between the two, but its
 * waves run on a track: lanes that it has to itself, apart from those of the collectives. */
#ifndef SHC_SCHEDULE_MESSAGE_H
#define SHC_SCHEDULE_MESSAGE_H

#include "schedule/schedule.h"

#define SHC_TRACKS 3      /* that a rank has for sending, and as many for receiving */
#define SHC_TRACK_LANES 2 /* wave k of a message runs on lane k % SHC_TRACK_LANES of its track */

/* Builds and compiles one side's schedule. When a wave ends, the other side has no more use for its
 * lane. */
shc_status shc_message_schedule(const shc_placement *placement, int rank, int peer, bool sends,
                                shc_schedule **result);

#endif
