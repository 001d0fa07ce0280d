/* Fuzzes a link. An input's first byte has whether the link calls, in its lowest bit, and the size
 * of the pieces in which the rest arrives. */
#include "diag/watchdog/link.h"

#include <sys/socket.h>
#include <unistd.h>

#include "diag/fuzz/feed.h"
#include "diag/watchdog/siphash.h"

static bool proves_secret(const uint8_t *stream, size_t bytes, bool we_call)
{
    uint64_t words[3] = {0};
    memcpy(words, stream, shc_min(bytes, sizeof words));
    if (we_call) {
        return words[1] == shc_siphash(FEED_SECRET, (uint64_t[]){'S', FEED_NONCE, words[0]}, 3);
    }
    return words[0] == SHC_LINK_MAGIC &&
           words[2] == shc_siphash(FEED_SECRET, (uint64_t[]){'C', words[1], FEED_NONCE}, 3);
}

static void serve(shc_link *link)
{
    shc_message_kind kind;
    shc_bytes message;
    for (shc_link_advance(link); shc_link_receive(link, &kind, &message); shc_link_advance(link)) {
        DEMAND(kind < SHC_MESSAGE_END);
        feed_message(&message);
        free(message.data);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0) {
        return 0;
    }
    bool we_call = data[0] & 1;
    size_t piece_bytes = 1 + (size_t)(data[0] / 2) * (data[0] / 2);
    int ends[2];
    shc_link link;
    DEMAND(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    shc_link_start(&link, ends[0], we_call, FEED_SECRET);
    link.nonces[!we_call] = FEED_NONCE;
    for (size_t at = 1; at < size && link.fd >= 0; at += piece_bytes) {
        DEMAND(write(ends[1], data + at, shc_min(piece_bytes, size - at)) > 0);
        serve(&link);
        DEMAND(link.incoming.capacity <= 2 * size);
    }
    DEMAND(!shc_link_is_admitted(&link) || proves_secret(data + 1, size - 1, we_call));
    close(ends[1]);
    serve(&link);
    DEMAND(link.fd < 0);
    return 0;
}
