/* shardcoll: collectives for sharded training. shardcoll(7) is the overview.
 *
 * Errors. Functions return a status and never exit or abort. After a failure, shc_last_error()
 * says what went wrong. A bad argument, or a lack of memory to start a call, changes nothing, and
 * the call may be made again. A mismatch, a deadlock, a timeout or a rank's death is reported once,
 * as shardcoll-diagnostics(7) says, and fails every communicator of the job: pending and later
 * calls return the same error, and all that is left to do is shc_comm_destroy(). Memory that runs
 * out midway through a call fails them all too. hwloc, MPI and UCX may themselves crash a process
 * that has reached its limit of descriptors or address space.
 *
 * Collectives. Every rank of a communicator makes the same calls in the same order, with the same
 * counts, dtype, operator, root and options. The library checks this, and returns
 * SHC_ERR_MISMATCH where it does not hold. A rank that needed no data from those it disagrees with,
 * such as a broadcast's root, gets that from a later call or from shc_comm_destroy(). Counts are in
 * elements. Buffers need no alignment, and one that holds no elements may be NULL.
 *
 * Threads. One thread at a time may start calls on a communicator, and one at a time may use each
 * request. Any thread may wait for or test a request while others start calls or wait on the same
 * communicator, until shc_comm_destroy() is called. A program in which one thread may start a call
 * while another waits says so with SHC_THREADED=1. A forked child may not use its parent's
 * communicators.
 *
 * Later versions. A program runs unchanged on them. Structs that begin with `size` may grow, so
 * start from their _INIT macro. All other structs are elements of arrays, and never change. An enum
 * may gain values: take any status but SHC_OK for a failure. */
#ifndef SHARDCOLL_H
#define SHARDCOLL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHC_API __attribute__((visibility("default")))

typedef enum shc_status {
    SHC_OK = 0,
    SHC_ERR_ARGUMENT = 1,    /* a bad argument or setting */
    SHC_ERR_MISMATCH = 2,    /* ranks disagree about a call, a setting or a model */
    SHC_ERR_DEADLOCK = 3,    /* ranks wait for each other, or for one that has finished */
    SHC_ERR_TIMEOUT = 4,     /* nothing moved for SHC_TIMEOUT seconds */
    SHC_ERR_PEER = 5,        /* another rank died or failed */
    SHC_ERR_MEMORY = 6,      /* out of memory */
    SHC_ERR_SYSTEM = 7,      /* the operating system or another library refused */
    SHC_ERR_STATE = 8,       /* the call is not allowed now */
    SHC_ERR_UNSUPPORTED = 9, /* this build or this job cannot do that */
    SHC_ERR_INTERNAL = 10,   /* a bug in shardcoll */
    SHC_ERR_ABORTED = 11     /* a rank has called shc_comm_abort() */
} shc_status;

typedef enum shc_dtype {
    SHC_DTYPE_DEFAULT = 0, /* in options: the same as the input */
    SHC_F32 = 1,
    SHC_F64 = 2,
    SHC_BF16 = 3,
    SHC_F16 = 4,
    SHC_I8 = 5,
    SHC_U8 = 6,
    SHC_I32 = 7,
    SHC_I64 = 8
} shc_dtype;

/* 16-bit floats are combined in fp32, and rounded to nearest even. A NaN in any input gives NaN,
 * for SHC_MIN and SHC_MAX too. Integer sums and products wrap. An integer mean is taken of the
 * 64-bit sum, and rounds toward zero. */
typedef enum shc_op {
    SHC_SUM = 1,
    SHC_AVG = 2,
    SHC_MIN = 3,
    SHC_MAX = 4,
    SHC_PROD = 5
} shc_op;

typedef struct shc_comm shc_comm;
typedef struct shc_request shc_request;

/* The library's version, as "major.minor.patch". */
SHC_API const char *shc_version(void);

/* The text of this thread's latest failure, or "". It is valid until the thread's next call. */
SHC_API const char *shc_last_error(void);

/* The name of a status, such as "SHC_ERR_TIMEOUT". Never NULL. */
SHC_API const char *shc_status_name(shc_status status);

/* The bytes in one element, or 0 if `dtype` is not a dtype. */
SHC_API size_t shc_dtype_size(shc_dtype dtype);

/* ---- Communicators ---- */

typedef struct shc_config {
    size_t size;
    /* What errors call the communicator. NULL means "world", or for a split a name made from the
     * parent's. */
    const char *name;
    /* NULL, or a NULL-terminated list such as {"SHC_TIMEOUT=60", NULL}. These take precedence over
     * the environment. shardcoll-settings(7) lists them. */
    const char *const *settings;
} shc_config;

#define SHC_CONFIG_INIT                \
    {                                  \
        sizeof(shc_config), NULL, NULL \
    }

