/* The part of running a case that is the same in every harness. */
#include "support/ranks.h"

#include <ctype.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "engine/open.h"

enum {
    MOST_SETTINGS = 8
};

static _Thread_local char opened_with[128];
static _Thread_local char note[256];

bool check_is_full(void)
{
    const char *full = getenv("CHECK_FULL");
    return full != NULL && strcmp(full, "1") == 0;
}

bool layout_is_wanted(const test_layout *layout)
{
    const char *names = getenv("CHECK_LAYOUTS");
    if (names == NULL) {
        return true;
    }
    char list[512];
    char word[64];
    snprintf(list, sizeof list, " %s ", names);
    snprintf(word, sizeof word, " %s ", layout->name);
    return strstr(list, word) != NULL;
}

static bool has_one_of(const char *title, const char *texts)
{
    for (;; texts++) {
        size_t length = strcspn(texts, "|");
        if (memmem(title, strlen(title), texts, length) != NULL) {
            return true;
        }
        texts += length;
        if (*texts == '\0') {
            return false;
        }
    }
}

bool case_is_wanted(const rank_case *test, const test_layout *layout, char title[TITLE_BYTES])
{
    const char *only = getenv("CHECK_ONLY");
    unsigned layouts = test->on | (check_is_full() ? test->full_on : 0);
    /* The colon lets a filter tell "on 2:" from "on 2x8:". */
    snprintf(title, TITLE_BYTES, "%s on %s:", test->name, layout->name);
    bool chosen = only == NULL || has_one_of(title, only);
    title[strlen(title) - 1] = '\0';
    return chosen && layout_is_wanted(layout) && (layouts & layout->mask) != 0 &&
           !(test->is_host_only && gpu_is_wanted());
}

void case_run(const rank_case *test, const test_rank *self)
{
    gpu_attach(self->rank);
    test->run(self);
    gpu_finish(); /* expectations may still be queued */
}

shc_status rank_try_open(const test_rank *self, const char *const *settings, shc_comm **comm)
{
    /* Long enough for any machine, and it turns a hang into an error that says who waits. */
    const char *all[MOST_SETTINGS] = {"SHC_TIMEOUT=120"};
    opened_with[0] = note[0] = '\0';
    for (int i = 0; settings != NULL && settings[i] != NULL; i++) {
        expect(i + 2 < MOST_SETTINGS, "too many settings");
        all[i + 1] = settings[i];
        size_t used = strlen(opened_with);
        snprintf(opened_with + used, sizeof opened_with - used, "%s ", settings[i]);
    }
    shc_config config = SHC_CONFIG_INIT;
    config.settings = all;
    return harness_open(self, &config, comm);
}

shc_comm *rank_open(const test_rank *self, const char *const *settings)
{
    shc_comm *comm = NULL;
    expect_ok(rank_try_open(self, settings, &comm));
    expect_equal(shc_comm_rank(comm), self->rank);
    expect_equal(shc_comm_size(comm), self->ranks);

    const shc_placement *placement = shc_comm_placement(comm);
    expect_equal(placement->host_count, layout_hosts(self->layout));
    for (int rank = 0; rank < self->ranks; rank++) {
        expect_equal(placement->seats[rank].host, layout_host_of(self->layout, rank));
    }
    return comm;
}

shc_comm *rank_open_impatiently(const test_rank *self)
{
    char setting[32];
    snprintf(setting, sizeof setting, "SHC_TIMEOUT=%d", SHORT_TIMEOUT_SECONDS);
    rank_meet(self); /* creation has the short deadline too */
    return rank_open(self, SETTINGS(setting));
}

void rank_expect_timeout(const test_rank *self, int absent, shc_status status)
{
    char name[16];
    snprintf(name, sizeof name, "rank %d", absent);
    if (self->rank != absent) {
        expect_error(status, SHC_ERR_TIMEOUT, "SHC_TIMEOUT");
    }
    /* Others may have been waiting for a rank that was itself waiting. */
    uint64_t witnesses = rank_sum(self, self->rank != absent && mentions(shc_last_error(), name));
    expect(witnesses > 0 || self->rank == absent, "no rank names %s: %s", name, shc_last_error());
}

