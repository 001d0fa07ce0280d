/* Makes the wrappers of sends, collectives and constructors from their rows of the table. */
#include "preload/mpi/wrappers.h"

#include "preload/mpi/accelerate.h"
#include "preload/mpi/describe.h"
#include "preload/mpi/errors.h"
#include "preload/mpi/messages.h"

// clang-format off
#define CALL(...)

#define SEND_WITH_REQUEST(function, does_wait, persists) \
    static int watch_##function(const void *caller, SEND_PARAMETERS, MPI_Request *request) \
    { \
        static const send_mode mode = {NAMED(MPI_##function), does_wait, persists, \
                                       .start = PMPI_##function}; \
        return send_with_request(caller, &mode, SEND_ARGUMENTS, request); \
    }

#define SEND(function, started, does_wait) \
    static int watch_##function(const void *caller, SEND_PARAMETERS) \
    { \
        static const send_mode mode = {NAMED(MPI_##function), does_wait, .send = PMPI_##function}; \
        return send_blocking(caller, &mode, SEND_ARGUMENTS); \
    } \
    SEND_WITH_REQUEST(started, does_wait, false) \
    SEND_WITH_REQUEST(function##_init, does_wait, true)

#define PERSISTENT_COLLECTIVE(wrapper, function, parameters, arguments, description) \
    static int wrapper(const void *caller, LIST parameters, MPI_Info info, MPI_Request *request) \
    { \
        collective call; \
        if (!collective_open(&call, caller, NAMED(function), comm)) { \
            return P##function(LIST arguments, info, request); \
        } \
        (description); \
        collective_start(&call); \
        int code = P##function(LIST arguments, info, request); \
        return collective_keep_persistent(&call, code, request); \
    }

#define COLLECTIVE(function, started, parameters, arguments, description, shortcut) \
    static int watch_##function(const void *caller, LIST parameters) \
    { \
        collective call; \
        if (!collective_open(&call, caller, NAMED(MPI_##function), comm)) { \
            return PMPI_##function arguments; \
        } \
        (description); \
        collective_block(&call); \
        bool is_done = job.settings.accelerate && (shortcut); \
        return collective_end(&call, is_done ? call.code : PMPI_##function arguments); \
    } \
    static int watch_##started(const void *caller, LIST parameters, MPI_Request *request) \
    { \
        collective call; \
        if (!collective_open(&call, caller, NAMED(MPI_##started), comm)) { \
            return PMPI_##started(LIST arguments, request); \
        } \
        (description); \
        collective_start(&call); \
        return collective_keep(&call, PMPI_##started(LIST arguments, request), request, NULL); \
    } \
    IF_PERSISTENT(APPLY(PERSISTENT_COLLECTIVE, watch_##function##_init, PERSISTENT(function), \
                        parameters, arguments, description))

#define CONSTRUCTOR(function, parameters, arguments) \
    static int watch_##function(const void *caller, LIST parameters) \
    { \
        collective call; \
        if (!collective_open(&call, caller, NAMED(MPI_##function), comm)) { \
            return PMPI_##function arguments; \
        } \
        describe_barrier(&call); \
        collective_block(&call); \
        int code = collective_end(&call, PMPI_##function arguments); \
        if (code == MPI_SUCCESS) { \
            comm_adopt(call.operation.comm, ++call.operation.comm->children, "MPI_" #function, *child); \
        } \
        return code; \
    }

#include "preload/mpi/calls.def"

#define CALL(function, ...) .MPI_##function = watch_##function,
#define CONSTRUCTOR CALL
#define SEND(function, started, does_wait) \
    CALL(function, ) CALL(started, ) CALL(function##_init, )
#define COLLECTIVE(function, started, ...) \
    CALL(function, ) CALL(started, ) IF_PERSISTENT(.PERSISTENT(function) = watch_##function##_init,)

const shc_mpi_wrappers wrappers = {
#include "preload/mpi/calls.def"
    .MPI_Finalize = watch_Finalize,
    .before_abort = errors_before_abort,
};
// clang-format on
