/* Lays out a rank's segment: its board, its scratch, and a slot for each mate and channel. */
#include "transport/shm.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum {
    BOARD_BYTES = 4096
};

_Static_assert(sizeof(shc_board) <= BOARD_BYTES, "the board has outgrown its page");
_Static_assert(sizeof(shc_letter) == SHC_CACHE_LINE, "a letter is one cache line");

/* What one mate writes to this rank on one channel. */
typedef struct slot {
    shc_letter letter;
    shc_receipt receipt;
} slot;

static slot *slot_of(const shc_mate *owner, size_t scratch_bytes, int writer, int channel)
{
    return (slot *)(owner->scratch + scratch_bytes) + (size_t)writer * SHC_CHANNELS + channel;
}

size_t shc_shm_segment_bytes(int most_mates, size_t scratch_bytes)
{
    return BOARD_BYTES + scratch_bytes + (size_t)most_mates * SHC_CHANNELS * sizeof(slot);
}

shc_status shc_shm_create_segment(int most_mates, size_t scratch_bytes, int node,
                                  shc_segment **segment)
{
    return shc_segment_create(shc_shm_segment_bytes(most_mates, scratch_bytes), SHC_SEGMENT_CONTROL,
                              node, segment);
}

shc_status shc_shm_init(shc_shm *shm, int size, int self)
{
    shc_mate *mates = calloc((size_t)size, sizeof *mates);
    if (mates == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %d host-mates", size);
    }
    *shm = (shc_shm){.size = size, .self = self, .mates = mates};
    return SHC_OK;
}

shc_status shc_shm_attach(shc_shm *shm, int index, const shc_segment_key *segment,
                          const shc_segment_key *bell, size_t scratch_bytes)
{
    shc_mate *mate = &shm->mates[index];
    SHC_TRY(shc_segment_attach(segment, SHC_SEGMENT_CONTROL, &mate->segment));
    SHC_TRY(shc_segment_attach(bell, SHC_SEGMENT_CONTROL, &mate->bell_segment));
    mate->board = (shc_board *)mate->segment->base;
    mate->bell = (shc_bell *)mate->bell_segment->base;
    mate->scratch = mate->segment->base + BOARD_BYTES;
    for (int channel = 0; channel < SHC_CHANNELS; channel++) {
        slot *theirs = slot_of(mate, scratch_bytes, shm->self, channel);
        slot *ours = slot_of(&shm->mates[shm->self], scratch_bytes, index, channel);
        mate->channels[channel] = (shc_channel){
            .outgoing = &theirs->letter,
            .outgoing_receipt = &ours->receipt,
            .incoming = &ours->letter,
            .incoming_receipt = &theirs->receipt,
            .bell = mate->bell,
        };
    }
    return SHC_OK;
}

void shc_shm_close(shc_shm *shm)
{
    for (int mate = 0; mate < shm->size; mate++) {
        shc_segment_release(shm->mates[mate].segment);
        shc_segment_release(shm->mates[mate].bell_segment);
    }
    free(shm->mates);
}

bool shc_shm_shares_cpu(const shc_shm *shm)
{
    int cpu = 1 + sched_getcpu();
    bool shares = false;
    for (int mate = 0; cpu > 0 && shm->mates != NULL && mate < shm->size; mate++) {
        shc_board *board = shm->mates[mate].board;
        if (board == NULL) {
            continue;
        }
        bool is_same = atomic_load_explicit(&board->cpu, memory_order_relaxed) == cpu;
        if (mate != shm->self) {
            shares |= is_same;
        } else if (!is_same) {
            atomic_store_explicit(&board->cpu, cpu, memory_order_relaxed);
        }
    }
    return shares;
}

void shc_shm_ring_all(const shc_shm *shm)
{
    for (int mate = 0; mate < shm->size; mate++) {
        shc_bell_ring(shm->mates[mate].bell);
    }
}

int shc_shm_lane_holder(shc_shm *shm, int lane)
{
    for (int mate = 0; mate < shm->size; mate++) {
        if (!shc_channel_is_free(&shm->mates[mate].channels[lane])) {
            return mate;
        }
    }
    return -1;
}

void shc_shm_prepare_lane(const shc_shm *shm, int lane)
{
    for (int mate = 0; mate < shm->size; mate++) {
        __builtin_prefetch(shm->mates[mate].channels[lane].outgoing_receipt);
    }
}

void shc_shm_announce_failure(shc_shm *shm, shc_status status, const char *error)
{
    shc_board *board = shc_shm_own_board(shm);
    shc_copy_text(board->error, sizeof board->error, error);
    atomic_store(&board->status, (int)status);
    for (int mate = 0; mate < shm->size; mate++) {
        int quiet = 0;
        atomic_compare_exchange_strong(&shm->mates[mate].board->alarm, &quiet, 1 + shm->self);
        shc_bell_ring(shm->mates[mate].bell);
    }
}