void rank_try_algorithms(const test_rank *self, const char *setting,
                         void (*body)(const test_rank *self, shc_comm *comm))
{
    static const char *const algorithms[] = {"SHC_ALGORITHM=direct", "SHC_ALGORITHM=ring",
                                             "SHC_ALGORITHM=hier", "SHC_ALGORITHM=log",
                                             "SHC_ALGORITHM=auto"};
    for (size_t i = 0; i < SHC_COUNT_OF(algorithms); i++) {
        shc_comm *comm = rank_open(self, SETTINGS(algorithms[i], setting));
        body(self, comm);
        expect_ok(shc_comm_destroy(comm));
    }
}

typedef struct strand {
    test_rank self;
    void (*body)(const test_rank *self, void *argument);
    void *argument;
    pthread_t thread;
} strand;

static void *run_strand(void *argument)
{
    const strand *own = argument;
    harness_adopt(&own->self);
    gpu_attach(own->self.rank);
    own->body(&own->self, own->argument);
    return NULL;
}

void rank_run_strands(const test_rank *self, void (*body)(const test_rank *self, void *argument),
                      void *argument)
{
    strand strands[STRANDS];
    for (int i = 1; i < STRANDS; i++) {
        strands[i] = (strand){.self = *self, .body = body, .argument = argument};
        strands[i].self.strand = i;
        expect_equal(pthread_create(&strands[i].thread, NULL, run_strand, &strands[i]), 0);
    }
    body(self, argument);
    for (int i = 1; i < STRANDS; i++) {
        pthread_join(strands[i].thread, NULL);
    }
}

void rank_meet(const test_rank *self)
{
    rank_sum(self, 0);
}

uint64_t rank_sum(const test_rank *self, uint64_t value)
{
    uint64_t values[4 * MOST_RANKS]; /* one job is larger than any layout */
    uint64_t sum = 0;
    rank_exchange(self, &value, values, sizeof value);
    for (int rank = 0; rank < self->ranks; rank++) {
        sum += values[rank];
    }
    return sum;
}

void rank_sleep_ms(unsigned milliseconds)
{
    struct timespec pause = shc_timespec(milliseconds * SHC_MILLISECOND);
    nanosleep(&pause, NULL);
}

int rank_wait_for_child(pid_t child)
{
    int status = 0;
    expect(child > 0 && waitpid(child, &status, 0) == child, "cannot fork");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void *rank_allocate(size_t bytes)
{
    void *memory = calloc(1, shc_max(bytes, 1));
    expect(memory != NULL, "the test cannot allocate %zu bytes", bytes);
    return memory;
}

void *rank_allocate_aligned(size_t bytes)
{
    enum {
        ALIGNMENT = 256
    };
    void *memory = NULL;
    expect(posix_memalign(&memory, ALIGNMENT, shc_max(bytes, 1)) == 0 && memory != NULL,
           "the test cannot allocate %zu bytes", bytes);
    return memset(memory, 0, bytes);
}

void *rank_download(const void *buffer, size_t bytes)
{
    void *copy = rank_allocate(bytes);
    gpu_read(copy, buffer, bytes);
    return copy;
}

void rank_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
}

void rank_name_round(const char *name, uint64_t number)
{
    snprintf(opened_with, sizeof opened_with, "%s=%llu ", name, (unsigned long long)number);
}

void rank_write_notes(char *text, size_t bytes)
{
    snprintf(text, bytes, "%s%s", opened_with, note);
}

void rank_fail(const char *file, int line, const char *format, ...)
{
    char what[SHC_ERROR_BYTES + 512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);

    char message[sizeof what + 1024];
    snprintf(message, sizeof message, "%s:%d: %s [%s%s]", file, line, what, opened_with, note);
    harness_fail(message);
}

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || character == '_';
}

bool mentions(const char *text, const char *words)
{
    size_t length = strlen(words);
    for (const char *at = strstr(text, words); at != NULL; at = strstr(at + 1, words)) {
        if ((at == text || !is_word_character(at[-1])) && !is_word_character(at[length])) {
            return true;
        }
    }
    return false;
}

void rank_expect_status(const char *file, int line, const char *call, shc_status status,
                        shc_status expected, const char *const *words)
{
    if (status != expected) {
        rank_fail(file, line, "%s gave %s and not %s: %s", call, shc_status_name(status),
                  shc_status_name(expected), status == SHC_OK ? "" : shc_last_error());
    }
    for (; words != NULL && *words != NULL; words++) {
        if (!mentions(shc_last_error(), *words)) {
            rank_fail(file, line, "the error of %s does not mention \"%s\": %s", call, *words,
                      shc_last_error());
        }
    }
}
