/* Decides when a stall is shown, and when the watchdog hears of it. */
#include "engine/timer.h"

/* A program may poll a million times a second, and a reader must still find the stall whole. */
#define SHOW_GAP_NS (10 * SHC_MILLISECOND)
#define FIRST_ALERT_NS SHC_SECOND
#define SHORTEST_ALERT_GAP_NS (500 * SHC_MILLISECOND)
#define LONGEST_ALERT_GAP_NS (16 * SHC_SECOND)
/* Time in which nobody looked, as when the job was suspended, counts for no more than this. */
#define LONGEST_UNSEEN_NS SHC_SECOND

static bool passes(uint64_t limit_ns, uint64_t before_ns, uint64_t after_ns)
{
    return before_ns < limit_ns && limit_ns <= after_ns;
}

bool shc_timer_count(shc_timer *timer, shc_waiting waiting, uint64_t now_ns)
{
    shc_stall *stall = &timer->stall;
    const shc_comm_facts *facts = &timer->entry->facts;
    uint64_t unseen_ns = shc_min(now_ns - timer->looked_ns, LONGEST_UNSEEN_NS);
    uint64_t before_ns = stall->waited_ns;
    timer->looked_ns = now_ns;
    timer->has_changed |= stall->waiting != waiting;
    stall->waiting = waiting;
    stall->stalled_ns += unseen_ns;
    stall->waited_ns += waiting != SHC_WAITING_NOBODY ? unseen_ns : 0;
    timer->is_urgent |= passes(facts->warn_after_ns, before_ns, stall->waited_ns) ||
                        passes(facts->timeout_ns, before_ns, stall->waited_ns);
    return timer->is_urgent || stall->stalled_ns >= shc_max(timer->next_show_ns, SHOW_GAP_NS);
}

/* The watchdog is told again, less and less often, in case its inquiry came to nothing. Then
 * another rank's will do, if that is recent and has seen this stall. */
static void alert_if_due(shc_timer *timer, uint64_t now_ns)
{
    uint64_t stalled_ns = timer->stall.stalled_ns;
    if (timer->is_urgent) {
        shc_watchdog_alert(timer->watchdog, now_ns);
        timer->alert_gap_ns = SHORTEST_ALERT_GAP_NS;
        timer->next_alert_ns = stalled_ns + timer->alert_gap_ns;
    } else if (stalled_ns >= timer->next_alert_ns) {
        shc_watchdog_alert(timer->watchdog,
                           shc_max(timer->shown_ns, now_ns - timer->alert_gap_ns / 2));
        timer->next_alert_ns = stalled_ns + timer->alert_gap_ns;
        timer->alert_gap_ns = shc_min(2 * timer->alert_gap_ns, LONGEST_ALERT_GAP_NS);
    }
}

void shc_timer_show(shc_timer *timer, uint64_t now_ns)
{
    shc_stall *stall = &timer->stall;
    if (stall->epoch == 0 || (timer->has_changed && stall->waiting == SHC_WAITING_BLOCKED)) {
        timer->shown_ns = now_ns;
        timer->next_alert_ns = timer->alert_gap_ns = FIRST_ALERT_NS;
    }
    if (stall->epoch == 0) {
        stall->epoch = ++shc_watchdog_recorder(timer->watchdog)->stalls;
    }
    shc_recorder_set_stall(timer->entry, stall);
    alert_if_due(timer, now_ns);
    timer->next_show_ns = stall->stalled_ns + SHOW_GAP_NS;
    timer->has_changed = timer->is_urgent = false;
}
