/* Decides when work runs, which is as late as the program allows. Work is wanted once it is polled
 * or waited for, or wanted work needs it, or it is due. So what a stream should have waited for,
 * and did not, has not run.
 *
 * The streams take turns, in a seeded order. Each has a thread of its own, by which
 * ThreadSanitizer sees two streams as unordered. */
#include <stdlib.h>

#include "cuda/sim/state.h"

#define NAP_NS 100000
#define LOOK_AGAIN_NS 500000 /* at a value that a stream waits for, since nobody announces it */

CUstream sim_streams;

static uint64_t last_serial;
static bool is_busy; /* a stream has the turn, for work on the device */
static int64_t alarm_ns = SIM_NEVER;
static pthread_cond_t alarm_changed;

/* SplitMix64 */
static uint64_t draw(uint64_t limit)
{
    uint64_t bits = sim.seed += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return (bits ^ (bits >> 31)) % limit;
}

sim_work *sim_hold_work(sim_work *work)
{
    if (work != NULL) {
        work->references++;
    }
    return work;
}

void sim_drop_work(sim_work *work)
{
    if (work != NULL && --work->references == 0) {
        pthread_cond_destroy(&work->done);
        free(work);
    }
}

/* ---- Whose turn it is ---- */

static void set_alarm(int64_t time_ns)
{
    if (time_ns < alarm_ns) {
        alarm_ns = time_ns;
        pthread_cond_signal(&alarm_changed);
    }
}

static bool is_wanted(const sim_work *work)
{
    return work->is_done || work->serial <= work->stream->wanted_serial;
}

/* Returns whether that is news. */
static bool want(const sim_work *work)
{
    if (is_wanted(work)) {
        return false;
    }
    work->stream->wanted_serial = work->serial;
    return true;
}

static void spread_wants(int64_t now_ns)
{
    for (bool has_news = true; has_news;) {
        has_news = false;
        for (CUstream stream = sim_streams; stream != NULL; stream = stream->next) {
            const sim_work *work = stream->first;
            if (work == NULL) {
                continue;
            }
            if (!is_wanted(work) && work->due_ns > now_ns) {
                set_alarm(work->due_ns);
                continue;
            }
            want(work);
            for (size_t i = 0; i < work->need_count; i++) {
                has_news |= want(work->needs[i]);
            }
        }
    }
}

static bool can_run(CUstream stream, int64_t now_ns)
{
    const sim_work *work = stream->first;
    if (stream->has_turn) {
        return false;
    }
    for (size_t i = 0; i < work->need_count; i++) {
        if (!work->needs[i]->is_done) {
            return false;
        }
    }
    if (work->job.is_ready == NULL || stream->object.context->fault != CUDA_SUCCESS ||
        work->job.is_ready(work->argument)) {
        return true;
    }
    set_alarm(now_ns + LOOK_AGAIN_NS);
    return false;
}

/* Mostly the newest work, as that is the order least like the program's. */
static CUstream choose_wanted(int64_t now_ns)
{
    CUstream newest = NULL;
    CUstream any = NULL;
    uint64_t count = 0;
    for (CUstream stream = sim_streams; stream != NULL; stream = stream->next) {
        if (stream->first == NULL || !is_wanted(stream->first) || !can_run(stream, now_ns)) {
            continue;
        }
        if (newest == NULL || stream->first->serial > newest->first->serial) {
            newest = stream;
        }
        if (++count == 1 || draw(count) == 0) {
            any = stream;
        }
    }
    return count > 1 && draw(4) == 0 ? any : newest;
}

/* Some work runs unasked, ahead of what its author queued before it. Otherwise a program that
 * waits for its streams in the right order would hide that they do not wait for each other. */
static CUstream choose(int64_t now_ns)
{
    CUstream chosen = choose_wanted(now_ns);
    for (CUstream other = sim_streams; chosen != NULL && other != NULL; other = other->next) {
        const sim_work *work = other->first;
        if (work != NULL && work->overtakes && work->author == chosen->first->author &&
            work->serial > chosen->first->serial && can_run(other, now_ns)) {
            return other;
        }
    }
    return chosen;
}