/* How ranks find each other without MPI. A rank is a process or a thread. */
typedef struct shc_bootstrap {
    size_t size;
    int rank;        /* in the new communicator */
    int ranks;       /* how many it has */
    uint64_t job_id; /* the same on every rank of the job */
    int job_rank;    /* the caller's rank in the whole job, the same for all its communicators */
    /* Gathers `bytes` from every rank into `recv`, in rank order. It gives up with
     * SHC_ERR_TIMEOUT after `timeout_ns` (0 is never), and leaves both buffers alone once it has
     * returned. It is called only from inside shc_comm_create(). */
    shc_status (*all_gather)(void *context, const void *send, void *recv, size_t bytes,
                             uint64_t timeout_ns);
    void *context;
    /* NULL, or the `job_rank` of each rank. With these, a report can name one that does not come.
     */
    const int *job_ranks;
} shc_bootstrap;

#define SHC_BOOTSTRAP_INIT                                  \
    {                                                       \
        sizeof(shc_bootstrap), 0, 0, 0, 0, NULL, NULL, NULL \
    }

/* Collective. `config` may be NULL. Several hosts need UCX here; see also
 * shc_comm_create_mpi(). If one rank cannot start, every rank gets an error that says why, unless
 * a bad `peers` or `comm`, or a failed malloc(), keeps it from telling them: then they time out. */
SHC_API shc_status shc_comm_create(const shc_bootstrap *peers, const shc_config *config,
                                   shc_comm **comm);

#define SHC_NO_COLOR (-1)

/* Collective. Ranks of equal `color` form a new communicator, ordered by `key` and then by their
 * rank in `comm`. A rank that passes SHC_NO_COLOR gets NULL. The new communicator starts from its
 * parent's settings, and may outlive it. */
SHC_API shc_status shc_comm_split(shc_comm *comm, int color, int key, const shc_config *config,
                                  shc_comm **child);

/* Collective. Finishes pending calls, checks that all ranks made the same ones and that every
 * message has its match, and frees the communicator with its requests and its shc_mem_alloc()
 * memory. A failed communicator waits only for the news to be passed on, and its error is returned.
 * NULL is allowed. */
SHC_API shc_status shc_comm_destroy(shc_comm *comm);

/* Not collective. Fails the communicator on all its ranks: pending and later calls return
 * SHC_ERR_ABORTED, with `reason` (which may be NULL) in their error text, and leave their buffers
 * alone. Other communicators go on, and so does a model that has been committed: see
 * shc_model_abort(). Any thread may call this while another uses `comm`, until shc_comm_destroy()
 * is called. It is not for signal handlers. A communicator that has failed keeps its first error.
 */
SHC_API shc_status shc_comm_abort(shc_comm *comm, const char *reason);

/* The caller's rank, and the number of ranks. Both are -1 for NULL. */
SHC_API int shc_comm_rank(const shc_comm *comm);
SHC_API int shc_comm_size(const shc_comm *comm);

/* ---- Memory ---- */

/* Collective. Gives zeroed, page-aligned memory that the ranks of this host read in place, which
 * saves a copy in every collective on `comm` that sends from it. Ranks may ask for different
 * sizes, and 0 gives NULL. If one rank is out of memory, all get an error and `comm` stays usable.
 * A container's memory limit is not seen in advance, and is enforced as for any other memory. A
 * forked child can read the memory but not write it. */
SHC_API shc_status shc_mem_alloc(shc_comm *comm, size_t bytes, void **memory);

/* Collective. Every rank passes what it got from the same call of shc_mem_alloc(). */
SHC_API shc_status shc_mem_free(shc_comm *comm, void *memory);

/* ---- Collectives ---- */

typedef struct shc_options {
    size_t size;
    /* Names the call in errors, and must be equal on all ranks. May be NULL. */
    const char *label;
    /* Multiplies a floating-point SHC_SUM or SHC_AVG before it is rounded. 0 means 1. */
    double scale;
    /* The dtype of `recv`. SHC_F32, SHC_BF16 and SHC_F16 convert to each other. A call that
     * converts cannot be in place. */
    shc_dtype output_dtype;
    /* The CUDA stream whose earlier work the call waits for, if a buffer is device, managed or
     * pinned memory. NULL is the default stream. See shardcoll-cuda(7). */
    void *stream;
} shc_options;

#define SHC_OPTIONS_INIT                                        \
    {                                                           \
        sizeof(shc_options), NULL, 0.0, SHC_DTYPE_DEFAULT, NULL \
    }

/* One of the buffers in a _many call, with the arguments that the plain call would take. */
typedef struct shc_buffer {
    const void *send;
    void *recv;
    size_t count; /* elements for each rank */
} shc_buffer;

/* `send` holds one block of `recv_count` elements for each rank. Rank r gets the reduction of
 * everyone's block r. In place, `recv` is the caller's own block of `send`; no other overlap is
 * allowed. `options` may be NULL, here and below. */
