/* Events of a scenario: files in its folder, so that they need neither MPI nor the library, and
 * work in a forked child. A wait that lasts too long ends the job. */
#ifndef SHC_TEST_EVENTS_H
#define SHC_TEST_EVENTS_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct player {
    int rank;
    int ranks;
    int chosen; /* from the command line: the rank at fault, or a seed */
    char folder[1024];
} player;

extern player self;

static inline bool is_chosen(void)
{
    return self.rank == self.chosen;
}

_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

void sleep_ms(int milliseconds);

/* A short sleep, in a loop that has taken `naps` already. */
void nap(int naps, const char *awaited);

/* Opens a file of the folder, for appending. */
int open_file(const char *name);

/* Adds a line to the event's file. */
void announce(const char *event, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Of those that begin so. 0 if there is no such file. */
int count_lines_with(const char *name, const char *beginning);
bool has_happened(const char *event);
void await(const char *event, int announcements);

/* A barrier of all ranks. */
void meet(const char *event);

/* Each rank announces this when its scenario returns. */
#define RETURNED "returned"

/* Each rank has its own SHC_REPORT, so that no report hides another. */
#define REPORT_NAME "report-%d.json"

bool is_reported(void);
void await_report(void);

/* It must succeed. */
void run_command(const char *command);

/* Runs `body` in a forked child of the calling rank. */
pid_t in_a_child(void (*body)(void));

#endif
