/* Opens and closes UCX's context and worker. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/headroom.h"
#include "transport/ucx/environment.h"
#include "transport/ucx/parts.h"

/* How long the peers have to confirm what was sent last, and the same after a failure. */
#define FLUSH_NS (10 * SHC_SECOND)
#define HASTY_FLUSH_NS (500 * SHC_MILLISECOND)

static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER; /* guards these, and loading */
static LIST_HEAD(, shc_ucx_network) networks;
/* Peers may still hold the tags of a network that has closed, so a later one has others. */
static int first_unused_tag;

static void forget_in_child(void)
{
    process_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&networks);
}

/* UCX's destructors run after this, and no porter may be inside it then. */
static void stop_porters(void)
{
    pthread_mutex_lock(&process_lock);
    for (shc_ucx_network *ucx = LIST_FIRST(&networks); ucx != NULL; ucx = LIST_NEXT(ucx, link)) {
        pthread_mutex_lock(&ucx->lock);
        ucx->porter.must_stop = true;
        pthread_mutex_unlock(&ucx->lock);
    }
    pthread_mutex_unlock(&process_lock);
}

static void watch_process(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
    (void)atexit(stop_porters);
}

static shc_status create_worker(shc_ucx_network *ucx)
{
    ucp_config_t *config;
    SHC_TRY(shc_ucx_check(shc_ucx.ucp_config_read(NULL, NULL, &config), "read its settings"));
    ucp_params_t context = {.field_mask =
                                UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_TAG_SENDER_MASK,
                            .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP,
                            .tag_sender_mask = SHC_UCX_SENDER_BITS};
    ucs_status_t status =
        shc_ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &context, config, &ucx->context);
    shc_ucx.ucp_config_release(config);
    SHC_TRY(shc_ucx_check(status, "start"));
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE |
                                                UCP_WORKER_PARAM_FIELD_FLAGS,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED,
                                  .flags = UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK};
    return shc_ucx_check(shc_ucx.ucp_worker_create(ucx->context, &worker, &ucx->worker),
                         "open its devices");
}

static shc_status find_address(shc_ucx_network *ucx)
{
    ucp_worker_attr_t facts = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS |
                                             UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
                               .address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY};
    SHC_TRY(shc_ucx_check(shc_ucx.ucp_worker_query(ucx->worker, &facts), "tell its address"));
    ucx->base.address = facts.address;
    ucx->base.address_bytes = facts.address_length;
    return SHC_OK;
}

/* It lists CUDA if it has a transport that can copy such memory, and so a driver and a GPU. */
static bool takes_gpu_memory(const shc_ucx_network *ucx)
{
    ucp_context_attr_t facts = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    return shc_ucx.ucp_context_query(ucx->context, &facts) == UCS_OK &&
           (facts.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
}

/* UCX ends the process if it cannot have its thread, or that thread's pipe. */
static shc_status check_headroom(void)
{
    enum {
        DESCRIPTORS = 32,
        MEBIBYTES = 64
    };
    if (!shc_has_spare_descriptors(DESCRIPTORS)) {
        return shc_fail(SHC_ERR_SYSTEM, "it needs %d free file descriptors: raise `ulimit -n`",
                        DESCRIPTORS);
    }
    return shc_has_spare_address_space((size_t)MEBIBYTES << 20)
               ? SHC_OK
               : shc_fail(SHC_ERR_MEMORY, "it needs %d MiB of address space: raise `ulimit -v`",
                          MEBIBYTES);
}

static shc_status start(shc_ucx_network *ucx, const shc_ucx_config *config)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    SHC_TRY(check_headroom());
    SHC_TRY(shc_ucx_stock_parcels(ucx));
    SHC_TRY(shc_ucx_load(config->library));
    pthread_once(&once, watch_process);
    SHC_TRY(shc_ucx_overlay_defaults(ucx, config->nic_name));
    shc_status status = create_worker(ucx);
    shc_environment_restore();
    SHC_TRY(status);
    SHC_TRY(find_address(ucx));
    ucx->base.takes_gpu_memory = takes_gpu_memory(ucx);
    return shc_ucx_start_porter(ucx);
}

