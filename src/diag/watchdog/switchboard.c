/* Polls links, and takes calls. */
#include "diag/watchdog/switchboard.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/domain.h"
#include "base/error.h"
#include "diag/watchdog/socket.h"

/* For a link with no owner: to say what it wants, or to take its answer. */
#define PATIENCE_NS (5 * SHC_SECOND)
#define DEAFNESS_NS (100 * SHC_MILLISECOND)

enum {
    /* So few that a flood cannot push out a caller before its handshake has had a turn. */
    ACCEPTS_AT_ONCE = 4,
    FIRST_LINK = SHC_LISTENERS + 1 /* in `polled`, after the listeners and the bell */
};

shc_status shc_switchboard_open(shc_switchboard *board)
{
    *board =
        (shc_switchboard){.listeners = {-1, -1}, .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (board->bell < 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot make an eventfd: %s", strerror(errno));
    }
    SHC_TRY(
        shc_reserve(&board->polled, &board->polled_capacity, FIRST_LINK, sizeof *board->polled));
    return shc_random(board->secret, sizeof board->secret);
}

static void remove_link(shc_switchboard *board, shc_link **place)
{
    shc_link *link = *place;
    *place = link->next;
    board->link_count--;
    shc_link_end(link, ECANCELED);
    free(link);
}

void shc_switchboard_close(shc_switchboard *board)
{
    while (board->links != NULL) {
        remove_link(board, &board->links);
    }
    for (int i = 0; i < SHC_LISTENERS; i++) {
        shc_socket_close(atomic_load(&board->listeners[i]));
    }
    if (board->bell >= 0) {
        close(board->bell);
    }
    free(board->polled);
}

void shc_switchboard_ring(const shc_switchboard *board)
{
    eventfd_write(board->bell, 1);
}

/* It closes `fd` if it fails. */
static shc_link *add_link(shc_switchboard *board, int fd, bool we_call, const uint64_t secret[2])
{
    int error = errno;
    shc_link *link = malloc(sizeof *link);
    if (link == NULL ||
        shc_reserve(&board->polled, &board->polled_capacity, FIRST_LINK + board->link_count + 1,
                    sizeof *board->polled) != SHC_OK) {
        free(link);
        shc_socket_close(fd);
        return NULL;
    }
    errno = error;
    shc_link_start(link, fd, we_call, secret);
    link->has_owner = we_call;
    link->deadline_ns = shc_now_ns() + PATIENCE_NS;
    link->next = board->links;
    board->links = link;
    board->link_count++;
    return link;
}

shc_link *shc_switchboard_dial(shc_switchboard *board, const struct in6_addr *address,
                               uint16_t port, const uint64_t secret[2])
{
    return board->link_count < SHC_MOST_LINKS
               ? add_link(board, shc_socket_connect(address, port), true, secret)
               : NULL;
}

shc_link *shc_switchboard_answer(shc_switchboard *board)
{
    for (shc_link *link = board->links; link != NULL; link = link->next) {
        if (!link->has_owner && !link->is_closing && link->stage == SHC_LINK_OWNER) {
            link->has_owner = true;
            return link;
        }
    }
    return NULL;
}

void shc_switchboard_hang_up(shc_link *link)
{
    if (link == NULL) {
        return;
    }
    link->has_owner = false;
    link->is_closing = true;
    link->deadline_ns = shc_now_ns() + PATIENCE_NS;
    if (link->outgoing.size == 0) {
        shc_link_end(link, ECANCELED);
    }
}

bool shc_switchboard_is_sending(const shc_switchboard *board)
{
    const shc_link *link = board->links;
    while (link != NULL && !(link->is_closing && link->outgoing.size > 0)) {
        link = link->next;
    }
    return link != NULL;
}

/* Removes the links that nobody has a use for. */
static void sweep(shc_switchboard *board)
{
    uint64_t now_ns = shc_now_ns();
    size_t callers = 0;
    for (shc_link **place = &board->links; *place != NULL;) {
        shc_link *link = *place;
        bool is_spent = link->fd < 0 || now_ns >= link->deadline_ns ||
                        (link->is_closing && link->outgoing.size == 0);
        if (!link->has_owner &&
            (is_spent || (!shc_link_is_admitted(link) && ++callers > SHC_MOST_CALLERS))) {
            remove_link(board, place);
        } else {
            place = &link->next;
        }
    }
}

static void accept_callers(shc_switchboard *board, int listener)
{
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        int fd = shc_socket_accept(listener);
        if (fd < 0) {
            /* Out of descriptors, say. The listener stays readable, and we must not spin. */
            board->deaf_until_ns = errno == EAGAIN ? 0 : shc_now_ns() + DEAFNESS_NS;
            return;
        }
        add_link(board, fd, false, board->secret);
    }
}

void shc_switchboard_wait(shc_switchboard *board, uint64_t deadline_ns)
{
    uint64_t now_ns = shc_now_ns();
    bool is_deaf = now_ns < board->deaf_until_ns;
    struct pollfd *next = board->polled;
    for (int i = 0; i < SHC_LISTENERS; i++) {
        *next++ = (struct pollfd){is_deaf ? -1 : atomic_load(&board->listeners[i]), POLLIN, 0};
    }
    *next++ = (struct pollfd){board->bell, POLLIN, 0};
    for (const shc_link *link = board->links; link != NULL; link = link->next) {
        short events = shc_link_events(link);
        *next++ = (struct pollfd){events != 0 ? link->fd : -1, events, 0};
    }
    deadline_ns = is_deaf ? shc_min(deadline_ns, board->deaf_until_ns) : deadline_ns;
    struct timespec patience = shc_timespec(deadline_ns - shc_min(now_ns, deadline_ns));
    ppoll(board->polled, (nfds_t)(next - board->polled), &patience, NULL);

    next = board->polled + FIRST_LINK;
    for (shc_link *link = board->links; link != NULL; link = link->next) {
        if (next++->revents != 0) {
            shc_link_advance(link);
        }
    }
    if (board->polled[SHC_LISTENERS].revents != 0) {
        eventfd_read(board->bell, &(eventfd_t){0});
    }
    for (int i = 0; i < SHC_LISTENERS; i++) {
        if (board->polled[i].revents != 0) {
            accept_callers(board, board->polled[i].fd);
        }
    }
    sweep(board);
}
