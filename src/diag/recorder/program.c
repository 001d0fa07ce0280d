/* The program's phase, and its threads' own frames. The watchdog reads them from the record, and so
 * never takes this lock. */
#include "diag/recorder/program.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next five */
static shc_recorder *recorders;
static shc_phase phase;
static shc_phase chore;
static int chores;                                    /* that are under way */
static shc_thread_frames threads[SHC_RECORD_THREADS]; /* a place with no frames is free */

static pthread_key_t has_spoken; /* its destructor frees the place of a thread that ends */
static bool has_key;

static void show_phase(void)
{
    shc_phase shown = chores > 0 ? chore : phase;
    for (shc_recorder *recorder = recorders; recorder != NULL; recorder = recorder->next) {
        SHC_RECORDER_PUT(recorder->record->phase, shown);
    }
}

static void show_frames(shc_recorder *recorder, const shc_thread_frames *thread)
{
    shc_thread_frames *shown = &recorder->record->threads[thread - threads];
    shown->head.seal = SHC_SEAL_EMPTY;
    for (size_t i = 0; i < thread->head.count; i++) {
        SHC_RECORDER_PUT(shown->frames[i], thread->frames[i]);
    }
    if (thread->head.count > 0) {
        SHC_RECORDER_PUT(shown->head, thread->head);
    }
}

static bool is_own_thread(int thread)
{
    return thread > 0 && tgkill(getpid(), thread, 0) == 0;
}

/* Its own, a free one, or that of a thread which has ended since another spoke for it. Or NULL. */
static shc_thread_frames *find_place(int thread, bool may_be_new)
{
    shc_thread_frames *vacant = NULL;
    for (shc_thread_frames *place = threads; place < threads + SHC_RECORD_THREADS; place++) {
        if (place->head.count > 0 && place->head.thread == thread) {
            return place;
        }
        vacant = vacant == NULL && place->head.count == 0 ? place : vacant;
    }
    for (int i = 0; may_be_new && vacant == NULL && i < SHC_RECORD_THREADS; i++) {
        vacant = is_own_thread(threads[i].head.thread) ? NULL : &threads[i];
    }
    return may_be_new ? vacant : NULL;
}

static void store_frames(int thread, const shc_site *frames, size_t count)
{
    shc_thread_frames *place = find_place(thread, count > 0);
    if (place == NULL) {
        return;
    }
    place->head.thread = thread;
    place->head.count = (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        place->frames[i] = frames[i];
    }
    for (shc_recorder *recorder = recorders; recorder != NULL; recorder = recorder->next) {
        show_frames(recorder, place);
    }
}

static void forget_thread(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    store_frames(shc_caller_thread(), NULL, 0);
    pthread_mutex_unlock(&lock);
}

/* A child has none of the records, and one thread, which has a new id. */
static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    recorders = NULL;
    chores = 0;
    for (int i = 0; i < SHC_RECORD_THREADS; i++) {
        threads[i].head.count = 0;
    }
    shc_this_caller.thread = 0;
}

static void prepare(void)
{
    has_key = pthread_key_create(&has_spoken, forget_thread) == 0;
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void take_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    pthread_mutex_lock(&lock);
}

void shc_program_attach(shc_recorder *recorder)
{
    take_lock();
    recorder->next = recorders;
    recorders = recorder;
    show_phase();
    for (int i = 0; i < SHC_RECORD_THREADS; i++) {
        show_frames(recorder, &threads[i]);
    }
    pthread_mutex_unlock(&lock);
}

void shc_program_detach(shc_recorder *recorder)
{
    take_lock();
    shc_recorder **link = &recorders;
    while (*link != recorder) {
        link = &(*link)->next;
    }
    *link = recorder->next;
    pthread_mutex_unlock(&lock);
}

void shc_set_phase(const char *name)
{
    take_lock();
    phase = (shc_phase){.since_ticks = shc_ticks()};
    shc_copy_text(phase.name, sizeof phase.name, name != NULL ? name : "");
    show_phase();
    pthread_mutex_unlock(&lock);
}

void shc_program_begin_chore(const char *name)
{
    take_lock();
    chores++;
    chore = (shc_phase){.since_ticks = shc_ticks()};
    shc_copy_text(chore.name, sizeof chore.name, name);
    show_phase();
    pthread_mutex_unlock(&lock);
}

void shc_program_end_chore(void)
{
    take_lock();
    chores--;
    show_phase();
    pthread_mutex_unlock(&lock);
}

static shc_site describe(const shc_frame *frame)
{
    shc_site site = {.kind = SHC_SITE_PROGRAM, .line = frame->line};
    const char *file = frame->file != NULL ? frame->file : "";
    size_t length = strlen(file);
    file += length - shc_min(length, sizeof site.file - 1); /* the end of a path says more */
    shc_copy_text(site.file, sizeof site.file, file);
    shc_copy_text(site.function, sizeof site.function,
                  frame->function != NULL ? frame->function : "");
    /* The top bit keeps it apart from every address. */
    site.key = shc_hash_text(shc_hash_text((uint64_t)site.line, site.function), site.file) |
               UINT64_C(1) << 63;
    return site;
}

/* `sites` has room for all that a record keeps, and `count` is cut to that. */
static shc_status describe_all(const char *function, const shc_frame *frames, size_t *count,
                               shc_site *sites)
{
    if (frames == NULL && *count > 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: frames is NULL, but count is %zu", function, *count);
    }
    *count = shc_min(*count, SHC_RECORD_FRAMES);
    for (size_t i = 0; i < *count; i++) {
        sites[i] = describe(&frames[i]);
    }
    return SHC_OK;
}

shc_status shc_set_frames(const shc_frame *frames, size_t count)
{
    shc_site sites[SHC_RECORD_FRAMES];
    SHC_TRY(describe_all(__func__, frames, &count, sites));
    shc_caller_set_frame(count > 0 ? sites : NULL);

    take_lock();
    if (has_key) {
        pthread_setspecific(has_spoken, threads); /* if that fails, the place is freed late */
    }
    store_frames(shc_caller_thread(), sites, count);
    pthread_mutex_unlock(&lock);
    return SHC_OK;
}

shc_status shc_set_thread_frames(int thread, const shc_frame *frames, size_t count)
{
    shc_site sites[SHC_RECORD_FRAMES];
    SHC_TRY(describe_all(__func__, frames, &count, sites));
    if (count > 0 && !is_own_thread(thread)) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: this process has no thread %d", __func__, thread);
    }
    take_lock();
    store_frames(thread, sites, count);
    pthread_mutex_unlock(&lock);
    return SHC_OK;
}
