/* The porter. It also takes the worker by itself once the engine has left that alone for a moment,
 * so peers can connect, flush and disconnect while the program computes. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "transport/ucx/parts.h"

enum {
    PATIENCE_MS = 10,
    AT_ONCE = 0,
    UNTIL_AN_EVENT = -1
};

/* Returns false if the worker has something to do first. */
static bool listen_to_worker(shc_ucx_network *ucx)
{
    shc_ucx_porter *porter = &ucx->porter;
    if (shc_ucx.ucp_worker_arm(ucx->worker) == UCS_ERR_BUSY) {
        return false;
    }
    if (!porter->is_listening) {
        struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT};
        porter->is_listening =
            epoll_ctl(porter->epoll_fd, EPOLL_CTL_MOD, porter->worker_fd, &event) == 0;
    }
    return true;
}

bool shc_ucx_rest(shc_network *network)
{
    shc_ucx_network *ucx = (shc_ucx_network *)network;
    shc_ucx_lock(ucx);
    if (!ucx->porter.has_worker) {
        ucx->porter.has_worker =
            shc_ucx.ucp_worker_progress(ucx->worker) == 0 && listen_to_worker(ucx);
    }
    bool may_sleep = ucx->porter.has_worker && LIST_EMPTY(&ucx->ended);
    shc_ucx_unlock(ucx);
    return may_sleep;
}

/* Returns how long to wait before the next turn. */
static int take_turn(shc_ucx_network *ucx)
{
    shc_ucx_porter *porter = &ucx->porter;
    porter->has_worker |= !porter->saw_engine;
    porter->saw_engine = false;
    if (shc_ucx_drop_retired(ucx)) {
        return AT_ONCE;
    }
    if (!porter->has_worker) {
        return PATIENCE_MS;
    }
    if (shc_ucx.ucp_worker_progress(ucx->worker) != 0 || !listen_to_worker(ucx)) {
        return AT_ONCE;
    }
    return porter->is_listening ? UNTIL_AN_EVENT : PATIENCE_MS;
}

static void *carry(void *argument)
{
    shc_ucx_network *ucx = argument;
    shc_ucx_porter *porter = &ucx->porter;
    shc_ucx_lock(ucx);
    while (!porter->must_stop) {
        int wait_ms = take_turn(ucx);
        bool has_news = !LIST_EMPTY(&ucx->ended);
        shc_ucx_unlock(ucx);
        if (has_news) {
            shc_bell_ring(ucx->bell);
        }
        struct epoll_event event;
        bool has_fired = wait_ms != AT_ONCE && epoll_wait(porter->epoll_fd, &event, 1, wait_ms) > 0;
        shc_ucx_lock(ucx);
        porter->is_listening &= !has_fired;
    }
    shc_ucx_unlock(ucx);
    return NULL;
}

shc_status shc_ucx_start_porter(shc_ucx_network *ucx)
{
    shc_ucx_porter *porter = &ucx->porter;
    SHC_TRY(shc_ucx_check(shc_ucx.ucp_worker_get_efd(ucx->worker, &porter->worker_fd), "sleep"));
    struct epoll_event stop = {.events = EPOLLIN};
    struct epoll_event not_yet = {.events = EPOLLONESHOT};
    if ((porter->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0 ||
        (porter->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        epoll_ctl(porter->epoll_fd, EPOLL_CTL_ADD, porter->stop_fd, &stop) != 0 ||
        epoll_ctl(porter->epoll_fd, EPOLL_CTL_ADD, porter->worker_fd, &not_yet) != 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot wait for UCX's events: %s", strerror(errno));
    }
    SHC_TRY(shc_thread_start(&porter->thread, "shc-ucx", carry, ucx));
    porter->is_running = true;
    return SHC_OK;
}

void shc_ucx_stop_porter(shc_ucx_network *ucx)
{
    shc_ucx_porter *porter = &ucx->porter;
    if (porter->is_running) {
        shc_ucx_lock(ucx);
        porter->must_stop = true;
        shc_ucx_unlock(ucx);
        eventfd_write(porter->stop_fd, 1);
        pthread_join(porter->thread, NULL);
    }
    if (porter->stop_fd >= 0) {
        close(porter->stop_fd);
    }
    if (porter->epoll_fd >= 0) {
        close(porter->epoll_fd);
    }
}
