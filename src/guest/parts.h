/* What the files of src/guest share. */
#ifndef SHC_GUEST_PARTS_H
#define SHC_GUEST_PARTS_H

#include "engine/engine.h"
#include "guest/waiter.h"

/* The lock guards the list of waiters, and what circles and waiters call the monitor's. */
extern pthread_mutex_t shc_guest_lock;

/* These stay the same while any guest runs. */
extern shc_watchdog *shc_guest_watchdog;
extern shc_recorder *shc_guest_recorder;

/* waiter.c: times every wait. The lock is held. An error means that a verdict is long overdue. */
shc_status shc_waiters_look(uint64_t now_ns);

#endif
