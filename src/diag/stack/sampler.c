/* Samples a thread with a signal from a timer on its own CPU clock.
 *
 * A signal that is sent at any other moment can find the thread on its way into a sleep, and end
 * that with EINTR. Linux expires a CPU timer as the thread returns to user mode, when any system
 * call has its result already, and runs the handler at once.
 *
 * The handler stays installed and the samples are static, so a late signal does no harm. */
#include "diag/stack/sampler.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"

/* A sample's phase. While it waits for a thread, it is that thread's id instead. */
enum {
    FREE = 0,
    CLAIMED = -1,
    COPYING = -2,
    TAKEN = -3,
    ABANDONED = -4 /* while copying: the handler will make it FREE */
};

struct shc_sample {
    atomic_int phase; /* each change hands the other fields to their next owner */
    timer_t timer;
    shc_snapshot *snapshot; /* that of an abandoned sample stays for the next */
};

static shc_sample samples[256];

/* Older kernels expire CPU timers in the tick's interrupt, even in the middle of a system call.
 * CONFIG_POSIX_CPU_TIMERS_TASK_WORK ended that. */
#if defined(__x86_64__)
#define SAFE_LINUX_MINOR 10
#define OLD_KERNEL "Linux before 5.10 cannot sample a running thread without disturbing it"
#else
#define SAFE_LINUX_MINOR 16
#define OLD_KERNEL "Linux before 5.16 cannot sample a running thread without disturbing it"
#endif

const char *shc_sampler_obstacle(void)
{
    if (!SHC_CPU_IS_KNOWN) {
        return "running threads are sampled only on x86-64 and AArch64";
    }
    struct utsname system = {0};
    uname(&system);
    char *dot;
    long major = strtol(system.release, &dot, 10);
    long minor = strtol(dot + 1, NULL, 10);
    return major > 5 || (major == 5 && minor >= SAFE_LINUX_MINOR) ? NULL : OLD_KERNEL;
}

/* What pthread_getcpuclockid() gives, for a thread that is known only by its id. */
static clockid_t cpu_clock(int thread)
{
    enum {
        SCHEDULER_TIME_OF_THREAD = 6
    };
    return (clockid_t)(~(unsigned)thread << 3 | SCHEDULER_TIME_OF_THREAD);
}

uint64_t shc_sampler_cpu_ns(int thread)
{
    struct timespec used = {0};
    clock_gettime(cpu_clock(thread), &used);
    return (uint64_t)used.tv_sec * SHC_SECOND + (uint64_t)used.tv_nsec;
}

/* The kernel makes the copy, since it stops at the end of the stack where memcpy() would crash. */
static void take_snapshot(shc_snapshot *snapshot, int thread, const void *context)
{
    snapshot->registers = shc_cpu_registers_of(context);
    snapshot->stack_address = snapshot->registers.values[SHC_STACK_POINTER] - SHC_RED_ZONE_BYTES;
    struct iovec to = {snapshot->stack, sizeof snapshot->stack};
    struct iovec from = {(void *)(uintptr_t)snapshot->stack_address, sizeof snapshot->stack};
    long got = syscall(SYS_process_vm_readv, (long)thread, &to, 1L, &from, 1L, 0L);
    snapshot->stack_bytes = got > 0 ? (size_t)got : 0;
}

/* It takes every sample that waits for this thread, so a signal need not say whose it is. */
static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)number;
    (void)info;
    int saved_errno = errno;
    int thread = (int)syscall(SYS_gettid);
    for (shc_sample *sample = samples; sample < samples + SHC_COUNT_OF(samples); sample++) {
        if (!atomic_compare_exchange_strong(&sample->phase, &(int){thread}, COPYING)) {
            continue;
        }
        take_snapshot(sample->snapshot, thread, context);
        if (!atomic_compare_exchange_strong(&sample->phase, &(int){COPYING}, TAKEN)) {
            atomic_store(&sample->phase, FREE);
        }
    }
    errno = saved_errno;
}

/* Whether the signal is ours, or can be made so because the program has left it alone. */
static bool claim_signal(int number)
{
    struct sigaction ours = {.sa_sigaction = on_signal,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    struct sigaction old;
    sigfillset(&ours.sa_mask);
    if (sigaction(number, NULL, &old) != 0) {
        return false;
    }
    if (old.sa_handler != SIG_DFL) {
        return old.sa_sigaction == on_signal;
    }
    if (sigaction(number, &ours, &old) != 0) {
        return false;
    }
    if (old.sa_handler == SIG_DFL || old.sa_sigaction == on_signal) {
        return true;
    }
    sigaction(number, &old, NULL); /* the program took it between our two calls */
    return false;
}

/* From the top, since programs count theirs from SIGRTMIN. 0 if there is none. */
static int choose_signal(uint64_t blocked_signals)
{
    for (int number = SIGRTMAX; number >= SIGRTMIN; number--) {
        if ((blocked_signals >> (number - 1) & 1) == 0 && claim_signal(number)) {
            return number;
        }
    }
    return 0;
}

static shc_sample *claim_sample(void)
{
    for (shc_sample *sample = samples; sample < samples + SHC_COUNT_OF(samples); sample++) {
        if (atomic_compare_exchange_strong(&sample->phase, &(int){FREE}, CLAIMED)) {
            return sample;
        }
    }
    return NULL;
}

static void release_sample(shc_sample *sample)
{
    free(sample->snapshot);
    sample->snapshot = NULL;
    atomic_store(&sample->phase, FREE);
}

shc_sample *shc_sample_start(int thread, uint64_t blocked_signals, const char **problem)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                             .sigev_signo = choose_signal(blocked_signals)};
    if (event.sigev_signo == 0) {
        *problem = "it cannot be sampled: every real-time signal is blocked or in use";
        return NULL;
    }
    shc_sample *sample = claim_sample();
    if (sample == NULL) {
        *problem = "too many threads are being sampled at once";
        return NULL;
    }
    if (sample->snapshot == NULL) {
        sample->snapshot = malloc(sizeof *sample->snapshot);
    }
    event._sigev_un._tid = thread;
    if (sample->snapshot == NULL || timer_create(cpu_clock(thread), &event, &sample->timer) != 0) {
        release_sample(sample);
        *problem = "it cannot be sampled: there is no timer or no memory to spare";
        return NULL;
    }
    atomic_store(&sample->phase, thread);
    /* A relative time is never past already, which would send the signal from here. */
    timer_settime(sample->timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    return sample;
}

const shc_snapshot *shc_sample_snapshot(shc_sample *sample)
{
    return atomic_load(&sample->phase) == TAKEN ? sample->snapshot : NULL;
}

void shc_sample_end(shc_sample *sample)
{
    timer_delete(sample->timer);
    int phase = atomic_load(&sample->phase);
    while (!atomic_compare_exchange_weak(&sample->phase, &phase,
                                         phase == COPYING ? ABANDONED : CLAIMED)) {
    }
    if (phase != COPYING) {
        release_sample(sample);
    }
}
