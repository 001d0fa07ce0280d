/* Replaces a file all at once, with one that many hosts have written. */
#include "model/checkpoint/draft.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/domain.h"
#include "base/error.h"
#include "model/checkpoint/file.h"

#define PREFIX ".shardcoll-"
#define SUFFIX ".partial"
#define SHARING_ADVICE "all ranks must share one file system"

enum {
    TOKEN_DIGITS = 16,
    CREATION_TRIES = 8,
    ABANDONED_AFTER_SECONDS = 3600 /* only where there are no locks to tell */
};

typedef struct draft_name {
    char text[sizeof PREFIX + TOKEN_DIGITS + sizeof SUFFIX];
} draft_name;

static draft_name name_of(const shc_draft *draft)
{
    draft_name name;
    snprintf(name.text, sizeof name.text, PREFIX "%0*" PRIx64 SUFFIX, TOKEN_DIGITS, draft->token);
    return name;
}

static bool is_draft_name(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0) {
        return false;
    }
    const char *token = name + strlen(PREFIX);
    return strspn(token, "0123456789abcdef") == TOKEN_DIGITS &&
           strcmp(token + TOKEN_DIGITS, SUFFIX) == 0;
}

static shc_status fail_to(const char *action)
{
    return shc_fail(SHC_ERR_SYSTEM, "cannot %s: %s", action, strerror(errno));
}

static int close_once(int *descriptor)
{
    int result = *descriptor >= 0 ? close(*descriptor) : 0;
    *descriptor = -1;
    return result;
}

static size_t bytes_with_marks(const shc_draft *draft)
{
    return draft->bytes + (size_t)draft->ranks;
}

shc_status shc_draft_prepare(shc_draft *draft, const char *path, size_t bytes, int ranks)
{
    const char *slash = strrchr(path, '/');
    draft->target = slash != NULL ? slash + 1 : path;
    draft->bytes = bytes;
    draft->ranks = ranks;
    if (draft->target[0] == '\0' || is_draft_name(draft->target)) {
        return shc_fail(SHC_ERR_ARGUMENT, "the path must end with the name of a file, and not "
                                          "with one like " PREFIX "*" SUFFIX);
    }
    if (!shc_may_make_file(bytes_with_marks(draft))) {
        return shc_fail(SHC_ERR_SYSTEM, "it takes %zu bytes, more than `ulimit -f` allows",
                        bytes_with_marks(draft));
    }
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(draft->target - path), path);
    draft->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return draft->folder >= 0 ? SHC_OK : fail_to("open its folder");
}

/* Returns 0, EAGAIN if another has the lock, or why there are no locks. It is on a byte that no
 * file has, since SMB keeps others from writing what is locked. */
static int take_lock(int file)
{
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)1 << 62, .l_len = 1};
    if (fcntl(file, F_OFD_SETLK, &lock) == 0) {
        return 0;
    }
    return errno == EACCES ? EAGAIN : errno;
}

/* To be wrong here fails another save, and harms no checkpoint. */
static bool is_abandoned(int file)
{
    struct stat facts;
    int error = take_lock(file);
    return error == 0 || (error != EAGAIN && fstat(file, &facts) == 0 &&
                          time(NULL) - facts.st_mtime > ABANDONED_AFTER_SECONDS);
}