/* A send ends when its buffer is free, and closing a socket may lose what is still on its way. */
static void flush(shc_ucx_network *ucx)
{
    uint64_t deadline_ns = shc_now_ns() + (ucx->base.has_strays ? HASTY_FLUSH_NS : FLUSH_NS);
    void *request = shc_ucx.ucp_worker_flush_nbx(ucx->worker, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(request)) {
        return;
    }
    while (shc_ucx.ucp_request_check_status(request) == UCS_INPROGRESS &&
           shc_now_ns() < deadline_ns) {
        if (shc_ucx.ucp_worker_progress(ucx->worker) == 0 &&
            shc_ucx.ucp_worker_arm(ucx->worker) != UCS_ERR_BUSY) {
            poll(&(struct pollfd){.fd = ucx->porter.worker_fd, .events = POLLIN}, 1, 1);
        }
    }
    shc_ucx.ucp_request_free(request);
}

static void close_worker(shc_ucx_network *ucx)
{
    shc_ucx_drop_all(ucx);
    flush(ucx);
    shc_ucx_forget_peers(ucx);
    shc_ucx_drop_all(ucx);
    shc_ucx_release_requests(ucx);
    if (ucx->base.address != NULL) {
        shc_ucx.ucp_worker_release_address(ucx->worker, ucx->base.address);
    }
    shc_ucx.ucp_worker_destroy(ucx->worker);
}

static void close_network(shc_network *network)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    pthread_mutex_lock(&process_lock);
    LIST_REMOVE(ucx, link);
    first_unused_tag = network->next_tag > first_unused_tag ? network->next_tag : first_unused_tag;
    pthread_mutex_unlock(&process_lock);

    shc_ucx_stop_porter(ucx);
    if (ucx->worker != NULL) {
        shc_ucx_lock(ucx);
        close_worker(ucx);
        shc_ucx_unlock(ucx);
    }
    shc_ucx_free_parcels(ucx);
    shc_ucx_forget_regions(ucx);
    if (ucx->context != NULL) {
        shc_ucx.ucp_cleanup(ucx->context);
    }
    pthread_mutex_destroy(&ucx->lock);
    free(ucx);
}

shc_status shc_ucx_open(const shc_ucx_config *config, shc_network **network)
{
    static const shc_network_ops ops = {.send = shc_ucx_send,
                                        .receive = shc_ucx_receive,
                                        .progress = shc_ucx_progress,
                                        .abandon = shc_ucx_abandon,
                                        .close = close_network,
                                        .rest = shc_ucx_rest,
                                        .register_segment = shc_ucx_register,
                                        .unregister_segment = shc_ucx_unregister,
                                        .retire = shc_ucx_retire,
                                        .learn = shc_ucx_learn,
                                        .bytes_per_s = shc_ucx_bytes_per_s};
    shc_ucx_network *ucx = malloc(sizeof *ucx);
    if (ucx == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the UCX transport");
    }
    *ucx = (shc_ucx_network){.base = {.ops = &ops,
                                      .transport = SHC_TRANSPORT_UCX,
                                      .most_tag = INT_MAX,
                                      .any_thread = true},
                             .job_rank = config->job_rank,
                             .bell = config->bell,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .porter = {.stop_fd = -1, .epoll_fd = -1}};

    /* UCX starts a thread of its own, which must take none of the program's signals. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&process_lock);
    ucx->base.next_tag = first_unused_tag;
    LIST_INSERT_HEAD(&networks, ucx, link);
    shc_status status = start(ucx, config);
    pthread_mutex_unlock(&process_lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (status != SHC_OK) {
        close_network(&ucx->base);
        return status;
    }
    *network = &ucx->base;
    return SHC_OK;
}
