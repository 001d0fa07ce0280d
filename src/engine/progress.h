/* Progress. A pass advances every communicator of an engine as far as it goes without blocking. A
 * thread that waits makes the passes itself; when none does, the background thread makes them. The
 * engine's lock is held in all of these, and let go while they sleep. */
#ifndef SHC_ENGINE_PROGRESS_H
#define SHC_ENGINE_PROGRESS_H

#include "engine/engine.h"

typedef bool (*shc_condition)(const shc_comm *comm, const void *argument);

/* Makes passes until the condition holds or the communicator fails, which includes its timeout. */
shc_status shc_progress_until(shc_comm *comm, shc_condition condition, const void *argument);

/* The same, but it gives up after `timeout_ns`. The stall then stays, for the next such wait. */
void shc_progress_for(shc_comm *comm, shc_condition condition, const void *argument,
                      uint64_t timeout_ns);

/* Makes one pass on behalf of `comm`, and looks at the deadlines. */
void shc_progress_once(shc_comm *comm);

/* Gives a failed communicator a moment to tell the other hosts. */
void shc_progress_flush_failure(shc_comm *comm);

bool shc_progress_has_background_work(const shc_engine *engine);

/* The body of an engine's background thread, whose argument is the engine. It takes the lock
 * itself. */
void *shc_progress_thread(void *argument);

/* Whether a pass would have anything to move besides this communicator's collectives. */
bool shc_progress_has_other_work(const shc_comm *comm);

#endif
