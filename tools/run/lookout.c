/* A record names its process, but not who started that. So this looks out for new records while
 * the job runs, and asks /proc about each one's process while it is still there. */
#include "run/lookout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/domain.h"
#include "diag/recorder/reader.h"
#include "run/process.h"
#include "run/text.h"

/* The job may have a rank on every core, so looking takes a small share of one. */
#define SHORTEST_PAUSE_NS (50 * SHC_MILLISECOND)
#define LONGEST_PAUSE_NS (2 * SHC_SECOND)

#define LONGEST_ENDING_NS (3 * SHC_SECOND)

enum {
    PAUSE_PER_WORK = 500,
    MOST_ANCESTORS = 64
};

/* ---- Whose a process is ---- */

static bool descends_from_us(pid_t pid)
{
    for (int i = 0; i < MOST_ANCESTORS && pid > 0 && pid != getpid(); i++) {
        pid = (pid_t)process_number(pid, "PPid:", 10);
    }
    return pid == getpid();
}

/* A process that is ending has no environment left. */
static record_owner find_owner_by_mark(const lookout *watch, pid_t pid)
{
    FILE *variables = process_open(pid, "environ");
    if (variables == NULL) {
        return OWNER_UNSEEN;
    }
    record_owner owner = OWNER_UNSEEN;
    char *entry = NULL;
    size_t capacity = 0;
    while (owner != OWNER_THIS_RUN && getdelim(&entry, &capacity, '\0', variables) > 0) {
        owner = strcmp(entry, watch->mark) == 0 ? OWNER_THIS_RUN : OWNER_OTHER_RUN;
    }
    free(entry);
    fclose(variables);
    return owner;
}

static bool exists(const shc_state_head *head)
{
    return head->process == SHC_PROCESS_ALIVE || head->process == SHC_PROCESS_STOPPED;
}

static bool read_head(const char *path, shc_state_head *head)
{
    shc_state state;
    if (shc_record_load(path, 1, &state, NULL) != SHC_OK) {
        return false;
    }
    *head = state.head;
    shc_state_free(&state);
    return true;
}

/* Neither test is enough. A daemon starts srun's ranks, and a process that sets its own title
 * overwrites its environment. */
static record_owner find_owner(const lookout *watch, const char *path)
{
    shc_state_head head;
    if (!read_head(path, &head)) {
        return OWNER_UNKNOWN;
    }
    pid_t pid = head.identity.pid;
    if (!exists(&head)) {
        return pid > 0 ? OWNER_UNSEEN : OWNER_UNKNOWN;
    }
    return descends_from_us(pid) ? OWNER_THIS_RUN : find_owner_by_mark(watch, pid);
}

/* ---- Looking ---- */

/* glob() sorts in this order, since the command never leaves the C locale. */
static int by_path(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static record_owner noted_owner(const lookout *watch, const char *path, record_owner otherwise)
{
    char **paths = watch->paths.gl_pathv;
    char **noted = watch->paths.gl_pathc > 0
                       ? bsearch(&path, paths, watch->paths.gl_pathc, sizeof *paths, by_path)
                       : NULL;
    return noted != NULL ? watch->owners[noted - paths] : otherwise;
}

static void list_records(lookout *watch, record_owner of_new_ones)
{
    glob_t paths = {0};
    record_owner *owners = NULL;
    int error = glob(watch->pattern, 0, NULL, &paths);
    if (error == 0 || error == GLOB_NOMATCH) {
        owners = calloc(paths.gl_pathc + 1, sizeof *owners);
    }
    if (owners == NULL) {
        globfree(&paths);
        return;
    }
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        owners[i] = noted_owner(watch, paths.gl_pathv[i], of_new_ones);
    }
    lookout_close(watch);
    watch->paths = paths;
    watch->owners = owners;
}

static void make_pattern(lookout *watch)
{
    char *end = watch->pattern;
    for (const char *at = watch->root.text; *at != '\0'; at++) {
        if (strchr("*?[\\", *at) != NULL) {
            *end++ = '\\';
        }
        *end++ = *at;
    }
    shc_copy_text(end, sizeof watch->pattern - (size_t)(end - watch->pattern),
                  "/" SHC_JOB_PREFIX "*/*" SHC_RECORD_SUFFIX);
}

