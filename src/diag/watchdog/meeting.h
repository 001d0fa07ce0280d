/* A meeting point: where the ranks of a new communicator learn each other's contacts, if they have
 * no MPI to exchange them by. It is a thread of one process. Each rank shows its ticket there again
 * and again, until all have come. So the meeting point holds no connection open. */
#ifndef SHC_DIAG_MEETING_H
#define SHC_DIAG_MEETING_H

#include "base/settings.h"
#include "diag/watchdog/contact.h"

enum {
    SHC_VENUE_ADDRESSES = 3,
    SHC_MOST_TICKETS = 1 << 17 /* that a meeting point holds at a time */
};

/* How to reach one. It has no padding, and is small enough to travel in another library's id. */
typedef struct shc_venue {
    uint64_t secret[2];
    uint64_t network;
    uint16_t mark; /* SHC_VENUE_MARK */
    uint16_t address_count;
    uint16_t local_port;
    uint16_t port;
    struct in6_addr addresses[SHC_VENUE_ADDRESSES];
} shc_venue;

/* It changes whenever a venue or a ticket does. */
#define SHC_VENUE_MARK 0x5c01

typedef struct shc_ticket {
    uint64_t gathering; /* the same for all who come to it */
    int32_t size;       /* how many they are */
    int32_t place;      /* among those */
    int32_t color;      /* a rank is told of those of its color, ordered by key and then place */
    int32_t key;
    /* If not 0, the meeting point says who is missing after this long. */
    uint64_t warn_after_ns;
} shc_ticket;

/* Gives this process's meeting point, and starts it if need be. It ends after an hour without a
 * caller, unless it is held. */
SHC_PRIVATE shc_status shc_meeting_open(const shc_settings *settings, shc_venue *venue);

/* Adds to the number of reasons for which it must stay. */
SHC_PRIVATE void shc_meeting_hold(int change);

/* Whether this host has an address that others might reach. */
SHC_PRIVATE bool shc_has_network(const shc_settings *settings);

/* Shows a ticket, and waits a few seconds at most for the answer. *count is 0 if some have yet to
 * come. The caller frees *contacts. After an error it may try again. */
SHC_PRIVATE shc_status shc_meeting_attend(const shc_venue *venue, const shc_ticket *ticket,
                                          const shc_contact *self, shc_contact **contacts,
                                          size_t *count);

#endif