static void finish_first(CUstream stream)
{
    sim_work *work = stream->first;
    stream->first = work->next;
    work->is_done = true;
    work->done_ns = sim_now_ns();
    work->stream = NULL;
    for (size_t i = 0; i < work->need_count; i++) {
        sim_drop_work(work->needs[i]);
    }
    free(work->needs);
    free(work->argument);
    pthread_cond_broadcast(&work->done);
    sim_drop_work(work);
    if (stream->is_closed) {
        pthread_cond_signal(&stream->turn);
    }
}

static void dispatch(void)
{
    while (!is_busy) {
        int64_t now_ns = sim_now_ns();
        spread_wants(now_ns);
        CUstream stream = choose(now_ns);
        if (stream == NULL) {
            return;
        }
        if (stream->first->job.run == NULL && !sim_is_sanitized()) {
            finish_first(stream); /* not worth waking a thread */
            continue;
        }
        stream->has_turn = true;
        is_busy = !stream->first->job.is_on_host;
        pthread_cond_signal(&stream->turn);
    }
}

static void *keep_time(void *unused)
{
    sim_lock();
    for (;;) {
        sim_sleep(&alarm_changed, alarm_ns);
        if (sim_now_ns() >= alarm_ns) {
            alarm_ns = SIM_NEVER;
            dispatch();
        }
    }
    return unused;
}

void sim_start_clock(void)
{
    sim_init_condition(&alarm_changed);
    sim_start_thread(keep_time, NULL, "sim-clock");
}

/* ---- A stream's life ---- */

static void run_first(CUstream stream)
{
    sim_work *work = stream->first;
    sim_observe(work);
    for (size_t i = 0; i < work->need_count; i++) {
        sim_observe(work->needs[i]);
    }
    if (work->job.run != NULL && stream->object.context->fault == CUDA_SUCCESS) {
        sim_access access = sim_begin_access(work);
        sim_self()->is_in_callback = work->job.is_on_host;
        sim_unlock();
        work->job.run(&access, work->argument);
        sim_lock();
        sim_end_access(&access);
    }
    sim_publish(work);
    sim_publish(stream->object.context);
    is_busy = is_busy && work->job.is_on_host;
    stream->has_turn = false;
    finish_first(stream);
}

static void free_stream(CUstream stream)
{
    CUstream *link = &sim_streams;
    while (*link != stream) {
        link = &(*link)->next;
    }
    *link = stream->next;
    sim_drop_work(stream->last);
    pthread_cond_destroy(&stream->turn);
    free(stream);
}

static void *serve(void *argument)
{
    CUstream stream = argument;
    sim_lock();
    while (!stream->is_closed || stream->first != NULL) {
        if (stream->has_turn) {
            run_first(stream);
            dispatch();
        } else {
            sim_sleep(&stream->turn, SIM_NEVER);
        }
    }
    free_stream(stream);
    sim_unlock();
    return NULL;
}

CUstream sim_open_stream(sim_stream_kind kind)
{
    CUstream stream = sim_allocate(sizeof(*stream));
    stream->object.context = sim_current();
    stream->kind = kind;
    sim_init_condition(&stream->turn);
    stream->next = sim_streams;
    sim_streams = stream;
    return stream;
}

void sim_close_stream(CUstream stream)
{
    stream->is_closed = true;
    stream->capture.status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->has_thread) {
        pthread_cond_signal(&stream->turn);
    } else {
        free_stream(stream);
    }
}

/* ---- What the program does ---- */

typedef struct work_list {
    sim_work **items; /* held */
    size_t count;
} work_list;

static void add_work(work_list *list, sim_work *work)
{
    if (work != NULL) {
        list->items = sim_grow(list->items, list->count, sizeof(*list->items));
        list->items[list->count++] = sim_hold_work(work);
    }
}

