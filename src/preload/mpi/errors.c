/* Explains the errors that MPI is about to abort on. */
#include "preload/mpi/errors.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "preload/mpi/collective.h"
#include "preload/mpi/table.h"
#include "preload/mpi/wrappers.h"

/* A mismatch is reported by then, unless the ranks that could show it are late. */
#define PATIENCE_NS (3 * SHC_SECOND)

/* What Open MPI's own handler runs. It takes the name of the function that failed. */
extern void ompi_mpi_errors_are_fatal_comm_handler(MPI_Comm *comm, int *code, ...)
    __attribute__((weak));

static MPI_Errhandler stand_in;
static MPI_Comm fatal_comm; /* which keeps the real handler, so that we can hand out references */
static _Atomic bool is_watching; /* it publishes nothing */

static void explain(const operation *failed, uint64_t site, const MPI_Status *status, int code)
{
    if (failed->role == ROLE_COLLECTIVE) {
        (void)shc_guest_await_verdict(PATIENCE_NS);
        return;
    }
    if (failed->role != ROLE_RECEIVE || !job_is_truncation(code)) {
        return;
    }
    int source = status != NULL ? status->MPI_SOURCE : -1;
    int peer = failed->peer < 0 && source >= 0 && source < failed->comm->size
                   ? comm_job_rank(failed->comm, source)
                   : failed->peer;
    if (peer >= 0 && peer != job.rank) {
        char subject[128];
        shc_signature own;
        message_sign(failed, &own);
        snprintf(subject, sizeof subject, "a message on \"%s\"",
                 shc_circle_facts(&failed->comm->circle)->name);
        shc_guest_dispute(
            subject, own, site, peer,
            (shc_signature){.kind = SHC_FOREIGN_BARE, .label = "a send that is longer"});
    }
}

/* The request is not known, but its status says as much. */
static void explain_end(const thread_ends *ends, MPI_Comm comm, int code)
{
    const MPI_Status *status = ends->statuses;
    const MPI_Status *end = status + (status != MPI_STATUSES_IGNORE ? ends->count : 0);
    while (status < end && ends->have_errors && status->MPI_ERROR != code) {
        status++;
    }
    operation failed;
    if (status < end && job_is_truncation(code) &&
        message_describe(&failed, NAMED(MPI_Irecv), ROLE_RECEIVE, comm, status->MPI_SOURCE,
                         status->MPI_TAG)) {
        explain(&failed, shc_guest_site(ends->caller), status, code);
    }
}

static void note_abort(const char *function, int code)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    PMPI_Error_string(code, text, &(int){0});
    shc_set_error("MPI has aborted in %s: %s", function, text);
    shc_guest_note_abort(code);
    is_watching = false;
}

static void on_error(MPI_Comm *comm, int *code, ...)
{
    va_list arguments;
    va_start(arguments, code);
    const char *function = va_arg(arguments, const char *); /* Open MPI passes it to any handler */
    va_end(arguments);
    const thread *self = thread_find();
    if (is_watching && self->awaited != NULL) {
        explain(self->awaited, self->waiter.wait.site, self->status, *code);
        function = self->waiter.wait.within != NULL ? self->waiter.wait.within
                                                    : self->awaited->name->label;
    } else if (is_watching && self->ends != NULL) {
        explain_end(self->ends, *comm, *code);
    }
    if (is_watching) {
        note_abort(function != NULL ? function : "a call", *code);
    }
    if (ompi_mpi_errors_are_fatal_comm_handler != NULL) {
        ompi_mpi_errors_are_fatal_comm_handler(comm, code, function, NULL);
    }
    PMPI_Comm_call_errhandler(fatal_comm, *code);
}

void errors_before_abort(int exit_status)
{
    if (is_watching) {
        (void)shc_guest_await_verdict(PATIENCE_NS);
        shc_set_error("MPI has aborted, and has said why on its standard error");
        shc_guest_note_abort(exit_status);
        is_watching = false;
    }
}

