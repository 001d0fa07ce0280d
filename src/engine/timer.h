/* Times a stall, shows it in the rank's record, and alerts the watchdog. The engine's lock is held
 * in all of these. */
#ifndef SHC_ENGINE_TIMER_H
#define SHC_ENGINE_TIMER_H

#include "diag/watchdog/watchdog.h"

/* If the watchdog has said nothing after this long, the rank says what it knows itself. */
#define SHC_VERDICT_PATIENCE_NS (15 * SHC_SECOND)

typedef struct shc_timer {
    shc_watchdog *watchdog;
    shc_comm_entry *entry;
    shc_stall stall; /* its epoch is 0 until it has been shown */
    uint64_t looked_ns;
    uint64_t shown_ns; /* since when the record has said what it now says of the waiting */
    bool has_changed;  /* that has yet to be shown */
    bool is_urgent;    /* a deadline has just passed */

    /* On the scale of `stalled_ns`. */
    uint64_t next_show_ns;
    uint64_t next_alert_ns;
    uint64_t alert_gap_ns;
} shc_timer;

/* Adds the time since the last look. Returns whether the stall should now be filled in and shown.
 */
bool shc_timer_count(shc_timer *timer, shc_waiting waiting, uint64_t now_ns);

void shc_timer_show(shc_timer *timer, uint64_t now_ns);

/* Something has moved. */
static inline void shc_timer_reset(shc_timer *timer)
{
    if (timer->stall.stalled_ns != 0 || timer->stall.epoch != 0) {
        timer->stall = (shc_stall){0};
        timer->next_show_ns = 0;
        shc_recorder_set_stall(timer->entry, NULL);
    }
}

#endif
