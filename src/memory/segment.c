/* Shared memory from memfd_create(). */
#include "memory/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/domain.h"
#include "base/error.h"

enum {
    RESERVE_STEP_BYTES = 64 << 20,
    MOST_NODES = 1024,
    MASK_WORD_BITS = sizeof(unsigned long) * CHAR_BIT
};

static pthread_mutex_t mapped_lock = PTHREAD_MUTEX_INITIALIZER;
static shc_segment *mapped; /* every segment of this process */

static void lock_mapped(void)
{
    pthread_mutex_lock(&mapped_lock);
}

static void unlock_mapped(void)
{
    pthread_mutex_unlock(&mapped_lock);
}

/* A child expects its memory to be its own copy. A write must not reach its parent. */
static void disown_in_child(void)
{
    for (shc_segment *segment = mapped; segment != NULL; segment = segment->next) {
        if (segment->use == SHC_SEGMENT_DATA) {
            mprotect(segment->base, segment->key.bytes, PROT_READ);
        }
        if (segment->fd >= 0) {
            close(segment->fd);
        }
    }
    mapped = NULL;
    unlock_mapped();
}

static void watch_forks(void)
{
    pthread_atfork(lock_mapped, unlock_mapped, disown_in_child);
}

/* The first line of a /proc file that starts with `prefix`, or "". */
static void read_line(const char *path, const char *prefix, char *line, int capacity)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file != NULL && !found && fgets(line, capacity, file) != NULL) {
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    }
    if (!found) {
        line[0] = '\0';
    }
    if (file != NULL) {
        fclose(file);
    }
}

static size_t available_bytes(void)
{
    static const char key[] = "MemAvailable:";
    char line[128];
    read_line("/proc/meminfo", key, line, sizeof line);
    return line[0] == '\0' ? SIZE_MAX : strtoull(line + strlen(key), NULL, 10) * 1024;
}

/* A policy is set through a mapping, but belongs to the file. So it holds for the pages that
 * fallocate() makes, and outlasts this mapping. It is only a preference: a full node must not fail
 * the job, and neither must a kernel or a container that refuses these calls. */
static void prefer_node(int fd, size_t bytes, int node)
{
    int own_policy = MPOL_DEFAULT;
    if (node < 0 || node >= MOST_NODES ||
        syscall(SYS_get_mempolicy, &own_policy, NULL, 0UL, NULL, 0UL) != 0 ||
        own_policy != MPOL_DEFAULT) {
        return;
    }
    void *view = mmap(NULL, bytes, PROT_NONE, MAP_SHARED, fd, 0);
    if (view != MAP_FAILED) {
        unsigned long nodes[MOST_NODES / MASK_WORD_BITS] = {0};
        nodes[node / MASK_WORD_BITS] = 1UL << node % MASK_WORD_BITS;
        /* The kernel reads one bit fewer than it is told. */
        syscall(SYS_mbind, view, bytes, (unsigned long)MPOL_PREFERRED, nodes, MOST_NODES + 1UL,
                0UL);
        munmap(view, bytes);
    }
}

/* The kernel would kill a process rather than refuse a memfd its pages. So we refuse, and look
 * again at each step, since host-mates are taking theirs at the same time. */
static shc_status reserve(int fd, size_t bytes)
{
    if (!shc_may_make_file(bytes)) {
        return shc_fail(SHC_ERR_MEMORY,
                        "%zu bytes of shared memory are more than `ulimit -f` allows", bytes);
    }
    for (size_t done = 0; done < bytes;) {
        size_t available = bytes > RESERVE_STEP_BYTES ? available_bytes() : SIZE_MAX;
        if (bytes - done > available) {
            return shc_fail(SHC_ERR_MEMORY,
                            "cannot have %zu bytes of shared memory: the host has %zu available",
                            bytes, available + done);
        }
        size_t step = shc_min(bytes - done, RESERVE_STEP_BYTES);
        if (fallocate(fd, 0, (off_t)done, (off_t)step) == 0) {
            done += step;
        } else if (errno != EINTR) {
            return shc_fail(SHC_ERR_MEMORY, "cannot have %zu bytes of shared memory: %s", bytes,
                            strerror(errno));
        }
    }
    return SHC_OK;
}

/* Maps `wanted` from `fd`, and lists it. The list's lock is held. */
static shc_status map(shc_segment wanted, int fd, bool writable, shc_segment **result)
{
    shc_segment *segment = malloc(sizeof *segment);
    int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;
    wanted.base =
        segment == NULL ? MAP_FAILED : mmap(NULL, wanted.key.bytes, protection, MAP_SHARED, fd, 0);
    if (wanted.base == MAP_FAILED) {
        free(segment);
        return shc_fail(SHC_ERR_MEMORY, "cannot map %zu bytes of shared memory: %s",
                        (size_t)wanted.key.bytes, strerror(errno));
    }
    if (wanted.use == SHC_SEGMENT_CONTROL) {
        madvise(wanted.base, wanted.key.bytes, MADV_DONTFORK);
    }
    wanted.is_writable = writable;
    wanted.users = 1;
    wanted.next = mapped;
    *segment = wanted;
    mapped = segment;
    *result = segment;
    return SHC_OK;
}

