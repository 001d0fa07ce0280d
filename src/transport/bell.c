/* Bells, on futexes. */
#include "transport/bell.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

void shc_bell_sleep(shc_bell *bell, uint32_t token, uint64_t ns)
{
    struct timespec timeout = shc_timespec(ns);
    syscall(SYS_futex, bell, FUTEX_WAIT, token, &timeout, NULL, 0);
}

void shc_bell_wake(shc_bell *bell, uint32_t token)
{
    /* Of several ringers, only the first makes the system call. */
    if (atomic_compare_exchange_strong(bell, &token, token + 1)) {
        syscall(SYS_futex, bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}
