/* A call to one contact. Nobody knows which of its addresses has a route, so all are tried at once,
 * and the first to pass the handshake is kept. */
#ifndef SHC_DIAG_DIAL_H
#define SHC_DIAG_DIAL_H

#include "diag/watchdog/switchboard.h"

/* As zeros, it has not started. */
typedef struct shc_dial {
    shc_link *links[SHC_MOST_ADDRESSES];
    bool was_refused;
    bool was_ignored; /* something took the connection, and has not answered */
} shc_dial;

/* Returns false, having done nothing, if the switchboard has no room just now. */
bool shc_dial_start(shc_dial *dial, shc_switchboard *board, const shc_contact *from,
                    const shc_contact *to);

/* If one address has answered, ends the dial and gives that link to the caller. */
shc_link *shc_dial_take(shc_dial *dial);

/* Whether one still may. */
bool shc_dial_is_ringing(const shc_dial *dial);

/* Whether something has taken the connection, if not yet answered. */
bool shc_dial_has_connected(const shc_dial *dial);

/* Gives up, and says what the silence was like. It may be called again. */
shc_source shc_dial_end(shc_dial *dial);

/* The addresses that a dial tries, as text. */
void shc_dial_describe(const shc_contact *from, const shc_contact *to, char *text, size_t capacity);

#endif
