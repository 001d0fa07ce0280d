/* A thread of its own strikes, so the rank may be anywhere. Allocations are counted instead: the
 * program links the library's objects, and the linker sends their calls here (--wrap). */
#include "faults/strike.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

static board *_Atomic scarce; /* set while allocations are counted */
static board *armed;
static mix *target;
static pthread_t striker;
static bool has_striker;
static _Atomic bool has_burnt;
static _Atomic bool is_over;
static int starved_resource = -1;
static struct rlimit former_limit;

/* ---- Allocations ---- */

static bool is_refused(void)
{
    board *b = scarce;
    if (b == NULL) {
        return false;
    }
    uint64_t number = b->allocations++;
    if (number < b->plan.amount || (number > b->plan.amount && b->plan.span == SPAN_BRIEF)) {
        return false;
    }
    uint64_t never = 0;
    atomic_compare_exchange_strong(&b->struck_ns, &never, shc_now_ns());
    errno = ENOMEM;
    return true;
}

#define RATION(type, name, refusal, parameters, arguments)       \
    type real_##name parameters __asm__("__real_" #name);        \
    type rationed_##name parameters __asm__("__wrap_" #name);    \
    type rationed_##name parameters                              \
    {                                                            \
        return is_refused() ? (refusal) : real_##name arguments; \
    }

// NOLINTBEGIN(bugprone-macro-parentheses)
RATION(void *, malloc, NULL, (size_t bytes), (bytes))
RATION(void *, calloc, NULL, (size_t count, size_t bytes), (count, bytes))
RATION(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))
RATION(void *, reallocarray, NULL, (void *old, size_t count, size_t bytes), (old, count, bytes))
RATION(char *, strdup, NULL, (const char *text), (text))
RATION(FILE *, open_memstream, NULL, (char **text, size_t *bytes), (text, bytes))
RATION(int, fallocate, -1, (int fd, int mode, off_t start, off_t bytes), (fd, mode, start, bytes))
RATION(void *, mmap, MAP_FAILED,
       (void *address, size_t bytes, int protection, int flags, int fd, off_t start),
       (address, bytes, protection, flags, fd, start))
RATION(int, pthread_create, EAGAIN,
       (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
       (thread, how, run, argument))
// NOLINTEND(bugprone-macro-parentheses)

/* ---- Limits ---- */

struct rlimit strike_lower_limit(int resource, rlim_t most)
{
    struct rlimit before = {0};
    getrlimit(resource, &before);
    setrlimit(resource, &(struct rlimit){shc_min(most, before.rlim_cur), before.rlim_max});
    return before;
}

static void starve(int resource, rlim_t most)
{
    former_limit = strike_lower_limit(resource, most);
    starved_resource = resource;
}

static rlim_t address_space_bytes(void)
{
    char pages[32] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    ssize_t bytes = read(fd, pages, sizeof pages - 1);
    close(fd);
    return bytes > 0 ? strtoull(pages, NULL, 10) * (rlim_t)getpagesize() : 0;
}

/* The limit under which that many more can be opened. */
static rlim_t descriptor_limit(unsigned spare)
{
    int fd = 0;
    while (fcntl(fd, F_GETFD) >= 0 || spare-- > 0) {
        fd++;
    }
    return (rlim_t)fd;
}

/* ---- The rest ---- */

static void run_testbed(const char *option, const char *argument)
{
    const char *words[] = {getenv("TESTBED"), option, argument, NULL};
    pid_t child;
    int status = -1;
    if (words[0] != NULL &&
        posix_spawn(&child, words[0], NULL, NULL, (char *const *)words, environ) == 0) {
        waitpid(child, &status, 0);
    }
    if (status != 0) {
        board_seat *seat = &armed->seats[armed->plan.victim];
        snprintf(seat->remains, sizeof seat->remains, "test/testbed %s failed", option);
    }
}

static void break_network(const plan *p)
{
    char percent[16];
    snprintf(percent, sizeof percent, "%u", p->amount);
    run_testbed(p->fault == FAULT_CUT ? "--cut" : "--drop", p->fault == FAULT_CUT ? NULL : percent);
    has_burnt = true;
    if (p->span == SPAN_FOR_GOOD) {
        return;
    }
    if (p->span == SPAN_BRIEF) {
        usleep(p->span_ms * 1000);
    }
    for (unsigned naps = 0; p->span != SPAN_BRIEF && !board_has_failure(armed) && !is_over;) {
        board_nap(&naps);
    }
    run_testbed("--mend", NULL);
}

/* One of the things that this rank has, once it has any. */
static void abort_something(uint64_t lot)
{
    for (unsigned naps = 0; !is_over; board_nap(&naps)) {
        for (size_t i = 0; i <= MIX_TEAMS; i++) {
            if (mix_abort(target, (lot + i) % (MIX_TEAMS + 1), "the test says so")) {
                armed->has_aborted = true;
                return;
            }
        }
    }
}

static void *strike(void *unused)
{
    const plan *p = &armed->plan;
    usleep(p->fuse_us);
    armed->struck_ns = shc_now_ns();
    switch (p->fault) {
    case FAULT_KILL:
    case FAULT_STOP:
        kill(getpid(), p->fault == FAULT_KILL ? SIGKILL : SIGSTOP);
        break;
    case FAULT_ABORT:
        abort_something(p->fuse_us);
        break;
    case FAULT_ADDRESS_SPACE:
        starve(RLIMIT_AS, address_space_bytes() + (rlim_t)p->amount * 1024);
        break;
    case FAULT_DESCRIPTORS:
        starve(RLIMIT_NOFILE, descriptor_limit(p->amount));
        break;
    case FAULT_CUT:
    case FAULT_DROP:
        break_network(p);
        break;
    default:
        break;
    }
    has_burnt = true;
    return unused;
}

void strike_arm(board *b, mix *m)
{
    armed = b;
    target = m;
    if (b->plan.fault == FAULT_ALLOCATIONS) {
        scarce = b;
    } else if (b->plan.is_tour) {
        strike(NULL);
    } else {
        has_striker = pthread_create(&striker, NULL, strike, NULL) == 0;
    }
}

bool strike_has_landed(void)
{
    return has_striker ? has_burnt : armed != NULL && armed->struck_ns != 0;
}

void strike_await(void)
{
    for (unsigned naps = 0; has_striker && !has_burnt;) {
        board_nap(&naps);
    }
}

void strike_end(void)
{
    scarce = NULL;
    is_over = true;
    if (has_striker) {
        pthread_join(striker, NULL);
    }
    if (starved_resource >= 0) {
        setrlimit(starved_resource, &former_limit);
    }
}

void strike_mend(void)
{
    const plan *p = armed != NULL ? &armed->plan : NULL;
    if (p != NULL && (p->fault == FAULT_CUT || p->fault == FAULT_DROP) &&
        p->span == SPAN_FOR_GOOD) {
        run_testbed("--mend", NULL);
    }
}