SHC_API shc_status shc_reduce_scatter(const void *send, void *recv, size_t recv_count,
                                      shc_dtype dtype, shc_op op, shc_comm *comm,
                                      const shc_options *options);

/* The same with uneven blocks: block r has counts[r] elements, and there are no gaps. */
SHC_API shc_status shc_reduce_scatter_v(const void *send, void *recv, const size_t *counts,
                                        shc_dtype dtype, shc_op op, shc_comm *comm,
                                        const shc_options *options);

/* One shc_reduce_scatter() for each buffer, as one operation: small ones share messages. What one
 * buffer receives into must not overlap any other buffer. */
SHC_API shc_status shc_reduce_scatter_many(const shc_buffer *buffers, size_t buffer_count,
                                           shc_dtype dtype, shc_op op, shc_comm *comm,
                                           const shc_options *options);

/* Block r of every rank's `recv` becomes rank r's `send`. In place, `send` is the caller's own
 * block of `recv`; no other overlap is allowed. */
SHC_API shc_status shc_all_gather(const void *send, void *recv, size_t send_count, shc_dtype dtype,
                                  shc_comm *comm, const shc_options *options);

SHC_API shc_status shc_all_gather_v(const void *send, void *recv, const size_t *counts,
                                    shc_dtype dtype, shc_comm *comm, const shc_options *options);

SHC_API shc_status shc_all_gather_many(const shc_buffer *buffers, size_t buffer_count,
                                       shc_dtype dtype, shc_comm *comm, const shc_options *options);

/* Every rank gets the reduction of all `send` buffers, with the same bits. In place, `send` equals
 * `recv`. */
SHC_API shc_status shc_all_reduce(const void *send, void *recv, size_t count, shc_dtype dtype,
                                  shc_op op, shc_comm *comm, const shc_options *options);

/* Copies the root's `buffer` into every other rank's. */
SHC_API shc_status shc_broadcast(void *buffer, size_t count, shc_dtype dtype, int root,
                                 shc_comm *comm, const shc_options *options);

/* The root gets the reduction of all `send` buffers. Other ranks ignore `recv`. In place, `send`
 * equals `recv`. */
SHC_API shc_status shc_reduce(const void *send, void *recv, size_t count, shc_dtype dtype,
                              shc_op op, int root, shc_comm *comm, const shc_options *options);

/* Block r of the root's `recv` becomes rank r's `send`. Other ranks ignore `recv`. In place, the
 * root's `send` is its own block of `recv`. */
SHC_API shc_status shc_gather(const void *send, void *recv, size_t send_count, shc_dtype dtype,
                              int root, shc_comm *comm, const shc_options *options);

/* Rank r gets block r of the root's `send`. Other ranks ignore `send`. In place, the root's `recv`
 * is its own block of `send`. */
SHC_API shc_status shc_scatter(const void *send, void *recv, size_t recv_count, shc_dtype dtype,
                               int root, shc_comm *comm, const shc_options *options);

/* Both buffers hold a block of `count` elements for each rank, and may not overlap. Block b of rank
 * a's `send` becomes block a of rank b's `recv`. */
SHC_API shc_status shc_all_to_all(const void *send, void *recv, size_t count, shc_dtype dtype,
                                  shc_comm *comm, const shc_options *options);

/* The same with uneven blocks and no gaps. Each rank has counts of its own: rank a's send_counts[b]
 * must be rank b's recv_counts[a]. */
SHC_API shc_status shc_all_to_all_v(const void *send, const size_t *send_counts, void *recv,
                                    const size_t *recv_counts, shc_dtype dtype, shc_comm *comm,
                                    const shc_options *options);

/* Returns once every rank has called it. */
SHC_API shc_status shc_barrier(shc_comm *comm, const shc_options *options);

/* ---- Messages ----
 *
 * These involve only the two ranks, and have no place in the order of collectives. A receive takes
 * the oldest message from `peer` with its `tag`, which is not negative. The two must have the same
 * count and dtype, or both get SHC_ERR_MISMATCH; their labels may differ. `peer` is not the caller.
 *
 * Nothing is buffered: a send of any size ends only once its receive has been started. */

SHC_API shc_status shc_send(const void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                            shc_comm *comm, const shc_options *options);
SHC_API shc_status shc_receive(void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                               shc_comm *comm, const shc_options *options);

/* ---- Non-blocking calls ----
 *
 * Each starts the call of the same name without the i, and matches it on other ranks. The data
 * buffers belong to the library until shc_wait() or shc_test() ends the request; `counts`,
 * `buffers` and `options` are copied. A background thread advances the call. Over the MPI transport
 * that needs MPI_THREAD_MULTIPLE; without it, the call advances only inside library calls. */

