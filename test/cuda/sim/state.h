/* What the simulator's files share. One lock guards all of it, and every function here needs that
 * lock unless it says otherwise. */
#ifndef SHC_TEST_SIM_STATE_H
#define SHC_TEST_SIM_STATE_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <pthread.h>

#include "cuda/sim/sim.h"

#define SIM_MOST_GPUS 64
#define SIM_PCI_BYTES 16
#define SIM_MOST_NESTED_CONTEXTS 32
#define SIM_NEVER INT64_MAX

static inline char *sim_pointer(CUdeviceptr address)
{
    return (char *)(uintptr_t)address;
}

/* ---- lock.c. ThreadSanitizer sees neither the lock nor what is done under it. ---- */

void sim_lock(void);
void sim_unlock(void);

/* Go round other code that it must not see, and need no lock. */
void sim_hide(void);
void sim_show(void);

/* The orderings that a real GPU gives too. */
bool sim_is_sanitized(void);
void sim_publish(void *key);
void sim_observe(void *key);

void sim_init_condition(pthread_cond_t *condition);
void sim_sleep(pthread_cond_t *condition, int64_t deadline_ns); /* lets go of the lock meanwhile */
void sim_start_thread(void *(*run)(void *), void *argument, const char *name);

/* These need no lock. Memory is zeroed, and the process ends if there is none. */
int64_t sim_now_ns(void);
void *sim_allocate(size_t bytes);
void *sim_grow(void *array, size_t count, size_t item_bytes); /* makes room for one more */
__attribute__((noreturn, format(printf, 1, 2))) void sim_die(const char *format, ...);

/* ---- calls.c ---- */

typedef struct sim_plan {
    sim_failure failure;
    uint64_t seen;
    uint64_t failed;
} sim_plan;

/* It outlives its thread, as that thread's work may. */
typedef struct sim_thread {
    struct sim_thread *next;
    CUcontext contexts[SIM_MOST_NESTED_CONTEXTS];
    int depth;
    CUstreamCaptureMode capture_mode;
    bool is_in_callback;
    const char *function; /* the call that it is in */
    sim_plan plan;
    int64_t counts[SIM_COUNTERS];
} sim_thread;

sim_thread *sim_self(void);
void sim_add(sim_thread *thread, sim_counter counter, int64_t amount);

enum {
    SIM_BEFORE_INIT = 1,
    SIM_IN_CONTEXT = 2, /* a live and healthy one must be current */
    SIM_UNSAFE = 4      /* in the sense of cuThreadExchangeStreamCaptureMode() */
};

/* Begins every function of the driver, and holds the lock until that returns. */
#define SIM_ENTER(rules)                                                               \
    __attribute__((cleanup(sim_leave))) CUresult entry = sim_enter(__func__, (rules)); \
    SIM_TRY(entry)
CUresult sim_enter(const char *function, unsigned rules);
void sim_leave(const CUresult *entry);

#define SIM_TRY(call)                  \
    do {                               \
        CUresult result_ = (call);     \
        if (result_ != CUDA_SUCCESS) { \
            return result_;            \
        }                              \
    } while (0)

