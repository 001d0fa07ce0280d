/* Clocks. */
#ifndef SHC_BASE_CLOCK_H
#define SHC_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define SHC_MICROSECOND UINT64_C(1000)
#define SHC_MILLISECOND UINT64_C(1000000)
#define SHC_SECOND UINT64_C(1000000000)

static inline uint64_t shc_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SHC_SECOND + (uint64_t)now.tv_nsec;
}

/* For every deadline. */
static inline uint64_t shc_now_ns(void)
{
    return shc_clock_ns(CLOCK_MONOTONIC);
}

static inline uint64_t shc_unix_ns(void)
{
    return shc_clock_ns(CLOCK_REALTIME);
}

/* The cheapest counter that there is, at a steady but unknown rate. No decision rests on it. */
static inline uint64_t shc_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return shc_now_ns();
#endif
}

static inline struct timespec shc_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / SHC_SECOND),
                             .tv_nsec = (long)(ns % SHC_SECOND)};
}

static inline double shc_seconds(uint64_t ns)
{
    return (double)ns / (double)SHC_SECOND;
}

#endif
