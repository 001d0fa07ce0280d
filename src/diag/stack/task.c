/* Reads the files under /proc/PID/task. */
#include "diag/stack/task.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"

/* The /proc of another pid namespace has other processes under our numbers. */
static bool proc_is_ours(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

bool shc_task_list(int process, int **threads, size_t *count)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", process);
    *threads = NULL;
    *count = 0;
    DIR *folder = proc_is_ours() ? opendir(path) : NULL;
    if (folder == NULL) {
        return false;
    }
    size_t capacity = 0;
    bool has_room = true;
    for (const struct dirent *entry; has_room && (entry = readdir(folder)) != NULL;) {
        int thread = (int)strtol(entry->d_name, NULL, 10);
        has_room = shc_reserve(threads, &capacity, *count + 1, sizeof **threads) == SHC_OK;
        if (has_room && thread > 0) {
            (*threads)[(*count)++] = thread;
        }
    }
    closedir(folder);
    return has_room && *count > 0;
}

int shc_task_open(shc_task task, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", task.process, task.thread, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static char *read_to_end(int fd)
{
    enum {
        STEP_BYTES = 4096
    };
    char *text = NULL;
    size_t capacity = 0;
    size_t length = 0;
    while (shc_reserve(&text, &capacity, length + STEP_BYTES, 1) == SHC_OK) {
        ssize_t got = read(fd, text + length, capacity - length - 1);
        if (got < 0) {
            break;
        }
        if (got == 0) {
            text[length] = '\0';
            return text;
        }
        length += (size_t)got;
    }
    free(text);
    return NULL;
}

char *shc_task_read(shc_task task, const char *name)
{
    int fd = shc_task_open(task, name);
    if (fd < 0) {
        return NULL;
    }
    char *text = read_to_end(fd);
    int error = errno;
    close(fd);
    errno = error;
    return text;
}

/* What follows `label`, or "". */
static const char *field(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found != NULL ? found + strlen(label) : "";
}

bool shc_task_read_status(shc_task task, shc_task_status *status)
{
    char *text = shc_task_read(task, "status");
    if (text == NULL) {
        return false;
    }
    *status = (shc_task_status){
        .state = *field(text, "\nState:\t"),
        .blocked_signals = strtoull(field(text, "\nSigBlk:\t"), NULL, 16),
        .sleeps = strtoull(field(text, "\nvoluntary_ctxt_switches:\t"), NULL, 10),
        .preemptions = strtoull(field(text, "\nnonvoluntary_ctxt_switches:\t"), NULL, 10)};
    text[strcspn(text, "\n")] = '\0';
    shc_copy_text(status->name, sizeof status->name, field(text, "Name:\t"));
    shc_make_printable(status->name);
    free(text);
    return status->state != 'Z' && status->state != 'X';
}

/* The file has "running", or the call's number, its arguments if there is a call, sp and pc. */
int shc_task_read_rest(shc_task task, shc_task_rest *rest)
{
    char *text = shc_task_read(task, "syscall");
    if (text == NULL) {
        return errno;
    }
    char *at;
    *rest = (shc_task_rest){.system_call = strtol(text, &at, 10)};
    while (strncmp(at, " 0x", 3) == 0) {
        rest->stack_pointer = rest->pc;
        rest->pc = strtoull(at, &at, 16);
    }
    free(text);
    return rest->pc != 0 ? 0 : EAGAIN;
}

/* clang-format off */
#define CALL(name) {SYS_##name, #name}
static const struct {
    long number;
    const char *name;
} blocking_calls[] = {
    CALL(accept), CALL(accept4), CALL(clock_nanosleep), CALL(clone), CALL(close), CALL(connect),
    CALL(epoll_pwait), CALL(fallocate), CALL(fcntl), CALL(fdatasync), CALL(flock), CALL(fsync),
    CALL(futex), CALL(getdents64), CALL(getrandom), CALL(io_getevents), CALL(ioctl), CALL(madvise),
    CALL(msgrcv), CALL(msync), CALL(munmap), CALL(nanosleep), CALL(openat), CALL(ppoll),
    CALL(pread64), CALL(preadv), CALL(pselect6), CALL(pwrite64), CALL(pwritev), CALL(read),
    CALL(readv), CALL(recvfrom), CALL(recvmmsg), CALL(recvmsg), CALL(restart_syscall),
    CALL(rt_sigsuspend), CALL(rt_sigtimedwait), CALL(sched_yield), CALL(sendfile), CALL(sendmsg),
    CALL(sendto), CALL(splice), CALL(sync), CALL(unlinkat), CALL(wait4), CALL(waitid), CALL(write),
    CALL(writev),
#if defined(__x86_64__) || defined(__aarch64__)
    CALL(fstat), CALL(mmap), CALL(newfstatat), CALL(semop), CALL(semtimedop),
#endif
#if defined(__x86_64__)
    CALL(epoll_wait), CALL(open), CALL(pause), CALL(poll), CALL(select), CALL(stat), CALL(vfork),
#endif
};
/* clang-format on */

void shc_name_system_call(long number, char *name, size_t capacity)
{
    for (size_t i = 0; i < SHC_COUNT_OF(blocking_calls); i++) {
        if (blocking_calls[i].number == number) {
            shc_copy_text(name, capacity, blocking_calls[i].name);
            return;
        }
    }
    snprintf(name, capacity, "system call %d", (int)number);
}

bool shc_system_call_keeps_mask(long number)
{
#if defined(__x86_64__)
    if (number == SYS_poll || number == SYS_epoll_wait || number == SYS_select) {
        return true;
    }
#endif
    return number == SYS_clock_nanosleep || number == SYS_nanosleep || number == SYS_futex ||
           number == SYS_read || number == SYS_recvfrom || number == SYS_recvmsg;
}
