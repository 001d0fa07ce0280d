/* Watches the wait and test families. */
#include <stdlib.h>

#include "preload/mpi/requests.h"
#include "preload/mpi/wrappers.h"

/* ---- Waits for one request, or for all ---- */

int watch_Wait(const void *caller, MPI_Request *request, MPI_Status *status)
{
    thread *self = thread_enter();
    pending taken;
    MPI_Status own;
    if (request == NULL || !requests_take(*request, ANY_SERIAL, &taken)) {
        return PMPI_Wait(request, status);
    }
    status = status != MPI_STATUS_IGNORE ? status : &own;
    operation_block(self, &taken.operation, "MPI_Wait", thread_site(caller), status);
    int code = PMPI_Wait(request, status);
    operation_unblock(self);
    pending_end(&taken, code == MPI_SUCCESS || job_is_truncation(code) ? status : NULL);
    return code;
}

/* MPI_Waitall ends its requests one by one. Otherwise a send that MPI has buffered long ago would
 * seem to be waiting. */
typedef struct sweep {
    thread *self;
    MPI_Request *first; /* that has not ended */
    MPI_Request *end;
    pending taken;      /* from that one */
    size_t other_count; /* later ones that the wait shows too */
    MPI_Request others[SHC_MOST_WANTS - 1];
} sweep;

