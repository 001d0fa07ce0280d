/* Pairs each send with its receive, and shows that every wait ends.
 *
 * Channels deliver in order, so the pairs do not depend on timing, and neither does what a wait
 * needs: that one peer has passed one step. No step undoes that. So if the ranks can finish in
 * some order, they finish in every order. */
#include <stdio.h>
#include <stdlib.h>

#include "schedule/verify_parts.h"

enum {
    NONE = -1,
    MOST_RANKS_SHOWN = 4
};

typedef struct wait {
    int step;
    int peer;
    int peer_step;
} wait;

typedef struct piece {
    int block;
    shc_term term;
} piece;

/* Ends that lower ranks have left for one rank: by rank, and then by step. */
typedef struct mailbox {
    shc_end *ends;
    piece *pieces; /* the blocks of each end in turn */
    size_t end_count, end_capacity;
    size_t piece_count, piece_capacity;
} mailbox;

typedef struct cursor {
    size_t end;
    size_t piece;
} cursor;

typedef struct rank_state {
    mailbox mail;
    cursor unmatched[2]; /* its next receive and its next send, in the current rank's mailbox */
    size_t first_wait;
    size_t wait_limit;
} rank_state;

struct shc_channels {
    wait *waits; /* by rank, and then by step */
    size_t wait_count, wait_capacity;
    int rank_count;
    int current;
    bool transposes;
    rank_state ranks[];
};

shc_status shc_channels_create(int ranks, bool transposes, shc_channels **channels)
{
    *channels = calloc(1, sizeof **channels + (size_t)ranks * sizeof(rank_state));
    if (*channels == NULL) {
        return shc_verify_out_of_memory();
    }
    (*channels)->rank_count = ranks;
    (*channels)->transposes = transposes;
    return SHC_OK;
}

static void empty(mailbox *mail)
{
    free(mail->ends);
    free(mail->pieces);
    *mail = (mailbox){0};
}

void shc_channels_free(shc_channels *channels)
{
    if (channels != NULL) {
        for (int rank = 0; rank < channels->rank_count; rank++) {
            empty(&channels->ranks[rank].mail);
        }
        free(channels->waits);
        free(channels);
    }
}

static void advance(const mailbox *mail, cursor *at)
{
    at->piece += (size_t)mail->ends[at->end++].block_count;
}

void shc_channels_begin_rank(shc_channels *channels, int rank)
{
    const mailbox *mail = &channels->ranks[rank].mail;
    channels->current = rank;
    channels->ranks[rank].first_wait = channels->wait_count;
    cursor at = {0};
    for (int lower = 0; lower < rank; lower++) {
        channels->ranks[lower].unmatched[false] = at;
        channels->ranks[lower].unmatched[true] = at;
        while (at.end < mail->end_count && mail->ends[at.end].rank == lower) {
            advance(mail, &at);
        }
    }
}

/* The oldest end in that direction that a lower rank has left for the current one, or NULL. */
static const shc_end *find_unmatched(shc_channels *channels, int lower, bool sending)
{
    const mailbox *mail = &channels->ranks[channels->current].mail;
    cursor *at = &channels->ranks[lower].unmatched[sending];
    for (; at->end < mail->end_count && mail->ends[at->end].rank == lower; advance(mail, at)) {
        if (mail->ends[at->end].sending == sending) {
            return &mail->ends[at->end];
        }
    }
    return NULL;
}

static shc_status reject_unmatched(const shc_end *end, int peer)
{
    return shc_reject(SHC_ERR_MISMATCH, end->rank, end->step,
                      end->sending ? "sends to rank %d, which does not receive it"
                                   : "receives from rank %d, which does not send it",
                      peer);
}

shc_status shc_channels_end_rank(shc_channels *channels)
{
    for (int lower = 0; lower < channels->current; lower++) {
        for (int sending = 0; sending <= 1; sending++) {
            const shc_end *left = find_unmatched(channels, lower, sending);
            if (left != NULL) {
                return reject_unmatched(left, channels->current);
            }
        }
    }
    channels->ranks[channels->current].wait_limit = channels->wait_count;
    empty(&channels->ranks[channels->current].mail);
    return SHC_OK;
}

shc_status shc_channels_wait(shc_channels *channels, int step, int peer, int *index)
{
    SHC_TRY(shc_reserve(&channels->waits, &channels->wait_capacity, channels->wait_count + 1,
                        sizeof(wait)));
    *index = (int)channels->wait_count++;
    channels->waits[*index] = (wait){.step = step, .peer = peer};
    return SHC_OK;
}

static shc_status leave(mailbox *mail, const shc_end *end, const int *blocks,
                        const shc_term *contents)
{
    SHC_TRY(shc_reserve(&mail->ends, &mail->end_capacity, mail->end_count + 1, sizeof *end));
    SHC_TRY(shc_reserve(&mail->pieces, &mail->piece_capacity,
                        mail->piece_count + (size_t)end->block_count, sizeof(piece)));
    mail->ends[mail->end_count++] = *end;
    for (int i = 0; i < end->block_count; i++) {
        mail->pieces[mail->piece_count++] = (piece){blocks[i], contents[i]};
    }
    return SHC_OK;
}

