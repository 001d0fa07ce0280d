/* Compares with the limits. */
#include "base/headroom.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* The kernel gives out the lowest numbers first, so the free ones are soonest found at the top. */
bool shc_has_spare_descriptors(int count)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return true;
    }
    for (int fd = (int)shc_min(limit.rlim_cur, INT_MAX); count > 0 && fd-- > 0;) {
        count -= fcntl(fd, F_GETFD) < 0;
    }
    return count <= 0;
}

bool shc_has_spare_address_space(size_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return true;
    }
    void *trial = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}