/* The legacy stream and the blocking ones of its context wait for each other. */
static work_list list_implicit_needs(CUstream stream)
{
    work_list list = {0};
    if (stream->kind == SIM_NON_BLOCKING) {
        return list;
    }
    sim_stream_kind kind = stream->kind == SIM_LEGACY ? SIM_BLOCKING : SIM_LEGACY;
    for (CUstream other = sim_streams; other != NULL; other = other->next) {
        if (other->kind == kind && other->object.context == stream->object.context) {
            add_work(&list, other->last);
        }
    }
    return list;
}

void sim_enqueue(CUstream stream, sim_job job, void *argument, sim_work *need)
{
    if (stream->capture.status != CU_STREAM_CAPTURE_STATUS_NONE) {
        free(argument);
        return;
    }
    work_list needs = list_implicit_needs(stream);
    add_work(&needs, need);
    sim_work *work = sim_allocate(sizeof(*work));
    *work = (sim_work){.stream = stream,
                       .author = sim_self(),
                       .job = job,
                       .argument = argument,
                       .needs = needs.items,
                       .need_count = needs.count,
                       .serial = ++last_serial,
                       .newest_id = sim_newest_id,
                       .references = 2}; /* as queued, and as the last */
    work->due_ns = sim_now_ns() + sim.delay_ns - (int64_t)draw((uint64_t)sim.delay_ns / 2);
    work->overtakes = draw(4) == 0;
    sim_init_condition(&work->done);
    sim_publish(work);
    *(stream->first == NULL ? &stream->first : &stream->last->next) = work;
    sim_drop_work(stream->last);
    stream->last = work;
    if (!stream->has_thread) {
        stream->has_thread = true;
        sim_start_thread(serve, stream, "sim-stream");
    }
    set_alarm(work->due_ns);
}

/* The first poll finds work unfinished. A later one lends the CPU to the work, of which a program
 * that spins on busy CPUs would otherwise starve it. */
bool sim_poll_work(sim_work *work)
{
    if (work == NULL) {
        return true;
    }
    sim_hold_work(work);
    bool is_first = want(work);
    if (!work->is_done) {
        dispatch();
    }
    if (!is_first && !work->is_done && is_busy) {
        sim_sleep(&work->done, sim_now_ns() + NAP_NS);
    }
    bool is_done = !is_first && work->is_done;
    if (is_done) {
        sim_observe(work);
    }
    sim_drop_work(work);
    return is_done;
}

void sim_await_work(sim_work *work)
{
    if (work == NULL) {
        return;
    }
    sim_hold_work(work);
    want(work);
    dispatch();
    while (!work->is_done) {
        sim_sleep(&work->done, SIM_NEVER);
    }
    sim_observe(work);
    sim_drop_work(work);
}

static work_list list_ends(CUstream stream)
{
    work_list list = stream->kind == SIM_LEGACY ? list_implicit_needs(stream) : (work_list){0};
    add_work(&list, stream->last);
    return list;
}

static void await_all(work_list list)
{
    for (size_t i = 0; i < list.count; i++) {
        want(list.items[i]);
    }
    for (size_t i = 0; i < list.count; i++) {
        sim_await_work(list.items[i]);
        sim_drop_work(list.items[i]); /* NOLINT(clang-analyzer-unix.Malloc): it is held */
    }
    free(list.items);
}

bool sim_poll_stream(CUstream stream)
{
    work_list list = list_ends(stream);
    bool is_idle = true;
    for (size_t i = 0; i < list.count; i++) {
        is_idle &= sim_poll_work(list.items[i]);
        sim_drop_work(list.items[i]); /* NOLINT(clang-analyzer-unix.Malloc): it is held */
    }
    free(list.items);
    return is_idle;
}

void sim_await_stream(CUstream stream)
{
    sim_add(sim_self(), SIM_STREAM_SYNCHRONISATIONS, 1);
    await_all(list_ends(stream));
}

void sim_await_context(CUcontext context)
{
    sim_add(sim_self(), SIM_DEVICE_SYNCHRONISATIONS, 1);
    work_list list = {0};
    for (CUstream stream = sim_streams; stream != NULL; stream = stream->next) {
        if (stream->object.context == context) {
            add_work(&list, stream->last);
        }
    }
    await_all(list);
    sim_observe(context); /* for the streams that are gone */
}