static shc_status check_equal(const shc_end *end, const shc_end *other, const char *what, int ours,
                              int theirs)
{
    if (ours == theirs) {
        return SHC_OK;
    }
    return shc_reject(
        SHC_ERR_MISMATCH, end->rank, end->step, "%s %s %d, where step %d of rank %d has %d",
        end->sending ? "sends" : "receives", what, ours, other->step, other->rank, theirs);
}

static void answer(shc_channels *channels, const shc_end *waiter, const shc_end *other)
{
    if (waiter->wait != NONE) {
        channels->waits[waiter->wait].peer_step = other->answer_step;
    }
}

shc_status shc_channels_connect(shc_channels *channels, shc_terms *terms, const shc_end *end,
                                int peer, const int *blocks, const shc_term *contents)
{
    if (channels->transposes && (end->block_count != 1 || blocks[0] != peer)) {
        return shc_reject(SHC_ERR_MISMATCH, end->rank, end->step,
                          "exchanges another block with rank %d than that rank's", peer);
    }
    if (peer > end->rank) {
        return leave(&channels->ranks[peer].mail, end, blocks, contents);
    }
    const shc_end *other = find_unmatched(channels, peer, !end->sending);
    if (other == NULL) {
        return reject_unmatched(end, peer);
    }
    SHC_TRY(check_equal(end, other, "form", end->form, other->form));
    SHC_TRY(check_equal(end, other, "a block count of", end->block_count, other->block_count));
    const mailbox *mail = &channels->ranks[end->rank].mail;
    cursor *at = &channels->ranks[peer].unmatched[other->sending];
    for (int i = 0; i < end->block_count; i++) {
        const piece *theirs = &mail->pieces[at->piece + (size_t)i];
        SHC_TRY(channels->transposes ? SHC_OK
                                     : check_equal(end, other, "block", blocks[i], theirs->block));
        if (end->sending) {
            shc_terms_deliver(terms, theirs->term, contents[i]);
        } else {
            shc_terms_deliver(terms, contents[i], theirs->term);
        }
    }
    answer(channels, end, other);
    answer(channels, other, end);
    advance(mail, at);
    return SHC_OK;
}

/* The wait that a rank is at, or NULL if it has finished. `next` has an index for each rank. */
static const wait *wait_of(const shc_channels *channels, const size_t *next, int rank)
{
    return next[rank] < channels->ranks[rank].wait_limit ? &channels->waits[next[rank]] : NULL;
}

static bool can_pass(const shc_channels *channels, const size_t *next, int rank)
{
    const wait *own = wait_of(channels, next, rank);
    if (own == NULL) {
        return false;
    }
    const wait *peers = wait_of(channels, next, own->peer);
    return peers == NULL || peers->step > own->peer_step;
}

/* A stuck rank waits for another stuck rank, so following them leads into a cycle. */
static shc_status reject_cycle(const shc_channels *channels, const size_t *next, int first)
{
    for (int hop = 0; hop < channels->rank_count; hop++) {
        first = channels->waits[next[first]].peer;
    }
    char text[SHC_ERROR_BYTES];
    int length = 0;
    int members = 0;
    for (int rank = first; members == 0 || rank != first; members++) {
        const wait *stuck = &channels->waits[next[rank]];
        if (members < MOST_RANKS_SHOWN) {
            length += snprintf(text + length, sizeof text - (size_t)length,
                               "; rank %d at step %d needs step %d of rank %d", rank, stuck->step,
                               stuck->peer_step, stuck->peer);
        }
        rank = stuck->peer;
    }
    return shc_reject(SHC_ERR_DEADLOCK, first, channels->waits[next[first]].step,
                      "%d ranks wait for each other%s%s", members, text,
                      members > MOST_RANKS_SHOWN ? "; and so on" : "");
}

shc_status shc_channels_check_progress(const shc_channels *channels)
{
    size_t *next = calloc((size_t)channels->rank_count, sizeof *next);
    if (next == NULL) {
        return shc_verify_out_of_memory();
    }
    for (int rank = 0; rank < channels->rank_count; rank++) {
        next[rank] = channels->ranks[rank].first_wait;
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < channels->rank_count; rank++) {
            for (; can_pass(channels, next, rank); next[rank]++) {
                moved = true;
            }
        }
    }
    shc_status status = SHC_OK;
    for (int rank = 0; status == SHC_OK && rank < channels->rank_count; rank++) {
        if (wait_of(channels, next, rank) != NULL) {
            status = reject_cycle(channels, next, rank);
        }
    }
    free(next);
    return status;
}
