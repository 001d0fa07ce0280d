/* Starts the subject in threads, and checks stacks against the lines that it noted. */
#include "diag/stack/scene.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/stack/sampler.h"

const char *const debug_builds[DEBUG_BUILDS] = {"O0", "O2", "frames"};

void *subject_find(const char *build, const char *function)
{
    char path[PATH_MAX + 64] = "";
    ck_assert_int_gt(readlink("/proc/self/exe", path, PATH_MAX), 0);
    snprintf(strrchr(path, '/'), 64, "/subject-%s.so", build);
    void *library = dlopen(path, RTLD_NOW);
    ck_assert_msg(library != NULL, "%s", dlerror());
    return dlsym(library, function);
}

void actor_prepare(actor *self, const char *build, subject_job job)
{
    *self = (actor){.job = job, .run = subject_find(build, "subject_run")};
    ck_assert_int_eq(pipe(self->pipe_fds), 0);
    ck_assert_int_eq(sem_init(&self->semaphore, 0, 0), 0);
    self->job.fd = self->pipe_fds[0];
    self->job.semaphore = &self->semaphore;
}

static void *actor_main(void *argument)
{
    actor *self = argument;
    self->thread = (int)syscall(SYS_gettid);
    self->run(&self->job);
    return NULL;
}

void actor_start(actor *self, const char *build, subject_job job)
{
    actor_prepare(self, build, job);
    ck_assert_int_eq(pthread_create(&self->handle, NULL, actor_main, self), 0);
    while (self->thread == 0 || !self->job.has_arrived) {
        usleep(1000);
    }
    if (job.action != SUBJECT_COMPUTE && job.action != SUBJECT_CALL) {
        await_state(getpid(), self->thread, 'S');
    }
}

void actor_end(actor *self)
{
    self->job.must_end = true;
    close(self->pipe_fds[1]);
    sem_post(&self->semaphore);
    ck_assert_int_eq(pthread_join(self->handle, NULL), 0);
    close(self->pipe_fds[0]);
    ck_assert(!self->job.was_cut_short);
}

void await_state(int process, int thread, char state)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", process, thread);
    for (;; usleep(1000)) {
        char text[128] = "";
        int fd = open(path, O_RDONLY);
        ck_assert_int_gt(read(fd, text, sizeof text - 1), 0);
        close(fd);
        if (strrchr(text, ')')[2] == state) {
            return;
        }
    }
}

shc_state take_stacks(int process, uint64_t allowed_ns)
{
    shc_state state = {.head.identity.pid = process};
    shc_symbols *symbols = NULL;
    shc_stacks_take(&state, &symbols, shc_now_ns() + allowed_ns);
    shc_symbols_free(symbols);
    return state;
}

bool can_sample(void)
{
    return shc_sampler_obstacle() == NULL;
}

const shc_stack *stack_of(const shc_state *state, int thread)
{
    size_t i = 0;
    while (i < state->stack_count && state->stacks[i].thread != thread) {
        i++;
    }
    ck_assert_msg(i < state->stack_count, "thread %d has no stack", thread);
    return &state->stacks[i];
}

int find_frame(const shc_state *state, const shc_stack *stack, const char *function)
{
    for (uint32_t i = 0; i < stack->frame_count; i++) {
        if (strcmp(state->frames[stack->first_frame + i].function, function) == 0) {
            return (int)i;
        }
    }
    return -1;
}

static void assert_frame(const shc_site *frame, const char *function, int line)
{
    ck_assert_str_eq(frame->function, function);
    ck_assert_int_eq(frame->kind, SHC_SITE_SOURCE);
    assert_has(frame->file, "test/diag/stack/subject.c");
    ck_assert_int_eq(frame->line, line);
    ck_assert(frame->key == 0 && frame->seal == 0);
}

void assert_at_job(const shc_state *state, const shc_stack *stack, const subject_job *job)
{
    const shc_site *frames = state->frames + stack->first_frame;
    if (stack->state == SHC_THREAD_COMPUTING && !can_sample()) {
        assert_has(stack->problem, shc_sampler_obstacle());
        return;
    }
    if (!HAS_LIBDW) {
        assert_has(stack->problem, "without libdw");
        ck_assert_int_eq(frames[stack->frame_count - 1].kind, SHC_SITE_ADDRESS);
        assert_has(frames[stack->frame_count - 1].file, ".so");
        return;
    }
    const char *innermost = job->action == SUBJECT_READ_UNDER_ALLOCA ? "act_under_alloca" : "act";
    int at = find_frame(state, stack, innermost);
    ck_assert_str_eq(stack->problem, "");
    ck_assert(at >= 0 && at + job->depth + 4 < (int)stack->frame_count);
    assert_frame(&frames[at], innermost, job->act_line);
    assert_frame(&frames[at + 1], "inlined", job->inlined_line);
    assert_frame(&frames[at + 2], "recurse", job->recurse_line);
    assert_frame(&frames[at + job->depth + 3], "subject_run", job->run_line);
}
