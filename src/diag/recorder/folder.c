/* Makes, prunes and tidies the folders of records. Only names of our own pattern are removed. */
#include "diag/recorder/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/recorder/reader.h"

#define JOB_PATTERN SHC_JOB_PREFIX "????????????????"
#define RECORD_PATTERN "rank-*-????????????????" SHC_RECORD_SUFFIX

/* A process that we cannot see, as in another container, has ended if it is silent for so long. */
#define LONGEST_SILENCE_NS (3600 * SHC_SECOND)
/* A folder with no record that can be read may be one that another job is just making. */
#define LONGEST_START_NS (60 * SHC_SECOND)
/* Or a later version's, of which we cannot tell whether it runs. */
#define LONGEST_JOB_NS (30 * 24 * 3600 * SHC_SECOND)

shc_path shc_folder_root(const char *setting)
{
    shc_path root;
    if (setting[0] != '\0') {
        shc_copy_text(root.text, SHC_PATH_BYTES, setting);
    } else {
        snprintf(root.text, sizeof root.text, "/dev/shm/shardcoll-%u", (unsigned)geteuid());
    }
    return root;
}

static bool is_default(const shc_path *root)
{
    return strcmp(root->text, shc_folder_root("").text) == 0;
}

static shc_path job_path(const shc_path *root, uint64_t job, const char *name)
{
    shc_path path;
    snprintf(path.text, sizeof path.text, "%.*s/" SHC_JOB_PREFIX "%016" PRIx64 "%s%.64s",
             SHC_PATH_BYTES, root->text, job, name[0] != '\0' ? "/" : "", name);
    return path;
}

shc_path shc_folder_record(const shc_path *root, uint64_t job, int rank, uint64_t token)
{
    char name[64];
    snprintf(name, sizeof name, "rank-%d-%016" PRIx64 SHC_RECORD_SUFFIX, rank, token);
    return job_path(root, job, name);
}

shc_path shc_folder_report(const shc_path *root, uint64_t job)
{
    return job_path(root, job, SHC_REPORT_NAME);
}

/* NULL unless it is a folder of this user's, and no link. */
static DIR *open_job(int parent, const char *name)
{
    struct stat folder;
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool is_ours = fd >= 0 && fstat(fd, &folder) == 0 && folder.st_uid == geteuid();
    DIR *job = is_ours ? fdopendir(fd) : NULL;
    if (job == NULL && fd >= 0) {
        close(fd);
    }
    return job;
}

/* At the end it gives NULL, and rewinds. */
static const char *next_name(DIR *folder, const char *pattern)
{
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (fnmatch(pattern, entry->d_name, 0) == 0) {
            return entry->d_name;
        }
    }
    rewinddir(folder);
    return NULL;
}

static shc_status read_head(DIR *job, const char *name, shc_state_head *head)
{
    int fd = openat(dirfd(job), name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        return SHC_ERR_SYSTEM;
    }
    shc_status status = shc_record_read_head(fd, head);
    close(fd);
    return status;
}

/* ---- Pruning ---- */

typedef struct ended_job {
    uint64_t unix_ns;
    char name[sizeof JOB_PATTERN];
} ended_job;

static bool may_be_running(const shc_state_head *head)
{
    bool is_in_job = head->presence.life == SHC_LIFE_IN_JOB;
    if (head->process == SHC_PROCESS_UNKNOWN) {
        return is_in_job && head->pulse.unix_ns + LONGEST_SILENCE_NS > shc_unix_ns();
    }
    return is_in_job && head->process != SHC_PROCESS_GONE;
}

/* When its last rank was last alive. 0 if one may still be, or if it is not ours to remove. */
static uint64_t find_end(DIR *job)
{
    uint64_t end_ns = 0;
    uint64_t patience_ns = LONGEST_START_NS;
    bool has_records = false;
    for (const char *name; (name = next_name(job, RECORD_PATTERN)) != NULL; has_records = true) {
        shc_state_head head;
        shc_status status = read_head(job, name, &head);
        if (status == SHC_OK && may_be_running(&head)) {
            return 0;
        }
        end_ns = status == SHC_OK ? shc_max(end_ns, head.pulse.unix_ns) : end_ns;
        patience_ns = status == SHC_ERR_UNSUPPORTED ? LONGEST_JOB_NS : patience_ns;
    }
    struct stat folder;
    if (end_ns != 0 || (!has_records && next_name(job, "[!.]*") != NULL) ||
        fstat(dirfd(job), &folder) != 0) {
        return end_ns;
    }
    end_ns = (uint64_t)folder.st_mtime * SHC_SECOND;
    return end_ns + patience_ns < shc_unix_ns() ? end_ns : 0;
}

static int latest_first(const void *left, const void *right)
{
    const ended_job *a = left;
    const ended_job *b = right;
    return (a->unix_ns < b->unix_ns) - (a->unix_ns > b->unix_ns);
}