SHC_API shc_status shc_ireduce_scatter(const void *send, void *recv, size_t recv_count,
                                       shc_dtype dtype, shc_op op, shc_comm *comm,
                                       const shc_options *options, shc_request **request);
SHC_API shc_status shc_ireduce_scatter_v(const void *send, void *recv, const size_t *counts,
                                         shc_dtype dtype, shc_op op, shc_comm *comm,
                                         const shc_options *options, shc_request **request);
SHC_API shc_status shc_ireduce_scatter_many(const shc_buffer *buffers, size_t buffer_count,
                                            shc_dtype dtype, shc_op op, shc_comm *comm,
                                            const shc_options *options, shc_request **request);
SHC_API shc_status shc_iall_gather(const void *send, void *recv, size_t send_count, shc_dtype dtype,
                                   shc_comm *comm, const shc_options *options,
                                   shc_request **request);
SHC_API shc_status shc_iall_gather_v(const void *send, void *recv, const size_t *counts,
                                     shc_dtype dtype, shc_comm *comm, const shc_options *options,
                                     shc_request **request);
SHC_API shc_status shc_iall_gather_many(const shc_buffer *buffers, size_t buffer_count,
                                        shc_dtype dtype, shc_comm *comm, const shc_options *options,
                                        shc_request **request);
SHC_API shc_status shc_iall_reduce(const void *send, void *recv, size_t count, shc_dtype dtype,
                                   shc_op op, shc_comm *comm, const shc_options *options,
                                   shc_request **request);
SHC_API shc_status shc_ibroadcast(void *buffer, size_t count, shc_dtype dtype, int root,
                                  shc_comm *comm, const shc_options *options,
                                  shc_request **request);
SHC_API shc_status shc_ireduce(const void *send, void *recv, size_t count, shc_dtype dtype,
                               shc_op op, int root, shc_comm *comm, const shc_options *options,
                               shc_request **request);
SHC_API shc_status shc_igather(const void *send, void *recv, size_t send_count, shc_dtype dtype,
                               int root, shc_comm *comm, const shc_options *options,
                               shc_request **request);
SHC_API shc_status shc_iscatter(const void *send, void *recv, size_t recv_count, shc_dtype dtype,
                                int root, shc_comm *comm, const shc_options *options,
                                shc_request **request);
SHC_API shc_status shc_iall_to_all(const void *send, void *recv, size_t count, shc_dtype dtype,
                                   shc_comm *comm, const shc_options *options,
                                   shc_request **request);
SHC_API shc_status shc_iall_to_all_v(const void *send, const size_t *send_counts, void *recv,
                                     const size_t *recv_counts, shc_dtype dtype, shc_comm *comm,
                                     const shc_options *options, shc_request **request);
SHC_API shc_status shc_ibarrier(shc_comm *comm, const shc_options *options, shc_request **request);
SHC_API shc_status shc_isend(const void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                             shc_comm *comm, const shc_options *options, shc_request **request);
SHC_API shc_status shc_ireceive(void *buffer, size_t count, shc_dtype dtype, int peer, int tag,
                                shc_comm *comm, const shc_options *options, shc_request **request);

/* Waits for the call to end, returns its status, and sets *request to NULL. If that is NULL
 * already, it returns SHC_OK. Requests may be waited for in any order. */
SHC_API shc_status shc_wait(shc_request **request);

/* If the call has ended, sets *done to 1 and acts as shc_wait(). Otherwise sets *done to 0. */
SHC_API shc_status shc_test(shc_request **request, int *done);

/* As shc_test(), but it waits up to `timeout_ns` for the call to end. It is for a wait that must
 * look up now and then, as for a signal: the diagnostics take repeated calls for one shc_wait(). */
SHC_API shc_status shc_wait_for(shc_request **request, uint64_t timeout_ns, int *done);

/* ---- What reports say of this process ----
 *
 * Neither is collective, and any thread may call them at any time. Texts are copied, and cut short
 * if they are long. */

/* Names what the process is doing, such as "compile" or "checkpoint". NULL ends the phase. */
SHC_API void shc_set_phase(const char *name);

typedef struct shc_frame {
    const char *function; /* either may be NULL */
    const char *file;
    int line;
} shc_frame;

/* Says where the calling thread is in code that has no machine frames, such as Python's, innermost
 * first. Until they are set again, the first is the site of the thread's calls, and the first eight
 * head its stack. A `count` of 0 clears them. */
SHC_API shc_status shc_set_frames(const shc_frame *frames, size_t count);

/* The same for the stack of any thread of this process, which `thread` names as gettid() does. The
 * site of that thread's calls stays as it is. */
SHC_API shc_status shc_set_thread_frames(int thread, const shc_frame *frames, size_t count);

#ifdef __cplusplus
}
#endif

#endif