shc_status lookout_open(lookout *watch, const char *dir)
{
    *watch = (lookout){.root = shc_folder_root(dir)};
    uint64_t run;
    SHC_TRY(shc_random(&run, sizeof run));
    set_variable(RUN_VARIABLE, "%016" PRIx64, run);
    snprintf(watch->mark, sizeof watch->mark, RUN_VARIABLE "=%016" PRIx64, run);
    make_pattern(watch);
    list_records(watch, OWNER_EARLIER);
    return SHC_OK;
}

void lookout_close(lookout *watch)
{
    globfree(&watch->paths);
    free(watch->owners);
}

uint64_t lookout_look(lookout *watch)
{
    uint64_t start_ns = shc_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    list_records(watch, OWNER_UNKNOWN);
    uint64_t work_ns = shc_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    for (size_t i = 0; i < watch->paths.gl_pathc; i++) {
        if (watch->owners[i] == OWNER_UNKNOWN) {
            watch->owners[i] = find_owner(watch, watch->paths.gl_pathv[i]);
        }
    }
    return shc_min(shc_max(work_ns * PAUSE_PER_WORK, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
}

/* mpirun does not wait for the ranks that it has killed. While some are left, the job would pass
 * for a running one in which the others have crashed. */
static void await_end_of_ranks(const lookout *watch)
{
    const struct timespec pause = shc_timespec(SHORTEST_PAUSE_NS);
    uint64_t deadline_ns = shc_now_ns() + LONGEST_ENDING_NS;
    for (size_t i = 0; i < watch->paths.gl_pathc; i++) {
        shc_state_head head;
        while (watch->owners[i] == OWNER_THIS_RUN && read_head(watch->paths.gl_pathv[i], &head) &&
               exists(&head) && shc_now_ns() < deadline_ns) {
            nanosleep(&pause, NULL);
        }
    }
}

/* ---- Choosing ---- */

/* Adds the records of the folder that starts at `first`, unless its job is another run's. A rank
 * that was seen speaks for those that were not. Returns where the next folder starts. */
static size_t choose_in_folder(const lookout *watch, size_t first, const char **chosen,
                               size_t *count)
{
    char **paths = watch->paths.gl_pathv;
    size_t length = (size_t)(strrchr(paths[first], '/') + 1 - paths[first]);
    bool has_ours = false;
    bool has_others = false;
    size_t end = first;
    for (; end < watch->paths.gl_pathc && strncmp(paths[end], paths[first], length) == 0; end++) {
        has_ours |= watch->owners[end] == OWNER_THIS_RUN;
        has_others |= watch->owners[end] == OWNER_OTHER_RUN;
    }
    for (size_t i = first; i < end && (has_ours || !has_others); i++) {
        if (watch->owners[i] != OWNER_EARLIER) {
            chosen[(*count)++] = paths[i];
        }
    }
    return end;
}

static shc_status search_candidates(const lookout *watch, catalog *found)
{
    const char **chosen = calloc(watch->paths.gl_pathc + 1, sizeof *chosen);
    if (chosen == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the records");
    }
    size_t count = 0;
    for (size_t first = 0; first < watch->paths.gl_pathc;) {
        first = choose_in_folder(watch, first, chosen, &count);
    }
    shc_status status = count > 0 ? catalog_search(found, chosen, count) : SHC_OK;
    free(chosen);
    return status;
}

static bool is_of_this_run(const lookout *watch, const found_job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        if (noted_owner(watch, job->records[i].path, OWNER_UNKNOWN) == OWNER_THIS_RUN) {
            return true;
        }
    }
    return false;
}

shc_status lookout_find_job(lookout *watch, catalog *found, const found_job **job, bool *is_certain)
{
    *found = (catalog){0};
    lookout_look(watch);
    await_end_of_ranks(watch);
    lookout_look(watch); /* those that ended well have removed their records */
    SHC_TRY(search_candidates(watch, found));
    *job = found->job_count > 0 ? found->jobs : NULL;
    *is_certain = false;
    for (size_t i = 0; i < found->job_count && !*is_certain; i++) {
        *is_certain = is_of_this_run(watch, &found->jobs[i]);
        *job = *is_certain ? &found->jobs[i] : *job;
    }
    return SHC_OK;
}