/* Returns CUDA_ERROR_`error` unless `condition` holds. */
#define SIM_REQUIRE(condition, error, reason)          \
    do {                                               \
        if (!(condition)) {                            \
            sim_explain(CUDA_ERROR_##error, (reason)); \
            return CUDA_ERROR_##error;                 \
        }                                              \
    } while (0)
#define SIM_REQUIRE_POINTER(pointer) \
    SIM_REQUIRE((pointer) != NULL, INVALID_VALUE, #pointer " is NULL")
void sim_explain(CUresult result, const char *reason);

/* ---- names.c ---- */

const char *sim_result_name(CUresult result); /* or NULL */

/* ---- devices.c ---- */

typedef struct sim_machine {
    bool is_initialised;
    bool is_forked;
    bool fails_ipc;
    bool explains;
    uint64_t seed;
    int64_t delay_ns;
    int gpus;
    int peer_group; /* this many neighbours have peer access to each other */
    char pci[SIM_MOST_GPUS][SIM_PCI_BYTES];
} sim_machine;

extern sim_machine sim;

CUresult sim_check_device(CUdevice device);

/* ---- objects.c: handles, which can be checked without being followed ---- */

/* The first member of a stream, an event or a module. Its kind is the counter that counts it. */
typedef struct sim_object {
    struct sim_object *next;
    sim_counter kind;
    CUcontext context;
    void (*destroy)(struct sim_object *object);
} sim_object;

void sim_add_object(sim_object *object, sim_counter kind, void (*destroy)(sim_object *));
void sim_destroy_object(sim_object *object);
void sim_destroy_objects(CUcontext context);
CUresult sim_check_object(const void *handle, sim_counter kind);
CUresult sim_check_own_object(const void *handle, sim_counter kind); /* of the current context */

/* ---- contexts.c ---- */

/* Never freed, so that a stale handle is recognised. */
struct CUctx_st {
    CUcontext next;
    CUdevice device;
    bool is_live;
    int retains; /* of a primary one */
    CUresult fault;
};

CUcontext sim_current(void); /* or NULL */
CUresult sim_check_current(void);

/* ---- queue.c ---- */

typedef struct sim_work sim_work;
typedef struct sim_access sim_access;

typedef struct sim_job {
    const char *name;
    /* Without the lock, on the stream's thread. NULL for a mere place in the stream. */
    void (*run)(sim_access *access, const void *argument);
    /* With the lock. NULL for a job that waits for nothing but other work. */
    bool (*is_ready)(const void *argument);
    bool is_on_host; /* so it may block, and other streams go on */
} sim_job;

struct sim_work {
    sim_work *next;
    CUstream stream; /* until it is done */
    sim_thread *author;
    sim_job job;
    void *argument;
    sim_work **needs; /* of other streams */
    size_t need_count;
    uint64_t serial;
    uint64_t newest_id; /* memory that is newer was not meant */
    int64_t due_ns;
    int64_t done_ns;
    bool overtakes;
    bool is_done;
    int references;
    pthread_cond_t done;
};

typedef enum sim_stream_kind {
    SIM_LEGACY,
    SIM_BLOCKING,
    SIM_NON_BLOCKING
} sim_stream_kind;

typedef struct sim_capture {
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode;
    sim_thread *thread;
} sim_capture;

struct CUstream_st {
    sim_object object;
    CUstream next;
    sim_stream_kind kind;
    bool is_default;
    sim_thread *owner; /* of a per-thread default stream */
    sim_capture capture;
    sim_work *first;
    sim_work *last; /* held, and kept when it is done */
    uint64_t wanted_serial;
    bool has_thread;
    bool has_turn;
    bool is_closed;
    pthread_cond_t turn;
};

/* All of them, with those that are closed and still have work. */
extern CUstream sim_streams;

void sim_start_clock(void);
CUstream sim_open_stream(sim_stream_kind kind); /* in the current context */
void sim_close_stream(CUstream stream);

/* The work becomes stream->last, unless the stream is being captured. It frees `argument`, and
 * runs after `need`. Both may be NULL. */
void sim_enqueue(CUstream stream, sim_job job, void *argument, sim_work *need);

/* NULL is work that is done. Waiting lets go of the lock meanwhile. */
sim_work *sim_hold_work(sim_work *work);
void sim_drop_work(sim_work *work);
bool sim_poll_work(sim_work *work);
void sim_await_work(sim_work *work);
bool sim_poll_stream(CUstream stream);
void sim_await_stream(CUstream stream);
void sim_await_context(CUcontext context);

/* ---- streams.c ---- */

/* Resolves a handle, which may be that of a default stream. */
CUresult sim_find_stream(CUstream handle, CUstream *stream);

/* Also checks that it may be given work. */
CUresult sim_use_stream(CUstream handle, CUstream *stream);

/* ---- capture.c. A refusal spoils the captures that caused it, as it does on a real GPU. ---- */

CUresult sim_check_unsafe_call(void);
CUresult sim_check_implicit_use(CUstream stream);
CUresult sim_check_stream_is_not_captured(CUstream stream);
CUresult sim_check_context_is_not_captured(CUcontext context);

/* ---- regions.c: all memory that the driver knows ---- */

typedef enum sim_memory {
    SIM_DEVICE,
    SIM_POOL,
    SIM_IMPORTED,
    SIM_MANAGED,
    SIM_PINNED,
    SIM_REGISTERED
} sim_memory;

/* Where an allocation of device memory is, in its owner's process. */
typedef struct sim_origin {
    uint64_t process; /* random, as pids repeat between hosts */
    uint64_t id;
    uint64_t offset; /* of its extent, in the owner's file */
    uint64_t bytes;
} sim_origin;

typedef struct sim_region {
    char *base;
    size_t bytes;
    sim_memory memory;
    CUcontext context; /* NULL for a pool's */
    CUdevice device;
    uint64_t id;
    unsigned flags; /* of a registration */
    int opens;      /* of an import */
    int users;      /* pieces of work that are running in it */
    bool is_ending;
    /* Only device memory has these. */
    sim_origin origin;
    struct sim_extent *extent;
} sim_region;

static inline bool sim_is_on_device(const sim_region *region)
{
    return region->memory <= SIM_IMPORTED;
}

static inline bool sim_is_on_host(const sim_region *region)
{
    return region->memory >= SIM_PINNED;
}

static inline bool sim_holds(const sim_region *region, const void *address, size_t bytes)
{
    uintptr_t offset = (uintptr_t)address - (uintptr_t)region->base;
    return offset < region->bytes && bytes <= region->bytes - offset;
}

/* By address, with those that are ending. */
extern sim_region **sim_regions;
extern size_t sim_region_count;
extern uint64_t sim_newest_id;

sim_region *sim_add_region(sim_region region); /* in the current context; it gets the next id */
sim_region *sim_find_region(const void *address);
sim_region *sim_find_overlap(const void *address, size_t bytes);
void sim_leave_region(sim_region *region);

/* These let go of the lock while running work has the memory. That work faults. */
void sim_end_region(sim_region *region);
void sim_end_regions(CUcontext context);

/* ---- arena.c: the memory behind device addresses ---- */

extern uint64_t sim_process;
extern int sim_arena_file;

CUresult sim_open_arena(void);
void sim_name_arena(char *name, size_t capacity, uint64_t process);

/* Each sets the base and the extent. */
CUresult sim_back_allocation(sim_region *region);
CUresult sim_back_import(sim_region *region, int file);
void sim_unback(sim_region *region);

/* These need no lock. */
bool sim_is_in_arena(const void *address);
bool sim_owner_has_freed(const sim_region *region);

/* Bytes of a region, and where the CPU reaches them. */
typedef struct sim_window {
    const char *address;
    size_t bytes;
    char *host;
} sim_window;

/* It has at least those bytes of device memory, which are poisoned if this is their first use. */
sim_window sim_open_window(const sim_region *region, const char *address, size_t bytes);

/* ---- access.c: how running work reaches memory. Only the first two need the lock. ---- */

struct sim_access {
    const sim_work *work;
    CUcontext context;
    sim_region **regions;
    size_t region_count;
    int64_t bytes_from_host;
    int64_t bytes_to_host;
    CUresult fault;
    const char *reason;
    const void *address;
};

sim_access sim_begin_access(const sim_work *work);
void sim_end_access(sim_access *access); /* puts a fault into the context */

/* NULL after a fault. A copy reaches the memory of every context, and a kernel does not. */
const sim_region *sim_reach(sim_access *access, const void *address, size_t bytes, bool writes,
                            bool is_kernel);
char *sim_host_address(const sim_region *region, const void *address, size_t bytes);

#endif
