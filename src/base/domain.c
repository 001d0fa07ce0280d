/* Asks the kernel where this process is. */
#include "base/domain.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"

void shc_read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd >= 0 ? read(fd, text, capacity - 1) : 0;
    text[length > 0 ? length : 0] = '\0';
    if (fd >= 0) {
        close(fd);
    }
}

static uint64_t namespace_at(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 ? file.st_ino : 0;
}

shc_domain shc_own_domain(void)
{
    char boot_id[64];
    shc_read_text("/proc/sys/kernel/random/boot_id", boot_id, sizeof boot_id);
    return (shc_domain){.kernel = shc_hash_text(0, boot_id),
                        .processes = shc_hash_word(namespace_at("/proc/self/ns/pid"), geteuid()),
                        .network = namespace_at("/proc/self/ns/net")};
}

bool shc_may_make_file(size_t bytes)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

shc_status shc_random(void *data, size_t bytes)
{
    return getentropy(data, bytes) == 0
               ? SHC_OK
               : shc_fail(SHC_ERR_SYSTEM, "cannot get random bytes: %s", strerror(errno));
}
