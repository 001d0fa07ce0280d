/* The monotonic clock. */
#ifndef SHC_BASE_CLOCK_H
#define SHC_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define SHC_MICROSECOND UINT64_C(1000)
#define SHC_MILLISECOND UINT64_C(1000000)
#define SHC_SECOND UINT64_C(1000000000)

static inline uint64_t shc_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SHC_SECOND + (uint64_t)now.tv_nsec;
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
