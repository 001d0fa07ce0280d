/* The handshake, and the framing of messages. */
#include "diag/watchdog/link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/domain.h"
#include "diag/watchdog/siphash.h"
#include "diag/watchdog/socket.h"

static void expect(shc_link *link, shc_link_stage stage, size_t bytes)
{
    link->stage = stage;
    link->wanted = bytes;
    link->incoming.size = 0;
}

static void expect_message(shc_link *link)
{
    expect(link, SHC_LINK_HEADER, 2 * sizeof(uint32_t));
}

static void say(shc_link *link, uint64_t word)
{
    shc_bytes_add(&link->outgoing, &word, sizeof word);
}

static uint64_t heard(const shc_link *link, size_t index)
{
    uint64_t word;
    memcpy(&word, link->incoming.data + index * sizeof word, sizeof word);
    return word;
}

static uint64_t proof(const shc_link *link, char side)
{
    uint64_t words[] = {(uint64_t)side, link->nonces[0], link->nonces[1]};
    return shc_siphash(link->secret, words, SHC_COUNT_OF(words));
}

void shc_link_end(shc_link *link, int error)
{
    if (link->fd >= 0) {
        shc_socket_close(link->fd);
        link->fd = -1;
        link->error = error;
    }
    free(link->incoming.data);
    free(link->outgoing.data);
    link->incoming = link->outgoing = (shc_bytes){0};
    link->sent = 0;
}

void shc_link_start(shc_link *link, int fd, bool we_call, const uint64_t secret[2])
{
    *link = (shc_link){.fd = fd, .error = fd < 0 ? errno : 0, .secret = {secret[0], secret[1]}};
    if (shc_random(&link->nonces[!we_call], sizeof(uint64_t)) != SHC_OK) {
        shc_link_end(link, EIO);
    }
    if (!we_call) {
        expect(link, SHC_LINK_GREETING, 2 * sizeof(uint64_t));
    }
}

short shc_link_events(const shc_link *link)
{
    bool writes = link->stage == SHC_LINK_CONNECTION || link->outgoing.size > 0;
    return (short)((writes ? POLLOUT : 0) | (link->stage != SHC_LINK_OWNER ? POLLIN : 0));
}

/* Acts on the bytes that the stage wanted. Returns false if they are not acceptable. */
static bool end_stage(shc_link *link)
{
    switch (link->stage) {
    case SHC_LINK_GREETING:
        link->nonces[0] = heard(link, 1);
        say(link, link->nonces[1]);
        say(link, proof(link, 'S'));
        if (heard(link, 0) != SHC_LINK_MAGIC) {
            return false;
        }
        expect(link, SHC_LINK_PROOF, sizeof(uint64_t));
        return true;
    case SHC_LINK_CHALLENGE:
        link->nonces[1] = heard(link, 0);
        if (heard(link, 1) != proof(link, 'S')) {
            return false;
        }
        say(link, proof(link, 'C'));
        expect_message(link);
        return true;
    case SHC_LINK_PROOF:
        if (heard(link, 0) != proof(link, 'C')) {
            return false;
        }
        expect_message(link);
        return true;
    case SHC_LINK_HEADER:
        link->kind = (uint32_t)heard(link, 0);
        expect(link, SHC_LINK_PAYLOAD, heard(link, 0) >> 32);
        return link->kind < SHC_MESSAGE_END && link->wanted <= SHC_MOST_MESSAGE_BYTES;
    default:
        link->stage = SHC_LINK_OWNER;
        return true;
    }
}

static bool would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/* It takes no more than the stage wants, and memory only for bytes that have really come. */
static void read_some(shc_link *link)
{
    while (link->fd >= 0 && link->stage != SHC_LINK_OWNER) {
        if (link->incoming.size == link->wanted) {
            if (!end_stage(link)) {
                shc_link_end(link, EPROTO);
            }
            continue;
        }
        char piece[16384];
        ssize_t got =
            recv(link->fd, piece, shc_min(sizeof piece, link->wanted - link->incoming.size), 0);
        if (got < 0 && would_block()) {
            return;
        }
        if (got <= 0) {
            bool is_between = link->stage == SHC_LINK_HEADER && link->incoming.size == 0;
            shc_link_end(link, got < 0 ? errno : is_between ? 0 : EPROTO);
            return;
        }
        shc_bytes_add(&link->incoming, piece, (size_t)got);
        if (link->incoming.has_failed) {
            shc_link_end(link, ENOMEM);
        }
    }
}

static void write_some(shc_link *link)
{
    shc_bytes *outgoing = &link->outgoing;
    if (outgoing->has_failed) {
        shc_link_end(link, ENOMEM);
    }
    while (link->fd >= 0 && link->sent < outgoing->size) {
        ssize_t put =
            send(link->fd, outgoing->data + link->sent, outgoing->size - link->sent, MSG_NOSIGNAL);
        if (put < 0 && would_block()) {
            return;
        }
        if (put < 0) {
            shc_link_end(link, errno);
            return;
        }
        link->sent += (size_t)put;
    }
    link->sent = outgoing->size = 0;
}

static void greet(shc_link *link)
{
    int error = 0;
    getsockopt(link->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error != 0) {
        shc_link_end(link, error);
        return;
    }
    say(link, SHC_LINK_MAGIC);
    say(link, link->nonces[0]);
    expect(link, SHC_LINK_CHALLENGE, 2 * sizeof(uint64_t));
}

void shc_link_advance(shc_link *link)
{
    if (link->stage == SHC_LINK_CONNECTION) {
        greet(link);
    }
    read_some(link);
    write_some(link);
}

void shc_link_send(shc_link *link, shc_message_kind kind, const shc_bytes *payload)
{
    bool fits = payload != NULL && !payload->has_failed &&
                payload->size + sizeof(uint64_t) <= SHC_MOST_MESSAGE_BYTES - link->outgoing.size;
    size_t bytes = fits ? payload->size : 0;
    say(link, kind | (uint64_t)bytes << 32);
    shc_bytes_add(&link->outgoing, fits ? payload->data : NULL, bytes);
    write_some(link);
}

bool shc_link_receive(shc_link *link, shc_message_kind *kind, shc_bytes *payload)
{
    if (link->stage != SHC_LINK_OWNER) {
        return false;
    }
    *kind = (shc_message_kind)link->kind;
    *payload = link->incoming;
    link->incoming = (shc_bytes){0};
    expect_message(link);
    return true;
}
