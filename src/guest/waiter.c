/* Turns waits that last into stalls. */
#include "guest/waiter.h"

#include <stdio.h>

#include "base/error.h"
#include "guest/parts.h"

/* A thread that tests less often than this is doing other work in between. */
#define LONGEST_POLL_GAP_NS (20 * SHC_MILLISECOND)

/* No store stays unseen by other CPUs for anything like this long. */
#define CLAIM_NS (10 * SHC_MILLISECOND)

static shc_waiter *waiters;

void shc_waiter_open(shc_waiter *waiter)
{
    pthread_mutex_lock(&shc_guest_lock);
    *waiter = (shc_waiter){.thread = shc_caller_thread(), .next = waiters};
    waiters = waiter;
    pthread_mutex_unlock(&shc_guest_lock);
}

void shc_waiter_close(shc_waiter *waiter)
{
    shc_waiter_end(waiter);
    pthread_mutex_lock(&shc_guest_lock);
    shc_waiter **link = &waiters;
    while (*link != waiter) {
        link = &(*link)->next;
    }
    *link = waiter->next;
    pthread_mutex_unlock(&shc_guest_lock);
}

static void stop_showing(shc_waiter *waiter)
{
    shc_circle *circle = waiter->shown_on;
    if (circle != NULL) {
        waiter->shown_on = NULL;
        circle->waiter = NULL;
        shc_timer_reset(&circle->timer);
    }
}

void shc_waiter_withdraw(shc_waiter *waiter)
{
    pthread_mutex_lock(&shc_guest_lock);
    stop_showing(waiter);
    atomic_store(&waiter->is_claimed, false);
    pthread_mutex_unlock(&shc_guest_lock);
}

static void describe_activity(const shc_guest_wait *wait, char *text, size_t capacity)
{
    char whom[32] = "";
    char tag[32] = "";
    const shc_want *want = wait->wants;
    bool is_one = wait->manner == SHC_WAITS_FOR_ANY_WANT && wait->want_count == 1;
    bool is_first = wait->manner == SHC_WAITS_FOR_ALL_WANTS;
    if ((is_one || is_first) && want->peer >= 0) {
        snprintf(whom, sizeof whom, " %s rank %d", want->is_send ? "to" : "from", want->peer);
    } else if (is_one) {
        snprintf(whom, sizeof whom, " from any rank");
    }
    if (whom[0] != '\0' && wait->tag >= 0) {
        snprintf(tag, sizeof tag, " with tag %d", wait->tag);
    }
    snprintf(text, capacity, "%s%s%s%s%s%s", wait->within != NULL ? wait->within : "",
             wait->within != NULL ? " for " : "", wait->function, whom, tag,
             is_first ? ", and others" : "");
}

static void start_showing(shc_waiter *waiter)
{
    const shc_guest_wait *wait = &waiter->wait;
    const shc_call_entry *call = shc_recorder_call(shc_guest_recorder, wait->number);
    shc_timer *timer = &wait->circle->timer;
    wait->circle->waiter = waiter;
    waiter->shown_on = wait->circle;
    timer->looked_ns = waiter->seen_ns;
    timer->stall = (shc_stall){.needs = wait->sequence,
                               .site = wait->site,
                               .thread = waiter->thread,
                               .awaited = wait->awaited,
                               .stranger_rank = -1,
                               .manner = wait->manner,
                               .want_count = wait->want_count};
    memcpy(timer->stall.wants, wait->wants, wait->want_count * sizeof *wait->wants);
    if (call != NULL) { /* another thread may be writing over it */
        shc_call_entry copy = *call;
        bool is_whole = copy.number == wait->number &&
                        copy.sum == shc_call_sum(&copy, copy.digest) &&
                        copy.digest == shc_signature_digest(&copy.signature);
        timer->stall.call = is_whole ? copy : (shc_call_entry){0};
    }
    if (wait->function != NULL) {
        describe_activity(wait, timer->stall.activity, sizeof timer->stall.activity);
    }
}

/* What the rank says itself, when the watchdog cannot see the wait or has said nothing. */
static shc_status check_patience(shc_circle *circle)
{
    const shc_stall *stall = &circle->timer.stall;
    const shc_comm_facts *facts = shc_circle_facts(circle);
    bool is_recorded = shc_circle_is_recorded(circle);
    uint64_t patience_ns = is_recorded ? SHC_VERDICT_PATIENCE_NS : 0;
    bool is_late = facts->timeout_ns != 0 && stall->waited_ns >= facts->timeout_ns + patience_ns;
    bool is_due = facts->warn_after_ns != 0 && stall->waited_ns >= facts->warn_after_ns;
    if (!is_late && (!is_due || is_recorded || circle->has_warned)) {
        return SHC_OK;
    }
    shc_set_error("rank %d has waited %.1f s in %s on \"%s\"", shc_guest_recorder->identity.rank,
                  shc_seconds(stall->waited_ns),
                  stall->activity[0] != '\0' ? stall->activity : stall->call.signature.label,
                  facts->name);
    if (is_late) {
        shc_recorder_fail_comm(circle->timer.entry);
        return shc_fail(SHC_ERR_TIMEOUT, "timeout: %s, and SHC_TIMEOUT has passed",
                        shc_last_error());
    }
    circle->has_warned = true;
    shc_warn("straggler: %s. No more can be said, since that communicator is not in its record, "
             "which has room for %d.",
             shc_last_error(), SHC_RECORD_COMMS);
    return SHC_OK;
}

static bool is_still_waiting(shc_waiter *waiter, uint64_t now_ns)
{
    uint64_t polls = atomic_load_explicit(&waiter->polls, memory_order_relaxed);
    if (waiter->waiting != SHC_WAITING_POLLED) {
        return true;
    }
    if (polls - waiter->seen_polls >= SHC_SECOND / LONGEST_POLL_GAP_NS) {
        waiter->seen_polls = polls;
        waiter->polled_ns = now_ns;
    }
    return now_ns - shc_max(waiter->seen_ns, waiter->polled_ns) < SHC_SECOND;
}

/* A circle shows one wait at a time. */
static shc_status look_at(shc_waiter *waiter, uint64_t now_ns)
{
    uint64_t state = atomic_load_explicit(&waiter->state, memory_order_acquire);
    if (state != waiter->seen_state) {
        stop_showing(waiter); /* if its owner began another without ending that one */
        waiter->seen_state = state;
        waiter->seen_polls = atomic_load_explicit(&waiter->polls, memory_order_relaxed);
        atomic_store(&waiter->is_claimed, state != 0);
        waiter->seen_ns = shc_now_ns();
        return SHC_OK;
    }
    if (state == 0 || now_ns < waiter->seen_ns + CLAIM_NS) {
        return SHC_OK;
    }
    shc_circle *circle = waiter->wait.circle;
    if (!is_still_waiting(waiter, now_ns)) {
        stop_showing(waiter);
        return SHC_OK;
    }
    if (circle->waiter == NULL) {
        start_showing(waiter);
    }
    if (circle->waiter != waiter || shc_recorder_has_failed(circle->timer.entry) ||
        !shc_timer_count(&circle->timer, waiter->waiting, now_ns)) {
        return SHC_OK;
    }
    shc_timer_show(&circle->timer, now_ns);
    return check_patience(circle);
}

shc_status shc_waiters_look(uint64_t now_ns)
{
    for (shc_waiter *waiter = waiters; waiter != NULL; waiter = waiter->next) {
        SHC_TRY(look_at(waiter, now_ns));
    }
    return SHC_OK;
}
