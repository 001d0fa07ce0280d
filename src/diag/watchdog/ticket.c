/* A rank's side of a meeting point: one call, and its answer. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/watchdog/dial.h"
#include "diag/watchdog/meeting.h"

#define PATIENCE_NS (3 * SHC_SECOND)

static shc_contact contact_of(const shc_venue *venue)
{
    shc_contact contact = {.network = venue->network,
                           .secret = {venue->secret[0], venue->secret[1]},
                           .local_port = venue->local_port,
                           .port = venue->port,
                           .address_count = shc_min(venue->address_count, SHC_VENUE_ADDRESSES)};
    memcpy(contact.addresses, venue->addresses, sizeof venue->addresses);
    return contact;
}

static bool ask(shc_switchboard *board, const shc_contact *self, const shc_contact *host,
                const shc_bytes *question, shc_bytes *answer)
{
    uint64_t deadline_ns = shc_now_ns() + PATIENCE_NS;
    shc_dial dial = {0};
    shc_link *link = NULL;
    shc_message_kind kind;
    shc_dial_start(&dial, board, self, host);
    while (shc_now_ns() < deadline_ns &&
           (link != NULL ? link->fd >= 0 : shc_dial_is_ringing(&dial))) {
        shc_switchboard_wait(board, deadline_ns);
        if (link == NULL && (link = shc_dial_take(&dial)) != NULL) {
            shc_link_send(link, SHC_MESSAGE_INTRODUCE, question);
        }
        if (link != NULL && shc_link_receive(link, &kind, answer)) {
            return true;
        }
    }
    return false;
}

static shc_status fail_to_reach(const shc_contact *self, const shc_contact *host)
{
    char addresses[256];
    shc_dial_describe(self, host, addresses, sizeof addresses);
    return shc_fail(SHC_ERR_PEER,
                    "the meeting point at %s does not answer. Its process may have ended; "
                    "otherwise look for a firewall, or set SHC_INTERFACE",
                    addresses);
}

shc_status shc_meeting_attend(const shc_venue *venue, const shc_ticket *ticket,
                              const shc_contact *self, shc_contact **contacts, size_t *count)
{
    shc_contact host = contact_of(venue);
    shc_bytes question = {0};
    shc_bytes answer = {0};
    shc_switchboard board;
    *contacts = NULL;
    *count = 0;
    shc_bytes_add(&question, ticket, sizeof *ticket);
    shc_wire_put_contacts(&question, self, 1);
    shc_status status = shc_switchboard_open(&board);
    if (status == SHC_OK) {
        status = ask(&board, self, &host, &question, &answer)
                     ? shc_wire_get_contacts(&answer, contacts, count)
                     : fail_to_reach(self, &host);
    }
    shc_switchboard_close(&board);
    free(question.data);
    free(answer.data);
    return status;
}
