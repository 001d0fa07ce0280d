/* Makes passes, and decides how to rest between them: spinning or yielding, and then asleep. */
#include "engine/progress.h"

#include <sched.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "engine/comm.h"
#include "engine/lobby.h"

/* A rank that has a CPU to itself spins for longer than a mate takes to wake, or each would fall
 * asleep while it waits for the other to. In a virtual machine that is hundreds of microseconds. */
#define SPIN_NS SHC_MILLISECOND
/* A network that rings no bell is polled, less and less often as it stays quiet. */
#define SHORTEST_NAP_NS (50 * SHC_MICROSECOND)
#define LONGEST_NAP_NS SHC_MILLISECOND
/* Polling for the program's own messages can cost more than a short wait does. */
#define NEGLECT_NS SHC_MILLISECOND
#define CROWDED_NEGLECT_NS (10 * SHC_MILLISECOND)
/* Deadlines are looked at this often. */
#define LOOK_NS (20 * SHC_MILLISECOND)
#define FLUSH_NS (500 * SHC_MILLISECOND)

enum {
    PASSES_PER_CLOCK = 32,
    MOST_YIELDS = 8, /* in a row */
    MOST_TURNS = 256 /* that are left to a thread which has yet to get the lock */
};

/* One thread's run of passes. */
typedef struct driver {
    shc_engine *engine;
    const shc_comm *comm; /* what it waits on; NULL for the background thread */
    unsigned passes;
    uint64_t now_ns;
    uint64_t quiet_since_ns; /* 0 if something moved since the clock was read */
    uint64_t next_look_ns;
    uint64_t deadline_ns; /* of its wait, or 0 */
    bool may_sleep;
    int yields;    /* since something moved */
    bool is_brief; /* it makes one pass */

    /* What the last pass had to do with networks and GPUs. */
    bool awaits_messages;
    bool must_poll;       /* for some of them, or for a GPU */
    shc_network *ringing; /* the list of those that can ring for the others */
    bool serves_program;  /* it has the program's own messages to keep moving */
    bool awaits_own_stream;
} driver;

static bool may_use(const driver *d, const shc_network *network)
{
    return network != NULL &&
           (network->any_thread || (d->comm != NULL && shc_network_admits_caller(network)));
}

static bool may_drive(const driver *d, const shc_comm *comm)
{
    return !comm->spans_hosts || may_use(d, comm->network);
}

static bool has_work(const shc_comm *comm)
{
    if (comm->fault.status != SHC_OK) {
        return shc_fault_is_sending(comm);
    }
    for (const shc_service *service = comm->services; service != NULL; service = service->next) {
        if (service->listens) {
            return true;
        }
    }
    return shc_comm_is_busy(comm);
}

static bool poll_once(const driver *d, shc_network *network)
{
    if (network->polled_in_pass == d->engine->passes) {
        return false;
    }
    network->polled_in_pass = d->engine->passes;
    return network->ops->progress(network);
}

static bool poll_for_messages(driver *d, shc_comm *comm)
{
    shc_network *network = comm->network;
    if (!comm->spans_hosts || !may_use(d, network) || (comm != d->comm && !has_work(comm))) {
        return false;
    }
    d->awaits_messages = true;
    d->must_poll |= network->ops->rest == NULL;
    if (network->ops->rest != NULL && network->polled_in_pass != d->engine->passes) {
        network->next_ringing = d->ringing;
        d->ringing = network;
    }
    return poll_once(d, network);
}

/* Each poll of MPI asks the kernel about every socket, which crowded ranks cannot afford. */
static uint64_t neglect_ns(const driver *d)
{
    return d->engine->crowded ? CROWDED_NEGLECT_NS : NEGLECT_NS;
}

static bool poll_for_program(driver *d, shc_comm *comm)
{
    if (d->comm == NULL || !may_use(d, comm->brought)) {
        return false;
    }
    d->serves_program = true;
    bool is_due = d->is_brief || (d->may_sleep && d->now_ns - d->quiet_since_ns >= neglect_ns(d));
    return is_due && poll_once(d, comm->brought);
}

static shc_status poll_awaited_mark(shc_comm *comm, bool *moved)
{
    bool has_passed;
    SHC_TRY(shc_comm_poll_mark(comm, comm->gpu.awaited, &has_passed));
    if (has_passed) {
        comm->gpu.awaited = NULL;
        *moved = true;
    }
    return SHC_OK;
}

