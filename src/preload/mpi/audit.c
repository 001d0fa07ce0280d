/* Sends, keeps and compares notes. A digest covers all earlier calls, so any note but the last may
 * go uncompared, as when one rank is far ahead. */
#include "preload/mpi/audit.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "preload/mpi/table.h"

enum {
    NOTE_TAG = 1
};

typedef struct note {
    uint64_t id;
    uint64_t sequence; /* 0 if there is no note */
    uint64_t digest;
    uint64_t untyped_digest;
    uint16_t is_untyped;
    uint16_t is_void;
    uint16_t is_last;
    uint16_t is_recorded;
} note;

/* One communicator's. It is closed when both last notes are there. */
typedef struct file {
    note own[2]; /* the latest first */
    note theirs;
    int64_t peer;
    char name[sizeof(((shc_comm_facts *)0)->name)];
} file;

/* A note that has not been read yet. */
typedef struct letter {
    note text;
    MPI_Request request;
    struct letter *next;
} letter;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the rest */
static table files = TABLE_OF(file);
static letter *oldest;
static letter **end_of_letters = &oldest;

/* ---- Comparing ---- */

static bool disagree(const note *a, const note *b)
{
    bool are_comparable = a->sequence != 0 && b->sequence != 0 && !a->is_void && !b->is_void &&
                          (a->sequence == b->sequence || (a->is_last && b->is_last));
    return are_comparable && (a->untyped_digest != b->untyped_digest ||
                              (a->digest != b->digest && !a->is_untyped && !b->is_untyped));
}

static shc_signature summarise(const note *calls)
{
    shc_signature summary = {.kind = SHC_FOREIGN_BARE, .label_hash = calls->digest};
    snprintf(summary.label, sizeof summary.label, "%" PRIu64 " calls with digest %04x",
             calls->sequence, (unsigned)(calls->digest >> 48));
    return summary;
}

/* The records say more, if they still have the communicator. */
static void report(const file *of, const note *own)
{
    if (own->is_recorded && of->theirs.is_recorded && shc_guest_await_verdict(VERDICT_NS)) {
        return;
    }
    char subject[2 * sizeof of->name];
    snprintf(subject, sizeof subject, "\"%s\"", of->name);
    shc_guest_dispute(subject, summarise(own), 0, (int)of->peer, summarise(&of->theirs));
}

static void compare(const file *of)
{
    for (size_t i = 0; i < SHC_COUNT_OF(of->own); i++) {
        if (disagree(&of->own[i], &of->theirs)) {
            report(of, &of->own[i]);
        }
    }
    if (of->own[0].is_last && of->theirs.is_last) {
        table_remove(&files, of);
    }
}

/* NULL for want of memory. */
static file *open_file(uint64_t id)
{
    file *found = table_find(&files, id);
    if (found == NULL && (found = table_add(&files, id)) != NULL) {
        *found = (file){0};
    }
    return found;
}

/* ---- Notes ---- */

/* A note that we have yet to catch up with stays, or a rank that is always ahead is never compared.
 */
static void file_theirs(const note *theirs, int peer)
{
    file *of = open_file(theirs->id);
    if (of != NULL && (theirs->is_last || of->theirs.sequence <= of->own[0].sequence)) {
        of->theirs = *theirs;
        of->peer = peer;
        compare(of);
    }
}

static void read_notes(void)
{
    MPI_Status status;
    note theirs;
    for (int has_come = 0;
         PMPI_Iprobe(MPI_ANY_SOURCE, NOTE_TAG, job.own, &has_come, &status) == MPI_SUCCESS &&
         has_come;) {
        if (PMPI_Recv(&theirs, sizeof theirs, MPI_BYTE, status.MPI_SOURCE, NOTE_TAG, job.own,
                      &status) == MPI_SUCCESS) {
            file_theirs(&theirs, status.MPI_SOURCE);
        }
    }
}

/* Each send is synchronous, so once none is left, all have been read. */
static void forget_read_letters(void)
{
    for (letter **place = &oldest; *place != NULL;) {
        letter *sent = *place;
        int is_read = 0;
        if (PMPI_Test(&sent->request, &is_read, MPI_STATUS_IGNORE) == MPI_SUCCESS && !is_read) {
            return;
        }
        *place = sent->next;
        end_of_letters = *place == NULL ? place : end_of_letters;
        free(sent);
    }
}

static void send_note(const note *own, int peer)
{
    letter *sent = malloc(sizeof *sent);
    if (sent == NULL) {
        return;
    }
    *sent = (letter){.text = *own, .request = MPI_REQUEST_NULL};
    PMPI_Issend(&sent->text, sizeof *own, MPI_BYTE, peer, NOTE_TAG, job.own, &sent->request);
    *end_of_letters = sent;
    end_of_letters = &sent->next;
}

void audit_calls(const watched_comm *comm)
{
    note own = {.id = comm->circle.id,
                .sequence = comm->circle.posted,
                .digest = comm->circle.digest,
                .untyped_digest = comm->untyped_digest,
                .is_untyped = comm->is_untyped,
                .is_void = comm->is_void,
                .is_last = comm->has_ended,
                .is_recorded = shc_circle_is_recorded(&comm->circle)};
    pthread_mutex_lock(&lock);
    forget_read_letters();
    send_note(&own, comm_job_rank(comm, (comm->rank + 1) % comm->size));
    file *of = open_file(own.id);
    if (of != NULL) {
        of->own[1] = of->own[0];
        of->own[0] = own;
        memcpy(of->name, shc_circle_facts(&comm->circle)->name, sizeof of->name);
        compare(of);
    }
    read_notes();
    pthread_mutex_unlock(&lock);
}

void audit_read_notes(void)
{
    pthread_mutex_lock(&lock);
    read_notes();
    pthread_mutex_unlock(&lock);
}

/* A note is compared just after its sender hears that it was read. That is before the reader tests
 * the first barrier again, and so before it comes to the second. */
void audit_conclude(void (*meanwhile)(void))
{
    for (; oldest != NULL; forget_read_letters()) {
        job_await(&oldest->request, 0, meanwhile);
    }
    for (int i = 0; i < 2; i++) {
        MPI_Request barrier;
        if (PMPI_Ibarrier(job.own, &barrier) == MPI_SUCCESS) {
            job_await(&barrier, 0, meanwhile);
        }
    }
    table_clear(&files);
}