/* New communicators inherit it from the world. */
void errors_start(void)
{
    MPI_Errhandler first;
    PMPI_Comm_dup(MPI_COMM_SELF, &fatal_comm);
    PMPI_Comm_set_errhandler(fatal_comm, MPI_ERRORS_ARE_FATAL);
    PMPI_Comm_create_errhandler(on_error, &stand_in);
    PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &first);
    if (first == MPI_ERRORS_ARE_FATAL) {
        PMPI_Comm_set_errhandler(MPI_COMM_WORLD, stand_in);
    }
    PMPI_Errhandler_free(&first);
    is_watching = true;
}

void errors_stop(void)
{
    is_watching = false;
}

/* ---- The program's own handlers ---- */

static table own_handlers = TABLE_OF(MPI_Comm_errhandler_function *); /* under the job's lock */

/* A handler may take long, or leave by longjmp() or an exception. Either way the wait is over. */
static void abandon_call(thread *self)
{
    if (self->awaited != NULL && self->awaited->role == ROLE_COLLECTIVE) {
        collective_void(self->awaited->comm);
    }
    operation_unblock(self);
    self->ends = NULL;
}

static void on_error_of_program(MPI_Comm *comm, int *code, ...)
{
    va_list arguments;
    va_start(arguments, code);
    const char *function = va_arg(arguments, const char *);
    va_end(arguments);
    abandon_call(thread_enter());
    MPI_Errhandler handler;
    PMPI_Comm_get_errhandler(*comm, &handler);
    job_lock();
    MPI_Comm_errhandler_function *const *found = table_find(&own_handlers, (uintptr_t)handler);
    MPI_Comm_errhandler_function *own = found != NULL ? *found : NULL;
    job_unlock();
    PMPI_Errhandler_free(&handler);
    if (own != NULL) {
        own(comm, code, function, NULL);
    }
}

/* An entry stays until its handle is used again. */
int watch_Comm_create_errhandler(const void *caller, MPI_Comm_errhandler_function *function,
                                 MPI_Errhandler *handler)
{
    (void)caller;
    int code = PMPI_Comm_create_errhandler(function != NULL ? on_error_of_program : NULL, handler);
    if (code != MPI_SUCCESS) {
        return code;
    }
    job_lock();
    MPI_Comm_errhandler_function **place = table_find(&own_handlers, (uintptr_t)*handler);
    place = place != NULL ? place : table_add(&own_handlers, (uintptr_t)*handler);
    if (place != NULL) {
        *place = function;
    }
    job_unlock();
    if (place == NULL) {
        PMPI_Errhandler_free(handler);
        code = PMPI_Comm_create_errhandler(function, handler);
    }
    return code;
}

int watch_Comm_set_errhandler(const void *caller, MPI_Comm comm, MPI_Errhandler handler)
{
    (void)caller;
    return PMPI_Comm_set_errhandler(comm, handler == MPI_ERRORS_ARE_FATAL ? stand_in : handler);
}

int watch_Comm_get_errhandler(const void *caller, MPI_Comm comm, MPI_Errhandler *handler)
{
    (void)caller;
    int code = PMPI_Comm_get_errhandler(comm, handler);
    if (code == MPI_SUCCESS && *handler == stand_in) {
        PMPI_Errhandler_free(handler);
        code = PMPI_Comm_get_errhandler(fatal_comm, handler);
    }
    return code;
}

/* MPI says which rank it was. The record is for `shardcoll explain`. */
int watch_Abort(const void *caller, MPI_Comm comm, int exit_status)
{
    (void)caller;
    if (is_watching) {
        shc_set_error("it has called MPI_Abort with code %d", exit_status);
        shc_guest_note_abort(exit_status);
        is_watching = false;
    }
    return PMPI_Abort(comm, exit_status);
}