/* Whatever their paths were: a job that puts the step into the name never saves to one twice. */
static void remove_leftovers(int folder)
{
    int descriptor = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = descriptor >= 0 ? fdopendir(descriptor) : NULL;
    if (listing == NULL) {
        close_once(&descriptor);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        if (is_draft_name(entry->d_name)) {
            int file =
                openat(folder, entry->d_name, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
            if (file >= 0 && is_abandoned(file)) {
                unlinkat(folder, entry->d_name, 0);
            }
            close_once(&file);
        }
    }
    closedir(listing);
}

/* Between its creation and its lock, another save may take the file for a leftover. */
static shc_status create_locked(shc_draft *draft, mode_t mode)
{
    for (int try = 0; try < CREATION_TRIES; try++) {
        SHC_TRY(shc_random(&draft->token, sizeof draft->token));
        draft_name name = name_of(draft);
        draft->lock =
            openat(draft->folder, name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (draft->lock < 0) {
            return fail_to("create a file in its folder");
        }
        if (take_lock(draft->lock) != EAGAIN && faccessat(draft->folder, name.text, F_OK, 0) == 0) {
            return SHC_OK;
        }
        close_once(&draft->lock);
    }
    return shc_fail(SHC_ERR_SYSTEM, "new files in its folder keep being removed");
}

/* Where the file system reserves nothing, a full disk shows when the ranks write. glibc's
 * posix_fallocate() would write to every block there, from one rank. */
static shc_status reserve(const shc_draft *draft)
{
    off_t bytes = (off_t)bytes_with_marks(draft);
    int result;
    do {
        result = fallocate(draft->lock, 0, 0, bytes);
    } while (result != 0 && errno == EINTR);
    if (result != 0 && (errno == EOPNOTSUPP || errno == ENOSYS)) {
        result = ftruncate(draft->lock, bytes);
    }
    /* Other hosts must find it at its full size. */
    if (result != 0 || fsync(draft->lock) != 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot reserve %zu bytes: %s", (size_t)bytes,
                        strerror(errno));
    }
    return SHC_OK;
}

shc_status shc_draft_create(shc_draft *draft)
{
    struct stat previous;
    bool replaces = fstatat(draft->folder, draft->target, &previous, 0) == 0;
    if (!replaces && errno != ENOENT) {
        return fail_to("look at what is there");
    }
    if (replaces && !S_ISREG(previous.st_mode)) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is not a regular file");
    }
    remove_leftovers(draft->folder);
    mode_t mode = replaces ? (previous.st_mode & DEFFILEMODE) | S_IRUSR | S_IWUSR : DEFFILEMODE;
    SHC_TRY(create_locked(draft, mode));
    if (replaces) {
        fchmod(draft->lock, mode); /* undoes the umask, on file systems that have modes */
    }
    return reserve(draft);
}

shc_status shc_draft_join(shc_draft *draft)
{
    /* With read access, NFS would fill partly written pages and send them whole, over the bytes of
     * other hosts. */
    draft->file = openat(draft->folder, name_of(draft).text, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    if (draft->file < 0 && errno == ENOENT) {
        return shc_fail(SHC_ERR_SYSTEM,
                        "the file that the first rank has created is not here: " SHARING_ADVICE);
    }
    return draft->file >= 0 ? SHC_OK : fail_to("open the file that the first rank has created");
}

shc_status shc_draft_leave(shc_draft *draft, int rank)
{
    SHC_TRY(shc_file_write(draft->file, "\1", 1, draft->bytes + (size_t)rank));
    return fsync(draft->file) == 0 && close_once(&draft->file) == 0 ? SHC_OK : fail_to("write it");
}

static shc_status check_marks(const shc_draft *draft, char *marks)
{
    /* Only a fresh open is sure to see what other hosts have written. */
    int file = openat(draft->folder, name_of(draft).text, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return fail_to("open the new file again");
    }
    shc_status status = shc_file_read(file, marks, (size_t)draft->ranks, draft->bytes);
    close(file);
    const char *absent = status == SHC_OK ? memchr(marks, 0, (size_t)draft->ranks) : NULL;
    if (absent != NULL) {
        return shc_fail(SHC_ERR_SYSTEM,
                        "what rank %d of the model wrote has not arrived here: " SHARING_ADVICE,
                        (int)(absent - marks));
    }
    return status;
}

shc_status shc_draft_publish(shc_draft *draft)
{
    char *marks = malloc((size_t)draft->ranks);
    shc_status status = marks != NULL
                            ? check_marks(draft, marks)
                            : shc_fail(SHC_ERR_MEMORY, "out of memory for the last check");
    free(marks);
    SHC_TRY(status);
    if (ftruncate(draft->lock, (off_t)draft->bytes) != 0 || fsync(draft->lock) != 0) {
        return fail_to("write it");
    }
    if (renameat(draft->folder, name_of(draft).text, draft->folder, draft->target) != 0) {
        return fail_to("give the new file its name");
    }
    close_once(&draft->lock);
    /* EINVAL: this file system does not sync folders. */
    return fsync(draft->folder) == 0 || errno == EINVAL
               ? SHC_OK
               : fail_to("sync its folder, so the new file may not outlive a crash");
}

void shc_draft_close(shc_draft *draft)
{
    close_once(&draft->file);
    if (draft->lock >= 0) {
        close_once(&draft->lock);
        unlinkat(draft->folder, name_of(draft).text, 0);
    }
    close_once(&draft->folder);
}
