/* Sockets for IPv4 and IPv6 alike. */
#include "diag/watchdog/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* 1 + each open socket, or 0. A table and not a list, so that fork() needs no lock to hold. The
 * entries publish nothing else. */
static _Atomic int sockets[4096];

static void close_in_child(void)
{
    for (size_t i = 0; i < SHC_COUNT_OF(sockets); i++) {
        if (atomic_load_explicit(&sockets[i], memory_order_relaxed) != 0) {
            close(atomic_exchange(&sockets[i], 0) - 1);
        }
    }
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, close_in_child);
}

static bool replace_entry(int fd, int old_entry, int new_entry)
{
    for (size_t i = 0; i < SHC_COUNT_OF(sockets); i++) {
        int expected = old_entry;
        if (atomic_compare_exchange_strong(&sockets[((size_t)fd + i) % SHC_COUNT_OF(sockets)],
                                           &expected, new_entry)) {
            return true;
        }
    }
    return false;
}

static int adopt(int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (fd < 0) {
        return -1;
    }
    pthread_once(&once, watch_forks);
    if (!replace_entry(fd, 0, 1 + fd)) {
        close(fd);
        errno = EMFILE;
        return -1;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

void shc_socket_close(int fd)
{
    int error = errno;
    if (fd >= 0) {
        replace_entry(fd, 1 + fd, 0);
        close(fd);
    }
    errno = error;
}

typedef union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} endpoint;

static int open_for(const struct in6_addr *address, uint16_t port, endpoint *end)
{
    *end = (endpoint){.v6 = {0}};
    if (IN6_IS_ADDR_V4MAPPED(address)) {
        end->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&end->v4.sin_addr, &address->s6_addr[12], sizeof end->v4.sin_addr);
    } else {
        end->v6 = (struct sockaddr_in6){
            .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = *address};
    }
    return adopt(socket(end->any.sa_family, SOCK_STREAM | FLAGS, 0));
}

static int listen_at(const struct in6_addr *address, uint16_t *port)
{
    endpoint end;
    socklen_t bytes = sizeof end;
    int fd = open_for(address, 0, &end);
    if (fd >= 0 && end.any.sa_family == AF_INET6) {
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    }
    if (fd < 0 || bind(fd, &end.any, bytes) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &end.any, &bytes) != 0) {
        shc_socket_close(fd);
        return -1;
    }
    *port = ntohs(end.any.sa_family == AF_INET ? end.v4.sin_port : end.v6.sin6_port);
    return fd;
}

int shc_socket_listen(const struct in6_addr *address, uint16_t *port)
{
    static const struct in6_addr any_v4 = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    int fd = listen_at(address != NULL ? address : &in6addr_any, port);
    return fd >= 0 || address != NULL ? fd : listen_at(&any_v4, port);
}

int shc_socket_connect(const struct in6_addr *address, uint16_t port)
{
    endpoint end;
    int fd = open_for(address, port, &end);
    if (fd >= 0 && connect(fd, &end.any, sizeof end) != 0 && errno != EINPROGRESS) {
        shc_socket_close(fd);
        return -1;
    }
    return fd;
}

int shc_socket_accept(int listener)
{
    return adopt(accept4(listener, NULL, NULL, FLAGS));
}
