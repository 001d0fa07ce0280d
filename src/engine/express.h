/* The short way through a small call on one host, where interpreting its schedule would take longer
 * than its data does.
 *
 * It posts the very letters that the schedule would, so no mate can tell the difference. It knows
 * only the case in which all is well: if the mates' letters are late or odd, the lane takes the
 * wave over, with all its deadlines and diagnostics. The engine's lock is held. */
#ifndef SHC_ENGINE_EXPRESS_H
#define SHC_ENGINE_EXPRESS_H

#include "engine/lane.h"

/* Whether calls of that plan may go this way. */
bool shc_express_takes_plan(const shc_placement *placement, const shc_task *task,
                            const shc_plan *plan);

/* Whether a request with such a plan may. What could be lent is better lent. */
bool shc_express_takes_buffers(const shc_request *request);

/* The request's one wave, on a free lane. The caller has time for other work between the two,
 * while the letters cross. The second returns false if the lane now has the rest of the wave. */
void shc_express_send(shc_comm *comm, shc_lane *lane, const shc_request *request);
bool shc_express_finish(shc_comm *comm, shc_lane *lane, shc_request *request);

#endif