static bool has_ended(MPI_Request request)
{
    int is_done = 0;
    return PMPI_Request_get_status(request, &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS || is_done;
}

static bool names_its_peer(const operation *message)
{
    return message->role != ROLE_COLLECTIVE && message->peer >= 0 && !message->may_end_alone;
}

static void add_later_messages(sweep *all)
{
    shc_guest_wait *wait = &all->self->waiter.wait;
    shc_waiter_end(&all->self->waiter);
    for (const MPI_Request *next = all->first + 1;
         next < all->end && all->other_count < SHC_COUNT_OF(all->others); next++) {
        pending seen;
        if (!requests_peek(*next, &seen)) {
            continue;
        }
        if (seen.operation.comm == all->taken.operation.comm && names_its_peer(&seen.operation) &&
            !has_ended(*next)) {
            all->others[all->other_count++] = *next;
            wait->wants[wait->want_count++] = message_want(&seen.operation);
            wait->manner = SHC_WAITS_FOR_ALL_WANTS;
        }
        comm_release(seen.operation.comm);
    }
    shc_waiter_begin(&all->self->waiter, SHC_WAITING_BLOCKED);
}

/* Returns whether the first has ended, or else one of the others. */
static bool await_change(sweep *all)
{
    enum {
        LOOKS_AT_FIRST_ALONE = 64
    };
    for (int looks = 0; looks < LOOKS_AT_FIRST_ALONE; looks++) {
        if (has_ended(*all->first)) {
            return true;
        }
    }
    all->other_count = 0;
    add_later_messages(all);
    for (size_t turn = 0; all->other_count > 0 && !has_ended(*all->first); turn++) {
        if (has_ended(all->others[turn % all->other_count])) {
            return false;
        }
    }
    return true;
}

static int end_first(sweep *all, const void *caller, MPI_Status *status)
{
    if (!requests_take(*all->first, ANY_SERIAL, &all->taken)) {
        return PMPI_Wait(all->first, status);
    }
    const operation *awaited = &all->taken.operation;
    uint64_t site = thread_site(caller);
    do {
        operation_block(all->self, awaited, "MPI_Waitall", site, status);
    } while (all->first + 1 < all->end && names_its_peer(awaited) && !await_change(all));
    int code = PMPI_Wait(all->first, status);
    operation_unblock(all->self);
    pending_end(&all->taken, code == MPI_SUCCESS || job_is_truncation(code) ? status : NULL);
    return code;
}

/* After an error it waits no more, and each status says what has become of its request. */
int watch_Waitall(const void *caller, int count, MPI_Request requests[], MPI_Status *statuses)
{
    if (requests == NULL || count <= 0) {
        return PMPI_Waitall(count, requests, statuses);
    }
    sweep all;
    all.self = thread_enter();
    all.end = requests + count;
    int code = MPI_SUCCESS;
    for (all.first = requests; all.first < all.end; all.first++) {
        MPI_Status own;
        MPI_Status *status =
            statuses != MPI_STATUSES_IGNORE ? &statuses[all.first - requests] : &own;
        int outcome = code == MPI_SUCCESS || has_ended(*all.first) ? end_first(&all, caller, status)
                                                                   : MPI_ERR_PENDING;
        status->MPI_ERROR = outcome;
        code = outcome == MPI_SUCCESS ? code : MPI_ERR_IN_STATUS;
    }
    return code;
}

/* ---- Waits for any of several ---- */

/* More receives than a wait has room for are covered by one from any rank. */
static bool add_want(shc_guest_wait *wait, const operation *next)
{
    if (next->role == ROLE_COLLECTIVE || next->may_end_alone ||
        &next->comm->circle != wait->circle) {
        return false;
    }
    if (wait->want_count == SHC_MOST_WANTS) {
        for (size_t i = 1; i < SHC_MOST_WANTS; i++) {
            wait->wants[0].bins |= wait->wants[i].bins;
            wait->wants[0].is_send |= wait->wants[i].is_send;
        }
        wait->wants[0].peer = -1;
        wait->want_count = 1;
    }
    wait->wants[wait->want_count++] = message_want(next);
    return wait->wants[0].peer >= 0 || !wait->wants[0].is_send;
}

/* Returns the communicator of the first request that is modelled, of which the caller is then a
 * user, or NULL. The wait has wants only if all are messages on that one. */
static watched_comm *describe_any(const void *caller, const char *function, int count,
                                  const MPI_Request *requests, shc_guest_wait *wait)
{
    watched_comm *comm = NULL;
    int active = 0;
    bool is_known = true;
    for (int i = 0; i < count && (is_known || comm == NULL); i++) {
        pending seen;
        active += requests[i] != MPI_REQUEST_NULL;
        if (!requests_peek(requests[i], &seen)) {
            is_known &= requests[i] == MPI_REQUEST_NULL;
        } else if (comm == NULL) {
            comm = seen.operation.comm;
            operation_describe_wait(&seen.operation, function, shc_guest_site(caller), wait);
        } else {
            is_known &= wait->want_count > 0 && add_want(wait, &seen.operation);
            comm_release(seen.operation.comm);
        }
    }
    if (comm != NULL && active > 1) {
        wait->number = wait->sequence = 0;
        wait->manner = SHC_WAITS_FOR_ANY_WANT;
        wait->awaited = -1;
        wait->function = function;
        wait->within = NULL;
        wait->want_count = is_known ? wait->want_count : 0;
    }
    return comm;
}

/* ---- Calls that end some requests of MPI's choosing ---- */

enum {
    USUAL_COUNT = 32
};

/* The handles from before the call, and room for statuses that the program ignores. */
typedef struct batch {
    uint64_t serial;
    int count; /* 0 if the ends must go unseen */
    MPI_Request *handles;
    thread_ends ends;
    void *allocated;
    MPI_Request usual_handles[USUAL_COUNT];
    MPI_Status usual_statuses[USUAL_COUNT];
} batch;

/* The compiler would make a memcpy() of so few a slow string instruction. */
static inline void copy_handles(MPI_Request *to, const MPI_Request *from, int count)
{
    int done = 0;
    for (; done + 4 <= count; done += 4) {
        memcpy(to + done, from + done, 4 * sizeof(MPI_Request));
    }
    for (; done < count; done++) {
        to[done] = from[done];
    }
}

/* Returns false for want of memory. */
static bool batch_grow(batch *all, int count)
{
    all->allocated = malloc((size_t)count * (sizeof(MPI_Request) + sizeof(MPI_Status)));
    return all->allocated != NULL;
}

/* Unless it `has_many` statuses, it has one. Programs test between any two bits of work, so this is
 * kept short. */
static inline void batch_open(batch *all, const void *caller, int count,
                              const MPI_Request *requests, MPI_Status *statuses, bool has_many)
{
    MPI_Request *handles = all->usual_handles;
    MPI_Status *room = all->usual_statuses;
    all->serial = requests_serial();
    all->allocated = NULL;
    if (count > 0 && count <= USUAL_COUNT && requests != NULL) {
        copy_handles(handles, requests, count);
    } else if (count > 0 && requests != NULL && batch_grow(all, count)) {
        handles = memcpy(all->allocated, requests, (size_t)count * sizeof(MPI_Request));
        room = (MPI_Status *)(handles + count);
    } else {
        count = 0;
        room = statuses;
    }
    all->count = count;
    all->handles = handles;
    all->ends = (thread_ends){caller, statuses != MPI_STATUSES_IGNORE ? statuses : room,
                              has_many ? count : 1, has_many};
    thread_find()->ends = &all->ends;
}

static void batch_end(const batch *all, int index, const MPI_Status *status)
{
    pending taken;
    if (index >= 0 && index < all->count &&
        requests_take(all->handles[index], all->serial, &taken)) {
        pending_end(&taken, status);
    }
}

/* After an error, only the handles tell which have ended. */
static inline int batch_close(batch *all, const MPI_Request *requests, int code)
{
    this_thread->ends = NULL;
    for (int i = 0; code != MPI_SUCCESS && i < all->count; i++) {
        if (requests[i] == MPI_REQUEST_NULL) {
            batch_end(all, i, NULL);
        }
    }
    if (all->allocated != NULL) {
        free(all->allocated);
    }
    return code;
}

static inline void note_failed_test(const void *caller, const char *function, int count,
                                    const MPI_Request *requests)
{
    if (operation_poll()) {
        watched_comm *comm =
            describe_any(caller, function, count, requests, &thread_find()->waiter.wait);
        if (comm != NULL) {
            operation_start_polling(thread_find(), comm);
        }
    }
}

static watched_comm *block_for_any(const void *caller, const char *function, const batch *all)
{
    shc_waiter *waiter = &thread_enter()->waiter;
    shc_waiter_end(waiter);
    watched_comm *comm = describe_any(caller, function, all->count, all->handles, &waiter->wait);
    if (comm != NULL) {
        shc_waiter_begin(waiter, SHC_WAITING_BLOCKED);
    }
    return comm;
}

static void unblock(watched_comm *comm)
{
    if (comm != NULL) {
        shc_waiter_end(&thread_find()->waiter);
        comm_release(comm);
    }
}

int watch_Waitany(const void *caller, int count, MPI_Request requests[], int *index,
                  MPI_Status *status)
{
    batch all;
    batch_open(&all, caller, count, requests, status, false);
    watched_comm *comm = block_for_any(caller, "MPI_Waitany", &all);
    int code = PMPI_Waitany(count, requests, index, all.ends.statuses);
    unblock(comm);
    if (code == MPI_SUCCESS) {
        batch_end(&all, *index, all.ends.statuses);
    }
    return batch_close(&all, requests, code);
}

int watch_Waitsome(const void *caller, int count, MPI_Request requests[], int *done, int indices[],
                   MPI_Status *statuses)
{
    batch all;
    batch_open(&all, caller, count, requests, statuses, true);
    watched_comm *comm = block_for_any(caller, "MPI_Waitsome", &all);
    int code = PMPI_Waitsome(count, requests, done, indices, all.ends.statuses);
    unblock(comm);
    for (int i = 0; code == MPI_SUCCESS && all.count > 0 && i < *done; i++) {
        batch_end(&all, indices[i], &all.ends.statuses[i]);
    }
    return batch_close(&all, requests, code);
}

int watch_Test(const void *caller, MPI_Request *request, int *flag, MPI_Status *status)
{
    batch all;
    batch_open(&all, caller, 1, request, status, false);
    int code = PMPI_Test(request, flag, all.ends.statuses);
    if (code == MPI_SUCCESS && !*flag) {
        note_failed_test(caller, "MPI_Test", 1, request);
    } else if (code == MPI_SUCCESS) {
        thread_enter();
        batch_end(&all, 0, all.ends.statuses);
    }
    return batch_close(&all, request, code);
}

/* The request stays, but its operation is over, and a communicator that it has made can be used. */
int watch_Request_get_status(const void *caller, MPI_Request request, int *flag, MPI_Status *status)
{
    batch all;
    batch_open(&all, caller, 1, &request, status, false);
    int code = PMPI_Request_get_status(request, flag, all.ends.statuses);
    if (code == MPI_SUCCESS && !*flag) {
        note_failed_test(caller, "MPI_Request_get_status", 1, &request);
    } else if (code == MPI_SUCCESS) {
        thread_enter();
        batch_end(&all, 0, all.ends.statuses);
    }
    return batch_close(&all, &request, code);
}

__attribute__((noinline)) static int test_any_of_many(const void *caller, int count,
                                                      MPI_Request requests[], int *index, int *flag,
                                                      MPI_Status *status)
{
    batch all;
    batch_open(&all, caller, count, requests, status, false);
    int code = PMPI_Testany(count, requests, index, flag, all.ends.statuses);
    if (code == MPI_SUCCESS && !*flag) {
        note_failed_test(caller, "MPI_Testany", count, requests);
    } else if (code == MPI_SUCCESS && *index != MPI_UNDEFINED) {
        thread_enter();
        batch_end(&all, *index, all.ends.statuses);
    }
    return batch_close(&all, requests, code);
}

__attribute__((noinline)) static void end_one_of(const MPI_Request *handles, uint64_t serial,
                                                 int count, const MPI_Request *requests, int index,
                                                 const MPI_Status *status)
{
    thread_enter();
    for (int i = 0; i < count; i++) {
        pending taken;
        if ((status != NULL ? i == index : requests[i] == MPI_REQUEST_NULL) &&
            requests_take(handles[i], serial, &taken)) {
            pending_end(&taken, status);
        }
    }
}

/* Programs such as hpcc call it for every few nanoseconds of work, so it goes without a batch. */
int watch_Testany(const void *caller, int count, MPI_Request requests[], int *index, int *flag,
                  MPI_Status *status)
{
    thread *self = this_thread;
    if (self == NULL || requests == NULL || count <= 0 || count > USUAL_COUNT) {
        return test_any_of_many(caller, count, requests, index, flag, status);
    }
    MPI_Request handles[USUAL_COUNT];
    MPI_Status own;
    thread_ends ends = {caller, status != MPI_STATUS_IGNORE ? status : &own, 1, false};
    uint64_t serial = requests_serial();
    copy_handles(handles, requests, count);
    self->ends = &ends;
    int code = PMPI_Testany(count, requests, index, flag, ends.statuses);
    self->ends = NULL;
    if (code != MPI_SUCCESS) {
        end_one_of(handles, serial, count, requests, 0, NULL);
    } else if (!*flag) {
        note_failed_test(caller, "MPI_Testany", count, requests);
    } else if (*index != MPI_UNDEFINED) {
        end_one_of(handles, serial, count, requests, *index, ends.statuses);
    }
    return code;
}

int watch_Testsome(const void *caller, int count, MPI_Request requests[], int *done, int indices[],
                   MPI_Status *statuses)
{
    batch all;
    batch_open(&all, caller, count, requests, statuses, true);
    int code = PMPI_Testsome(count, requests, done, indices, all.ends.statuses);
    if (code == MPI_SUCCESS && all.count > 0 && *done == 0) {
        note_failed_test(caller, "MPI_Testsome", count, requests);
    }
    for (int i = 0; code == MPI_SUCCESS && all.count > 0 && i < *done; i++) {
        thread_enter();
        batch_end(&all, indices[i], &all.ends.statuses[i]);
    }
    return batch_close(&all, requests, code);
}

static int first_unfinished(int count, const MPI_Request *requests)
{
    int first = 0;
    for (int is_done = 1; first < count - 1; first++) {
        pending seen;
        if (requests_peek(requests[first], &seen)) { /* asking a generalized one has effects */
            comm_release(seen.operation.comm);
            PMPI_Request_get_status(requests[first], &is_done, MPI_STATUS_IGNORE);
        }
        if (!is_done) {
            break;
        }
    }
    return first;
}

int watch_Testall(const void *caller, int count, MPI_Request requests[], int *flag,
                  MPI_Status *statuses)
{
    batch all;
    batch_open(&all, caller, count, requests, statuses, true);
    int code = PMPI_Testall(count, requests, flag, all.ends.statuses);
    if (code == MPI_SUCCESS && !*flag && operation_poll()) {
        watched_comm *comm =
            describe_any(caller, "MPI_Testall", 1, &requests[first_unfinished(count, requests)],
                         &thread_find()->waiter.wait);
        if (comm != NULL) {
            operation_start_polling(thread_find(), comm);
        }
    }
    for (int i = 0; code == MPI_SUCCESS && *flag && i < all.count; i++) {
        thread_enter();
        batch_end(&all, i, &all.ends.statuses[i]);
    }
    return batch_close(&all, requests, code);
}