static bool advance(shc_comm *comm)
{
    comm->gpu.polls_own = comm->gpu.polls_program = false;
    if (comm->gpu.gpu != NULL && comm->fault.status == SHC_OK) {
        shc_comm_show_gpu_work(comm);
    }
    shc_fault_listen(comm);
    if (comm->fault.status != SHC_OK) {
        return false;
    }
    bool moved = false;
    shc_status status = comm->queue.oldest != NULL ? shc_queue_advance(comm, &moved) : SHC_OK;
    if (status == SHC_OK && comm->gpu.awaited != NULL) {
        status = poll_awaited_mark(comm, &moved);
    }
    for (shc_service *service = comm->services; service != NULL && status == SHC_OK;
         service = service->next) {
        status = service->ops->advance(service, &moved);
    }
    if (status != SHC_OK) {
        shc_fault_raise(comm, status);
    } else if (moved && comm->gpu.gpu != NULL) {
        shc_comm_show_gpu_work(comm);
    }
    if (moved) {
        shc_watch_moved(comm);
        comm->watch.tested_ns = 0;
    }
    return moved;
}

/* Returns whether anything moved. */
static bool pass(driver *d)
{
    bool moved = false;
    d->engine->passes++;
    d->awaits_messages = d->must_poll = d->serves_program = d->awaits_own_stream = false;
    d->ringing = NULL;
    for (shc_comm *comm = d->engine->comms; comm != NULL; comm = comm->next) {
        moved |= poll_for_messages(d, comm);
        moved |= poll_for_program(d, comm);
    }
    for (shc_comm *comm = d->engine->comms; comm != NULL; comm = comm->next) {
        if (may_drive(d, comm)) {
            moved |= advance(comm);
            d->must_poll |= shc_comm_polls_gpu(comm);
            d->awaits_own_stream |= comm->gpu.polls_own;
        }
    }
    return moved;
}

static void look_at_deadlines(driver *d)
{
    for (shc_comm *comm = d->engine->comms; comm != NULL; comm = comm->next) {
        if (may_drive(d, comm) && comm->fault.status == SHC_OK) {
            shc_status status = shc_watch_look(comm, d->now_ns, comm == d->comm);
            if (status != SHC_OK) {
                shc_fault_raise(comm, status);
            }
        }
    }
    shc_lobbies_look(d->engine, d->now_ns);
}

static void read_clock(driver *d)
{
    d->now_ns = shc_now_ns();
    if (d->now_ns >= d->next_look_ns) {
        d->next_look_ns = d->now_ns + LOOK_NS;
        look_at_deadlines(d);
    }
    if (d->quiet_since_ns == 0) {
        d->quiet_since_ns = d->now_ns;
    }
}

/* The background thread may share its CPU with the program, and a crowded rank with its peers. But
 * the work of a GPU's step is shorter than any nap. */
static uint64_t spin_ns(const driver *d)
{
    return (d->comm == NULL && !d->awaits_own_stream) || d->engine->crowded ? 0 : SPIN_NS;
}

/* A message for a sleeper wakes the network's thread, which wakes the sleeper. Where ranks share
 * CPUs, that costs more than letting the others have a turn and then looking again. */
static bool should_yield(const driver *d)
{
    return d->engine->crowded && d->comm != NULL && d->ringing != NULL && !d->must_poll &&
           d->yields < MOST_YIELDS;
}

/* Ranks that no launcher has bound, such as torchrun's, may be woken on one CPU. If each spun there
 * and then slept, they would take turns for seconds. Two that stay runnable are soon moved apart.
 */
static bool is_in_mates_way(const driver *d)
{
    return d->comm != NULL && !d->engine->crowded && shc_shm_shares_cpu(&d->comm->shm);
}

static uint64_t nap_ns(const driver *d)
{
    if (!d->must_poll) {
        bool is_patient = d->engine->crowded && d->now_ns - d->quiet_since_ns < neglect_ns(d);
        return !d->serves_program ? LOOK_NS : is_patient ? neglect_ns(d) : LONGEST_NAP_NS;
    }
    uint64_t ns = SHORTEST_NAP_NS + (d->now_ns - d->quiet_since_ns) / 4;
    return ns < LONGEST_NAP_NS ? ns : LONGEST_NAP_NS;
}

static bool has_company(const driver *d)
{
    return shc_engine_callers(d->engine) > (d->comm != NULL);
}

static bool let_networks_rest(const driver *d)
{
    bool all_rest = true;
    for (shc_network *network = d->ringing; network != NULL; network = network->next_ringing) {
        all_rest &= network->ops->rest(network);
    }
    return all_rest;
}

static uint64_t time_left_ns(const driver *d)
{
    return d->deadline_ns == 0 ? UINT64_MAX : d->deadline_ns - shc_min(d->now_ns, d->deadline_ns);
}

