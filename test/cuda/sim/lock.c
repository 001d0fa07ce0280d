/* The simulator's lock and threads, and what ThreadSanitizer is told of them. If it saw the lock,
 * any two threads that call the driver would seem ordered, and their races would go unreported. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cuda/sim/state.h"

#define SANITIZER __attribute__((weak, visibility("default")))

SANITIZER void AnnotateIgnoreReadsBegin(const char *file, int line);
SANITIZER void AnnotateIgnoreReadsEnd(const char *file, int line);
SANITIZER void AnnotateIgnoreSyncBegin(const char *file, int line);
SANITIZER void AnnotateIgnoreSyncEnd(const char *file, int line);
SANITIZER void AnnotateHappensBefore(const char *file, int line, void *key);
SANITIZER void AnnotateHappensAfter(const char *file, int line, void *key);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool sim_is_sanitized(void)
{
    return AnnotateIgnoreSyncBegin != NULL;
}

/* Despite its name, the first annotation covers writes too. */
void sim_hide(void)
{
    if (sim_is_sanitized()) {
        AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    }
}

void sim_show(void)
{
    if (sim_is_sanitized()) {
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
    }
}

void sim_publish(void *key)
{
    if (sim_is_sanitized()) {
        sim_show();
        AnnotateHappensBefore(__FILE__, __LINE__, key);
        sim_hide();
    }
}

void sim_observe(void *key)
{
    if (sim_is_sanitized()) {
        sim_show();
        AnnotateHappensAfter(__FILE__, __LINE__, key);
        sim_hide();
    }
}

void sim_lock(void)
{
    sim_hide();
    pthread_mutex_lock(&lock);
}

void sim_unlock(void)
{
    pthread_mutex_unlock(&lock);
    sim_show();
}

/* As with a real driver, a child cannot use what its parent has initialised. */
static void unlock_in_child(void)
{
    sim.is_forked = sim.is_initialised;
    sim_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(sim_lock, sim_unlock, unlock_in_child);
}

int64_t sim_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void sim_init_condition(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void sim_sleep(pthread_cond_t *condition, int64_t deadline_ns)
{
    if (deadline_ns == SIM_NEVER) {
        pthread_cond_wait(condition, &lock);
        return;
    }
    struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    pthread_cond_timedwait(condition, &lock, &deadline);
}

/* Signals for the process must go to the program's own threads. */
void sim_start_thread(void *(*run)(void *), void *argument, const char *name)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    sim_show();
    int error = pthread_create(&thread, NULL, run, argument);
    sim_hide();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        sim_die("cannot start a thread: %s", strerror(error));
    }
    pthread_setname_np(thread, name);
    pthread_detach(thread);
}

void sim_die(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "simulated CUDA: %s\n", text);
    abort();
}

void *sim_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (memory == NULL) {
        sim_die("cannot allocate %zu bytes", bytes);
    }
    return memory;
}

/* An array's capacity is the power of two at or above its count. */
void *sim_grow(void *array, size_t count, size_t item_bytes)
{
    if ((count & (count - 1)) != 0) {
        return array;
    }
    void *grown = realloc(array, (count == 0 ? 1 : 2 * count) * item_bytes);
    if (grown == NULL) {
        sim_die("cannot grow a table of %zu items", count);
    }
    return grown;
}
