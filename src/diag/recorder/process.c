/* Asks /proc about a process. */
#include "diag/recorder/process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/domain.h"

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    FIELD_STATE = 3,
    FIELD_THREADS = 20,
    FIELD_START = 22
};

typedef struct process {
    char state;
    uint64_t threads;
    uint64_t start;
} process;

static bool read_process(int pid, process *result)
{
    char text[1024];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    shc_read_text(text, text, sizeof text);
    const char *at = strrchr(text, ')'); /* which ends its name, whatever that holds */
    for (int field = FIELD_STATE; at != NULL && (at = strchr(at, ' ')) != NULL; field++) {
        at++;
        if (field == FIELD_STATE) {
            result->state = *at;
        } else if (field == FIELD_THREADS) {
            result->threads = strtoull(at, NULL, 10);
        } else if (field == FIELD_START) {
            result->start = strtoull(at, NULL, 10);
            return true;
        }
    }
    return false;
}

static uint64_t own_namespace(void)
{
    shc_domain domain = shc_own_domain();
    return shc_hash_word(domain.kernel, domain.processes);
}

void shc_process_identify(shc_identity *identity)
{
    process own = {0};
    identity->pid = getpid();
    identity->processes = own_namespace();
    identity->process_start = read_process(identity->pid, &own) ? own.start : 0;
}

shc_process_state shc_process_find(const shc_identity *identity)
{
    if (identity->pid <= 0 || identity->processes != own_namespace()) {
        return SHC_PROCESS_UNKNOWN;
    }
    process found = {0};
    if (!read_process(identity->pid, &found) || identity->process_start == 0) {
        /* We may merely be out of descriptors, and that must not pass for a death. */
        return kill(identity->pid, 0) != 0 && errno == ESRCH ? SHC_PROCESS_GONE
                                                             : SHC_PROCESS_UNKNOWN;
    }
    /* A process whose first thread has ended is a zombie too, while the others run on. */
    bool has_ended = (found.state == 'Z' || found.state == 'X') && found.threads <= 1;
    if (has_ended || found.start != identity->process_start) {
        return SHC_PROCESS_GONE;
    }
    return found.state == 'T' || found.state == 't' ? SHC_PROCESS_STOPPED : SHC_PROCESS_ALIVE;
}
