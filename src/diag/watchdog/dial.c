/* Calls all the addresses of a contact. */
#include "diag/watchdog/dial.h"

#include <errno.h>
#include <stdio.h>

bool shc_dial_start(shc_dial *dial, shc_switchboard *board, const shc_contact *from,
                    const shc_contact *to)
{
    struct in6_addr addresses[SHC_MOST_ADDRESSES];
    uint16_t port;
    size_t count = shc_contact_route(from, to, addresses, &port);
    if (board->link_count + count > SHC_MOST_LINKS) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        dial->links[i] = shc_switchboard_dial(board, &addresses[i], port, to->secret);
    }
    return true;
}

static bool is_open(const shc_link *link)
{
    return link != NULL && link->fd >= 0;
}

shc_link *shc_dial_take(shc_dial *dial)
{
    for (int i = 0; i < SHC_MOST_ADDRESSES; i++) {
        shc_link *link = dial->links[i];
        if (is_open(link) && shc_link_is_admitted(link)) {
            dial->links[i] = NULL;
            dial->was_ignored = true; /* should it fall silent from now on */
            shc_dial_end(dial);
            return link;
        }
    }
    return NULL;
}

bool shc_dial_is_ringing(const shc_dial *dial)
{
    bool is_ringing = false;
    for (int i = 0; i < SHC_MOST_ADDRESSES; i++) {
        is_ringing |= is_open(dial->links[i]);
    }
    return is_ringing;
}

bool shc_dial_has_connected(const shc_dial *dial)
{
    bool has_connected = false;
    for (int i = 0; i < SHC_MOST_ADDRESSES; i++) {
        has_connected |= is_open(dial->links[i]) && dial->links[i]->stage != SHC_LINK_CONNECTION;
    }
    return has_connected;
}

shc_source shc_dial_end(shc_dial *dial)
{
    dial->was_ignored |= shc_dial_has_connected(dial);
    for (int i = 0; i < SHC_MOST_ADDRESSES; i++) {
        const shc_link *link = dial->links[i];
        dial->was_refused |= link != NULL && !is_open(link) &&
                             (link->stage != SHC_LINK_CONNECTION || link->error == ECONNREFUSED);
        shc_switchboard_hang_up(dial->links[i]);
        dial->links[i] = NULL;
    }
    return dial->was_ignored   ? SHC_SOURCE_MUTE
           : dial->was_refused ? SHC_SOURCE_REFUSED
                               : SHC_SOURCE_UNREACHABLE;
}

void shc_dial_describe(const shc_contact *from, const shc_contact *to, char *text, size_t capacity)
{
    struct in6_addr addresses[SHC_MOST_ADDRESSES];
    uint16_t port;
    size_t count = shc_contact_route(from, to, addresses, &port);
    shc_copy_text(text, capacity, count > 0 ? "" : "no address");
    for (size_t i = 0; i < count; i++) {
        char address[64];
        size_t used = strlen(text);
        shc_address_format(&addresses[i], port, address, sizeof address);
        if (used + strlen(" or ") + strlen(address) < capacity) {
            snprintf(text + used, capacity - used, "%s%s", i > 0 ? " or " : "", address);
        }
    }
}
