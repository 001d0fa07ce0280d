/* How the ranks of a scenario, and their children, wait for each other and for the report. */
#include "support/events.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    TEXT_BYTES = 2048,
    NAP_MS = 10,
    MOST_NAPS = 40 * 1000 / NAP_MS
};

player self;

void give_up(const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDOUT_FILENO, "gave up: rank %d in %s: %s\n", self.rank, self.folder, text);
    _exit(EXIT_FAILURE);
}

void sleep_ms(int milliseconds)
{
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

static int open_with(const char *name, int flags)
{
    char path[TEXT_BYTES];
    snprintf(path, sizeof path, "%s/%s", self.folder, name);
    return open(path, flags | O_CLOEXEC, 0600);
}

int open_file(const char *name)
{
    int fd = open_with(name, O_WRONLY | O_CREAT | O_APPEND);
    if (fd < 0) {
        give_up("cannot open %s: %s", name, strerror(errno));
    }
    return fd;
}

void announce(const char *event, const char *format, ...)
{
    char line[TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    int fd = open_file(event);
    dprintf(fd, "%s\n", line); /* one write, so lines never mix */
    close(fd);
}

int count_lines_with(const char *name, const char *beginning)
{
    int fd = open_with(name, O_RDONLY);
    if (fd < 0) {
        return 0;
    }
    int lines = 0;
    size_t column = 0;
    size_t matched = 0;
    size_t length = strlen(beginning);
    char text[TEXT_BYTES];
    for (ssize_t bytes; (bytes = read(fd, text, sizeof text)) > 0;) {
        for (const char *next = text; next < text + bytes; next++) {
            matched += column < length && *next == beginning[column];
            column++;
            if (*next == '\n') {
                lines += matched == length;
                column = matched = 0;
            }
        }
    }
    close(fd);
    return lines;
}

bool has_happened(const char *event)
{
    return count_lines_with(event, "") > 0;
}

void nap(int naps, const char *awaited)
{
    if (naps == MOST_NAPS) {
        give_up("it has waited too long for \"%s\"", awaited);
    }
    sleep_ms(NAP_MS);
}

void await(const char *event, int announcements)
{
    for (int naps = 0; count_lines_with(event, "") < announcements; naps++) {
        nap(naps, event);
    }
}

void meet(const char *event)
{
    announce(event, "%d", self.rank);
    await(event, self.ranks);
}

bool is_reported(void)
{
    for (int rank = 0; rank < self.ranks; rank++) {
        char name[32];
        snprintf(name, sizeof name, REPORT_NAME, rank);
        if (has_happened(name)) {
            return true;
        }
    }
    return false;
}

void await_report(void)
{
    for (int naps = 0; !is_reported(); naps++) {
        nap(naps, "a report");
    }
}

void run_command(const char *command)
{
    if (system(command) != 0) {
        give_up("this failed: %s", command);
    }
}

pid_t in_a_child(void (*body)(void))
{
    pid_t child = fork();
    if (child < 0) {
        give_up("cannot fork: %s", strerror(errno));
    }
    if (child == 0) {
        body();
        _exit(EXIT_SUCCESS);
    }
    return child;
}