static void remove_job(int root, const char *name)
{
    DIR *job = open_job(root, name);
    if (job == NULL) {
        return;
    }
    for (const char *record; (record = next_name(job, RECORD_PATTERN)) != NULL;) {
        unlinkat(dirfd(job), record, 0);
    }
    for (const char *report; (report = next_name(job, SHC_REPORT_NAME "*")) != NULL;) {
        unlinkat(dirfd(job), report, 0); /* or a draft of it */
    }
    closedir(job);
    unlinkat(root, name, AT_REMOVEDIR);
}

static void prune(const shc_path *path)
{
    DIR *root = opendir(path->text);
    if (root == NULL) {
        return;
    }
    ended_job *jobs = NULL;
    size_t count = 0;
    size_t capacity = 0;
    for (const char *name; (name = next_name(root, JOB_PATTERN)) != NULL;) {
        DIR *job = open_job(dirfd(root), name);
        uint64_t end_ns = job != NULL ? find_end(job) : 0;
        if (end_ns != 0 && shc_reserve(&jobs, &capacity, count + 1, sizeof *jobs) == SHC_OK) {
            jobs[count].unix_ns = end_ns;
            shc_copy_text(jobs[count++].name, sizeof jobs->name, name);
        }
        if (job != NULL) {
            closedir(job);
        }
    }
    if (count > SHC_KEPT_JOBS) {
        qsort(jobs, count, sizeof *jobs, latest_first);
    }
    for (size_t i = SHC_KEPT_JOBS; i < count; i++) {
        remove_job(dirfd(root), jobs[i].name);
    }
    free(jobs);
    closedir(root);
}

/* ---- A job's own folder ---- */

/* Anybody could have made the default one before us. */
static bool is_private(const shc_path *root)
{
    struct stat folder;
    return lstat(root->text, &folder) != 0 ||
           (S_ISDIR(folder.st_mode) && folder.st_uid == geteuid() &&
            (folder.st_mode & (S_IWGRP | S_IWOTH)) == 0);
}

shc_status shc_folder_create(const shc_path *root, const shc_identity *identity, int *fd)
{
    enum {
        TRIES = 8 /* another rank may be removing the folders, having found them empty */
    };
    shc_path record = shc_folder_record(root, identity->job, identity->rank, identity->token);
    int error = ENOENT;
    for (int i = 0; i < TRIES && error == ENOENT; i++) {
        error = mkdir(root->text, S_IRWXU) == 0 || errno == EEXIST ? 0 : errno;
        if (is_default(root) && !is_private(root)) {
            return shc_fail(SHC_ERR_SYSTEM, "%s is not a folder that only this user can write to",
                            root->text);
        }
        if (error == 0 && mkdir(job_path(root, identity->job, "").text, S_IRWXU) == 0) {
            prune(root);
        } else if (error == 0 && errno != EEXIST) {
            error = errno;
        }
        if (error == 0) {
            *fd = open(record.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
            error = *fd >= 0 ? 0 : errno;
        }
    }
    return error == 0 ? SHC_OK
                      : shc_fail(SHC_ERR_SYSTEM, "cannot make a file in %s: %s", root->text,
                                 strerror(error));
}

static bool has_ended_well(const shc_state_head *head)
{
    return head->presence.life != SHC_LIFE_IN_JOB && head->failure.status == SHC_OK &&
           (head->presence.life != SHC_LIFE_EXITED || head->presence.exit_status == 0);
}

/* Each rank says that it has ended before it looks, so the last one sees that all have. */
static bool host_has_ended_well(DIR *job, uint64_t host)
{
    for (const char *name; (name = next_name(job, RECORD_PATTERN)) != NULL;) {
        shc_state_head head;
        if (read_head(job, name, &head) == SHC_OK && head.identity.host == host &&
            !has_ended_well(&head)) {
            return false;
        }
    }
    return true;
}

void shc_folder_tidy(const shc_path *root, const shc_identity *identity)
{
    shc_path path = job_path(root, identity->job, "");
    DIR *job = open_job(AT_FDCWD, path.text);
    if (job == NULL) {
        return;
    }
    if (host_has_ended_well(job, identity->host)) {
        for (const char *name; (name = next_name(job, RECORD_PATTERN)) != NULL;) {
            shc_state_head head;
            if (read_head(job, name, &head) == SHC_OK && head.identity.host == identity->host &&
                has_ended_well(&head)) {
                unlinkat(dirfd(job), name, 0);
            }
        }
        if (next_name(job, RECORD_PATTERN) == NULL) {
            unlinkat(dirfd(job), SHC_REPORT_NAME, 0);
            if (rmdir(path.text) == 0 && is_default(root)) {
                rmdir(root->text);
            }
        }
    }
    closedir(job);
}
