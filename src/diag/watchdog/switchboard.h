/* All the links of one thread, and the ports on which it takes calls. Nothing here blocks but
 * shc_switchboard_wait(), so no connection can hold up another. */
#ifndef SHC_DIAG_SWITCHBOARD_H
#define SHC_DIAG_SWITCHBOARD_H

#include <poll.h>
#include <stdatomic.h>

#include "diag/watchdog/link.h"

enum {
    SHC_MOST_LINKS = 192,  /* that we dial: descriptors are the program's too */
    SHC_MOST_CALLERS = 32, /* that have yet to be admitted. One more pushes the oldest out. */
    SHC_LISTENERS = 2      /* on loopback, and for other hosts */
};

typedef struct shc_switchboard {
    uint64_t secret[2]; /* that callers must hold */
    /* -1, or a socket. Another thread may add one; the store publishes nothing else. */
    _Atomic int listeners[SHC_LISTENERS];
    int bell;
    uint64_t deaf_until_ns; /* after accept() has failed */
    shc_link *links;        /* newest first */
    size_t link_count;
    struct pollfd *polled;
    size_t polled_capacity;
} shc_switchboard;

/* It is to be closed even if this fails. */
shc_status shc_switchboard_open(shc_switchboard *board);
void shc_switchboard_close(shc_switchboard *board);

/* Ends the current or the next wait. Any thread may call it. */
void shc_switchboard_ring(const shc_switchboard *board);

/* Sleeps until something happens or the deadline comes, and advances the links. */
void shc_switchboard_wait(shc_switchboard *board, uint64_t deadline_ns);

/* Both give a link that the caller now owns, or NULL. A link that is dialled may have ended at
 * once. One that is answered has been admitted, and its first message has arrived. */
shc_link *shc_switchboard_dial(shc_switchboard *board, const struct in6_addr *address,
                               uint16_t port, const uint64_t secret[2]);
shc_link *shc_switchboard_answer(shc_switchboard *board);

/* Gives a link back. It is closed once all has been sent, or after a few seconds. NULL is allowed.
 */
void shc_switchboard_hang_up(shc_link *link);

/* Whether a link that was given back is still sending. */
bool shc_switchboard_is_sending(const shc_switchboard *board);

#endif
