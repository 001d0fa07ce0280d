/* Watches sends, receives and probes. */
#include "preload/mpi/messages.h"

#include "preload/mpi/requests.h"
#include "preload/mpi/wrappers.h"

#define RECEIVE_PARAMETERS \
    void *recv, int recv_count, MPI_Datatype recv_type, int source, int tag, MPI_Comm comm
#define RECEIVE_ARGUMENTS recv, recv_count, recv_type, source, tag, comm

/* Returns false if it is not watched. */
static inline bool describe(pending *message, const shc_signature *name, operation_role role,
                            int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
{
    message->child = NULL;
    message->is_persistent = message->is_active = false;
    if (!message_describe(&message->operation, name, role, comm, peer, tag)) {
        return false;
    }
    message_set_data(&message->operation, count, type);
    return true;
}

static inline void begin(const void *caller, pending *message)
{
    message->is_active = true;
    message_begin(&message->operation, thread_site(caller));
}

static inline bool open_message(const void *caller, pending *message, const shc_signature *name,
                                operation_role role, int count, MPI_Datatype type, int peer,
                                int tag, MPI_Comm comm)
{
    bool is_watched = describe(message, name, role, count, type, peer, tag, comm);
    if (is_watched) {
        begin(caller, message);
    }
    return is_watched;
}

/* A persistent one begins when it is started. */
static void begin_unless_persistent(const void *caller, pending *message, bool is_persistent)
{
    message->is_persistent = is_persistent;
    if (!is_persistent) {
        begin(caller, message);
    }
}

static thread *block(const pending *message, const MPI_Status *status)
{
    thread *self = thread_enter();
    operation_block(self, &message->operation, NULL, message->operation.site, status);
    return self;
}

static int finish(thread *self, const pending *message, const MPI_Status *status, int code)
{
    operation_unblock(self);
    if (code == MPI_SUCCESS) {
        operation_end(&message->operation, status);
    } else {
        operation_fail(&message->operation, status, code);
    }
    return code;
}

/* ---- Sends and receives ---- */

int send_blocking(const void *caller, const send_mode *mode, SEND_PARAMETERS)
{
    pending message;
    if (!open_message(caller, &message, mode->name, ROLE_SEND, count, type, target, tag, comm)) {
        return mode->send(SEND_ARGUMENTS);
    }
    message.operation.may_end_alone = !mode->waits;
    thread *self = block(&message, NULL);
    return finish(self, &message, NULL, mode->send(SEND_ARGUMENTS));
}

int send_with_request(const void *caller, const send_mode *mode, SEND_PARAMETERS,
                      MPI_Request *request)
{
    pending message;
    if (!describe(&message, mode->name, ROLE_SEND, count, type, target, tag, comm)) {
        return mode->start(SEND_ARGUMENTS, request);
    }
    message.operation.may_end_alone = !mode->waits;
    begin_unless_persistent(caller, &message, mode->is_persistent);
    return requests_add(mode->start(SEND_ARGUMENTS, request), request, &message);
}

int watch_Recv(const void *caller, RECEIVE_PARAMETERS, MPI_Status *status)
{
    pending message;
    MPI_Status own;
    if (!open_message(caller, &message, NAMED(MPI_Recv), ROLE_RECEIVE, recv_count, recv_type,
                      source, tag, comm)) {
        return PMPI_Recv(RECEIVE_ARGUMENTS, status);
    }
    status = status != MPI_STATUS_IGNORE ? status : &own;
    thread *self = block(&message, status);
    return finish(self, &message, status, PMPI_Recv(RECEIVE_ARGUMENTS, status));
}

static int receive_with_request(const void *caller, bool is_persistent, RECEIVE_PARAMETERS,
                                MPI_Request *request)
{
    pending message;
    bool is_watched = describe(&message, is_persistent ? NAMED(MPI_Recv_init) : NAMED(MPI_Irecv),
                               ROLE_RECEIVE, recv_count, recv_type, source, tag, comm);
    if (is_watched) {
        begin_unless_persistent(caller, &message, is_persistent);
    }
    int code = (is_persistent ? PMPI_Recv_init : PMPI_Irecv)(RECEIVE_ARGUMENTS, request);
    return is_watched ? requests_add(code, request, &message) : code;
}

int watch_Irecv(const void *caller, RECEIVE_PARAMETERS, MPI_Request *request)
{
    return receive_with_request(caller, false, RECEIVE_ARGUMENTS, request);
}

int watch_Recv_init(const void *caller, RECEIVE_PARAMETERS, MPI_Request *request)
{
    return receive_with_request(caller, true, RECEIVE_ARGUMENTS, request);
}

/* ---- Both at once ---- */

/* In steps, as MPI does it itself, so that we know which half it waits for. */
int watch_Sendrecv(const void *caller, const void *send, int send_count, MPI_Datatype send_type,
                   int target, int send_tag, RECEIVE_PARAMETERS, MPI_Status *status)
{
    const send_mode mode = {.name = NAMED(MPI_Sendrecv), .waits = true, .send = PMPI_Send};
    pending message;
    MPI_Request request;
    MPI_Status own;
    if (comm_find(comm) == NULL) {
        return PMPI_Sendrecv(send, send_count, send_type, target, send_tag, RECEIVE_ARGUMENTS,
                             status);
    }
    status = status != MPI_STATUS_IGNORE ? status : &own;
    bool is_watched = open_message(caller, &message, mode.name, ROLE_RECEIVE, recv_count, recv_type,
                                   source, tag, comm);
    int code = PMPI_Irecv(RECEIVE_ARGUMENTS, &request);
    if (code == MPI_SUCCESS) {
        code = send_blocking(caller, &mode, send, send_count, send_type, target, send_tag, comm);
        if (code != MPI_SUCCESS) {
            PMPI_Cancel(&request);
            PMPI_Wait(&request, MPI_STATUS_IGNORE);
        }
    }
    if (!is_watched) {
        return code == MPI_SUCCESS ? PMPI_Wait(&request, status) : code;
    }
    thread *self = block(&message, status);
    return finish(self, &message, status, code == MPI_SUCCESS ? PMPI_Wait(&request, status) : code);
}

/* The halves of a call that cannot be taken apart. Only the receive is certain to be waited for:
 * MPI may have buffered the send. */
typedef struct exchange {
    pending halves[2];
    const pending *awaited; /* NULL if neither is watched */
} exchange;

static void open_exchange(const void *caller, exchange *both, const shc_signature *name,
                          int send_count, MPI_Datatype send_type, int target, int send_tag,
                          int recv_count, MPI_Datatype recv_type, int source, int tag,
                          MPI_Comm comm)
{
    both->awaited = NULL;
    if (open_message(caller, &both->halves[0], name, ROLE_SEND, send_count, send_type, target,
                     send_tag, comm)) {
        both->awaited = &both->halves[0];
    }
    if (open_message(caller, &both->halves[1], name, ROLE_RECEIVE, recv_count, recv_type, source,
                     tag, comm)) {
        if (both->awaited != NULL) {
            operation_end(&both->awaited->operation, NULL);
        }
        both->awaited = &both->halves[1];
    }
}

int watch_Sendrecv_replace(const void *caller, void *recv, int recv_count, MPI_Datatype recv_type,
                           int target, int send_tag, int source, int tag, MPI_Comm comm,
                           MPI_Status *status)
{
    exchange both;
    MPI_Status own;
    status = status != MPI_STATUS_IGNORE ? status : &own;
    open_exchange(caller, &both, NAMED(MPI_Sendrecv_replace), recv_count, recv_type, target,
                  send_tag, recv_count, recv_type, source, tag, comm);
    thread *self = both.awaited != NULL ? block(both.awaited, status) : NULL;
    int code = PMPI_Sendrecv_replace(recv, recv_count, recv_type, target, send_tag, source, tag,
                                     comm, status);
    return self != NULL ? finish(self, both.awaited, status, code) : code;
}

#if HAS_MPI_4
int watch_Isendrecv(const void *caller, const void *send, int send_count, MPI_Datatype send_type,
                    int target, int send_tag, RECEIVE_PARAMETERS, MPI_Request *request)
{
    exchange both;
    open_exchange(caller, &both, NAMED(MPI_Isendrecv), send_count, send_type, target, send_tag,
                  recv_count, recv_type, source, tag, comm);
    int code =
        PMPI_Isendrecv(send, send_count, send_type, target, send_tag, RECEIVE_ARGUMENTS, request);
    return both.awaited != NULL ? requests_add(code, request, both.awaited) : code;
}

int watch_Isendrecv_replace(const void *caller, void *recv, int recv_count, MPI_Datatype recv_type,
                            int target, int send_tag, int source, int tag, MPI_Comm comm,
                            MPI_Request *request)
{
    exchange both;
    open_exchange(caller, &both, NAMED(MPI_Isendrecv_replace), recv_count, recv_type, target,
                  send_tag, recv_count, recv_type, source, tag, comm);
    int code = PMPI_Isendrecv_replace(recv, recv_count, recv_type, target, send_tag, source, tag,
                                      comm, request);
    return both.awaited != NULL ? requests_add(code, request, both.awaited) : code;
}
#endif

/* ---- Probes. A matched one takes its message, as far as any other rank can tell. ---- */

int watch_Probe(const void *caller, int source, int tag, MPI_Comm comm, MPI_Status *status)
{
    pending probe;
    if (!open_message(caller, &probe, NAMED(MPI_Probe), ROLE_PROBE, 0, NULL, source, tag, comm)) {
        return PMPI_Probe(source, tag, comm, status);
    }
    thread *self = block(&probe, NULL);
    return finish(self, &probe, NULL, PMPI_Probe(source, tag, comm, status));
}

int watch_Mprobe(const void *caller, int source, int tag, MPI_Comm comm, MPI_Message *message,
                 MPI_Status *status)
{
    pending probe;
    MPI_Status own;
    if (!open_message(caller, &probe, NAMED(MPI_Mprobe), ROLE_RECEIVE, 0, NULL, source, tag,
                      comm)) {
        return PMPI_Mprobe(source, tag, comm, message, status);
    }
    status = status != MPI_STATUS_IGNORE ? status : &own;
    thread *self = block(&probe, NULL);
    return finish(self, &probe, status, PMPI_Mprobe(source, tag, comm, message, status));
}

static void note_failed_probe(const void *caller, const shc_signature *name, int source, int tag,
                              MPI_Comm comm)
{
    operation probe;
    if (operation_poll() && message_describe(&probe, name, ROLE_PROBE, comm, source, tag)) {
        comm_hold(probe.comm);
        operation_describe_wait(&probe, NULL, shc_guest_site(caller), &thread_find()->waiter.wait);
        operation_start_polling(thread_find(), probe.comm);
    }
}

int watch_Iprobe(const void *caller, int source, int tag, MPI_Comm comm, int *flag,
                 MPI_Status *status)
{
    int code = PMPI_Iprobe(source, tag, comm, flag, status);
    if (code == MPI_SUCCESS && !*flag) {
        note_failed_probe(caller, NAMED(MPI_Iprobe), source, tag, comm);
    }
    return code;
}

int watch_Improbe(const void *caller, int source, int tag, MPI_Comm comm, int *flag,
                  MPI_Message *message, MPI_Status *status)
{
    pending probe;
    MPI_Status own;
    status = status != MPI_STATUS_IGNORE ? status : &own;
    int code = PMPI_Improbe(source, tag, comm, flag, message, status);
    if (code == MPI_SUCCESS && !*flag) {
        note_failed_probe(caller, NAMED(MPI_Improbe), source, tag, comm);
    } else if (code == MPI_SUCCESS && open_message(caller, &probe, NAMED(MPI_Improbe), ROLE_RECEIVE,
                                                   0, NULL, source, tag, comm)) {
        operation_end(&probe.operation, status);
    }
    return code;
}
