/* One connection between watchdogs. Each side proves that it holds the secret of the one that was
 * called, and only then do messages flow:
 *
 *     caller   SHC_LINK_MAGIC, its nonce
 *     callee   its nonce, SipHash(secret; 'S', both nonces)
 *     caller   SipHash(secret; 'C', both nonces)
 *     either   kind (4 bytes), length (4 bytes), that many bytes
 *
 * So a stranger is given no more than 24 bytes of our attention, and one that we call by mistake
 * learns nothing. Messages are not encrypted: the network is trusted as far as MPI trusts it. */
#ifndef SHC_DIAG_LINK_H
#define SHC_DIAG_LINK_H

#include "diag/watchdog/wire.h"

/* Its last byte changes whenever a message does. */
#define SHC_LINK_MAGIC UINT64_C(0x02676f642d636873)

/* What it waits for. */
typedef enum shc_link_stage {
    SHC_LINK_CONNECTION,
    SHC_LINK_GREETING,
    SHC_LINK_CHALLENGE,
    SHC_LINK_PROOF,
    SHC_LINK_HEADER, /* from here on, the other side is admitted */
    SHC_LINK_PAYLOAD,
    SHC_LINK_OWNER /* to take the message that has arrived */
} shc_link_stage;

typedef struct shc_link {
    int fd;    /* -1 once it has ended */
    int error; /* then an errno; 0 only if the other side closed between two messages */
    shc_link_stage stage;
    uint64_t secret[2];
    uint64_t nonces[2]; /* the caller's, and the callee's */
    uint32_t kind;      /* of the message that is arriving */
    size_t wanted;      /* the size that `incoming` is to reach in this stage */
    shc_bytes incoming;
    shc_bytes outgoing;
    size_t sent;

    /* The switchboard's. */
    bool has_owner;
    bool is_closing;
    uint64_t deadline_ns; /* while it has no owner */
    struct shc_link *next;
} shc_link;

/* `fd` is connecting if we call, and otherwise just accepted. If it is -1, the link has ended with
 * errno. */
void shc_link_start(shc_link *link, int fd, bool we_call, const uint64_t secret[2]);

/* The events of poll() that it waits for, and what it does when one comes. That never blocks. */
short shc_link_events(const shc_link *link);
void shc_link_advance(shc_link *link);

static inline bool shc_link_is_admitted(const shc_link *link)
{
    return link->stage >= SHC_LINK_HEADER;
}

/* `payload` may be NULL. One that has failed is sent as empty. */
void shc_link_send(shc_link *link, shc_message_kind kind, const shc_bytes *payload);

/* Takes the next message, if it has arrived. The caller frees payload->data. */
bool shc_link_receive(shc_link *link, shc_message_kind *kind, shc_bytes *payload);

/* Closes it, if it is open, and frees its buffers. */
void shc_link_end(shc_link *link, int error);

#endif