/* A mutex is not fair: a thread that spins would have it back before one that slept on it woke. */
static void lock_after_newcomers(shc_engine *engine)
{
    for (int turns = 0;
         turns < MOST_TURNS && atomic_load_explicit(&engine->newcomers, memory_order_relaxed) > 0;
         turns++) {
        sched_yield();
    }
    pthread_mutex_lock(&engine->lock);
}

/* Makes one pass, and then rests if nothing moved. */
static void drive(driver *d)
{
    shc_engine *engine = d->engine;
    uint32_t token = d->may_sleep ? shc_bell_arm(engine->bell) : 0;
    bool moved = pass(d);
    if (moved) {
        d->quiet_since_ns = 0;
        d->yields = 0;
        d->may_sleep = false;
    }
    bool sleeps = d->may_sleep && let_networks_rest(d);
    bool makes_way = false;
    if (sleeps || d->awaits_messages || d->must_poll || ++d->passes % PASSES_PER_CLOCK == 0) {
        read_clock(d); /* a failure that this raises rings the bell */
        d->may_sleep = !moved && d->now_ns - d->quiet_since_ns >= spin_ns(d) && !should_yield(d);
        makes_way = !moved && is_in_mates_way(d);
    }

    bool yields = !moved && !sleeps && (makes_way || should_yield(d));
    bool shares = has_company(d);
    uint64_t sleep_ns = sleeps ? shc_min(nap_ns(d), time_left_ns(d)) : 0; /* it needs the lock */
    if (moved && shares) {
        shc_bell_ring(engine->bell); /* what moved may be what another thread waits for */
    }
    if (sleeps || shares) {
        pthread_mutex_unlock(&engine->lock);
    }
    if (sleeps) {
        shc_bell_sleep(engine->bell, token, sleep_ns);
    } else if (yields) {
        d->yields++;
        sched_yield();
    } else if (!moved) {
        shc_cpu_relax();
    }
    if (sleeps || shares) {
        lock_after_newcomers(engine);
    }
}

shc_status shc_progress_until(shc_comm *comm, shc_condition condition, const void *argument)
{
    driver d = {.engine = comm->engine, .comm = comm};
    if (!condition(comm, argument)) {
        comm->watch.waiters++;
        while (comm->fault.status == SHC_OK && !condition(comm, argument)) {
            drive(&d);
        }
        comm->watch.waiters--;
        shc_watch_moved(comm); /* the record must not show a wait that is over */
    }
    return shc_fault_status(comm);
}

void shc_progress_for(shc_comm *comm, shc_condition condition, const void *argument,
                      uint64_t timeout_ns)
{
    driver d = {.engine = comm->engine, .comm = comm, .now_ns = shc_now_ns()};
    d.deadline_ns = d.now_ns + shc_min(timeout_ns, UINT64_MAX - d.now_ns);
    bool is_over = condition(comm, argument);
    comm->watch.waiters++;
    while (!is_over && time_left_ns(&d) > 0) {
        drive(&d);
        read_clock(&d);
        is_over = comm->fault.status != SHC_OK || condition(comm, argument);
    }
    comm->watch.waiters--;
    if (is_over) {
        shc_watch_moved(comm);
    } else {
        shc_watch_pause(comm, d.now_ns);
    }
}

void shc_progress_once(shc_comm *comm)
{
    driver d = {.engine = comm->engine, .comm = comm, .is_brief = true};
    pass(&d);
    read_clock(&d);
}

void shc_progress_flush_failure(shc_comm *comm)
{
    driver d = {.engine = comm->engine, .comm = comm};
    uint64_t deadline_ns = shc_now_ns() + FLUSH_NS;
    while (shc_fault_is_sending(comm) && shc_now_ns() < deadline_ns) {
        drive(&d);
    }
}

bool shc_progress_has_other_work(const shc_comm *comm)
{
    for (const shc_comm *other = comm->engine->comms; other != NULL; other = other->next) {
        if (other != comm && has_work(other)) {
            return true;
        }
    }
    for (const shc_service *service = comm->services; service != NULL; service = service->next) {
        if (service->listens || service->ops->is_busy(service)) {
            return true;
        }
    }
    return comm->engine->lobbies != NULL;
}

bool shc_progress_has_background_work(const shc_engine *engine)
{
    const driver background = {.comm = NULL};
    for (const shc_comm *comm = engine->comms; comm != NULL; comm = comm->next) {
        if (may_drive(&background, comm) && has_work(comm)) {
            return true;
        }
    }
    return engine->lobbies != NULL;
}

void *shc_progress_thread(void *argument)
{
    shc_engine *engine = argument;
    driver d = {.engine = engine};
    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        if (has_company(&d) || !shc_progress_has_background_work(engine)) {
            pthread_cond_wait(&engine->work, &engine->lock);
            d = (driver){.engine = engine};
        } else {
            drive(&d);
        }
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