shc_status shc_segment_create(size_t bytes, shc_segment_use use, int node, shc_segment **segment)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);

    int fd = memfd_create("shardcoll", MFD_CLOEXEC);
    if (fd < 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot create shared memory: memfd_create: %s",
                        strerror(errno));
    }
    prefer_node(fd, bytes, node);
    struct stat file;
    shc_status status = reserve(fd, bytes);
    if (status == SHC_OK && fstat(fd, &file) != 0) {
        status =
            shc_fail(SHC_ERR_SYSTEM, "cannot create shared memory: fstat: %s", strerror(errno));
    }
    if (status == SHC_OK) {
        shc_segment_key key = {
            .pid = getpid(), .fd = fd, .device = file.st_dev, .inode = file.st_ino, .bytes = bytes};
        lock_mapped();
        status = map((shc_segment){.key = key, .use = use, .fd = fd}, fd, true, segment);
        unlock_mapped();
    }
    if (status != SHC_OK) {
        close(fd);
    }
    return status;
}

static shc_status open_and_map(const shc_segment_key *key, shc_segment_use use,
                               shc_segment **segment)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", key->pid, key->fd);
    /* Look before opening: were it some other file, opening it could have effects. */
    struct stat file;
    if (stat(path, &file) == 0 && (file.st_dev != key->device || file.st_ino != key->inode)) {
        return shc_fail(SHC_ERR_SYSTEM, "%s is not the shared memory that its owner announced",
                        path);
    }
    bool writable = use == SHC_SEGMENT_CONTROL;
    int fd = open(path, O_RDWR | O_CLOEXEC); /* even to read, in case it has to be pinned */
    if (fd < 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot open the shared memory at %s: %s", path,
                        strerror(errno));
    }
    shc_status status =
        map((shc_segment){.key = *key, .use = use, .fd = -1}, fd, writable, segment);
    close(fd);
    return status;
}

shc_status shc_segment_attach(const shc_segment_key *key, shc_segment_use use, shc_segment **result)
{
    shc_status status = SHC_OK;
    lock_mapped();
    shc_segment *segment = mapped;
    while (segment != NULL && memcmp(&segment->key, key, sizeof *key) != 0) {
        segment = segment->next;
    }
    if (segment != NULL) {
        segment->users++;
        *result = segment;
    } else {
        status = open_and_map(key, use, result);
    }
    unlock_mapped();
    return status;
}

static void close_descriptor(shc_segment *segment)
{
    if (segment->fd >= 0) {
        close(segment->fd);
        segment->fd = -1;
    }
}

void shc_segment_seal(shc_segment *segment)
{
    lock_mapped();
    close_descriptor(segment);
    unlock_mapped();
}

shc_status shc_segment_view(const shc_segment *segment, const char **view)
{
    size_t bytes = segment->key.bytes;
    void *twin =
        mremap(segment->base, 0, bytes, MREMAP_MAYMOVE); /* from 0 bytes, it makes a twin */
    if (twin != MAP_FAILED && mprotect(twin, bytes, PROT_READ) == 0) {
        *view = twin;
        return SHC_OK;
    }
    shc_status status = shc_fail(SHC_ERR_MEMORY, "cannot map %zu bytes of shared memory again: %s",
                                 bytes, strerror(errno));
    shc_segment_unview(twin != MAP_FAILED ? twin : NULL, bytes);
    return status;
}

void shc_segment_unview(const char *view, size_t bytes)
{
    if (view != NULL) {
        munmap((void *)view, bytes);
    }
}

void shc_segment_lose(shc_segment *segment)
{
    lock_mapped();
    segment->is_lost = true;
    unlock_mapped();
}

/* The list's lock is held. */
static shc_status pin(shc_segment *segment, shc_gpu *gpu)
{
    shc_status status = shc_gpu_pin(gpu, segment->base, segment->key.bytes, !segment->is_writable);
    if (status != SHC_OK && !segment->is_writable &&
        mprotect(segment->base, segment->key.bytes, PROT_READ | PROT_WRITE) == 0) {
        status = shc_gpu_pin(gpu, segment->base, segment->key.bytes, false);
    }
    if (status != SHC_OK) {
        return shc_fail(status, "cannot pin %zu bytes of shared memory: %s",
                        (size_t)segment->key.bytes, shc_last_error());
    }
    return shc_gpu_acquire(shc_gpu_context(gpu), &segment->pinned_by); /* which finds it */
}

shc_status shc_segment_pin(shc_segment *segment, shc_gpu *gpu)
{
    lock_mapped();
    shc_status status = segment->pinned_by == NULL ? pin(segment, gpu) : SHC_OK;
    unlock_mapped();
    return status;
}

void shc_segment_release(shc_segment *segment)
{
    if (segment == NULL) {
        return;
    }
    lock_mapped();
    if (--segment->users == 0 && !segment->is_lost) {
        shc_segment **link = &mapped;
        while (*link != segment) {
            link = &(*link)->next;
        }
        *link = segment->next;
        close_descriptor(segment);
        if (segment->pinned_by == NULL || shc_gpu_unpin(segment->pinned_by, segment->base)) {
            munmap(segment->base, segment->key.bytes);
        }
        shc_gpu_release(segment->pinned_by);
        free(segment);
    }
    unlock_mapped();
}
