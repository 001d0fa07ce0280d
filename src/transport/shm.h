/* The transport within a host. Data is not sent: a letter says where it lies, the receiver reads it
 * there, and then releases it. A channel has room for one letter each way.
 *
 * Mates are named by their index on the host. All atomics here are sequentially consistent, as the
 * bells need, and each store is followed by a ring of its reader's bell. */
#ifndef SHC_TRANSPORT_SHM_H
#define SHC_TRANSPORT_SHM_H

#include "base/error.h"
#include "diag/signature.h"
#include "memory/segment.h"
#include "schedule/message.h"
#include "transport/bell.h"

#define SHC_LETTER_PAYLOAD_BYTES 48

/* Two host-mates have a channel for each lane of the collectives, one for each lane of the
 * receiver's tracks, and one to agree on messages. */
enum {
    SHC_CHANNEL_OF_TRACKS = SHC_LANES,
    SHC_CHANNEL_OF_SLIPS = SHC_CHANNEL_OF_TRACKS + SHC_TRACKS * SHC_TRACK_LANES,
    SHC_CHANNELS
};

/* A letter's `region` is one of these, or the number of a region of the shared heap. */
enum {
    SHC_REGION_SCRATCH = -1,
    SHC_REGION_LETTER = -2,
    SHC_REGION_GPU_SCRATCH = -3,
    SHC_REGION_LOAN = -4 /* device memory of the caller's input; less 1, of its output */
};

/* Whether it is a buffer of the caller's. */
static inline bool shc_region_is_lent(int region)
{
    return region >= 0 || region <= SHC_REGION_LOAN;
}

/* One cache line, so that a tiny payload arrives with its flag. */
typedef struct shc_letter {
    _Alignas(SHC_CACHE_LINE) union { /* first, so that a vector load stays within the line */
        struct {
            uint64_t offset;
            bool spread; /* blocks lie as in the caller's buffer, and not packed */
        };
        char payload[SHC_LETTER_PAYLOAD_BYTES];
    };
    uint64_t digest; /* of the sender's signature */
    int32_t region;
    /* The sender has ended all waves before this letter's, and so has released their letters. That
     * spares a look at its receipts, each of which is a line that it would have to take back. */
    bool is_receipt;
    _Atomic uint16_t number; /* counts letters, and publishes the rest */
} shc_letter;

/* Counts the letters that a mate has released, and pairs with the sender's check of that. */
typedef struct shc_receipt {
    _Alignas(SHC_CACHE_LINE) _Atomic uint32_t number;
} shc_receipt;

/* What a rank shows its mates. */
typedef struct shc_board {
    _Alignas(SHC_CACHE_LINE) _Atomic int alarm; /* 1 + a mate that has failed; that mate sets it */
    _Atomic int status;                         /* publishes `error` */
    char error[SHC_ERROR_BYTES];
    /* Each channel's call. A letter publishes it, and it holds until the letter is released. */
    _Alignas(SHC_CACHE_LINE) shc_signature calls[SHC_CHANNELS];
    /* The latest call that it has come to. It publishes `gpu.calls` and `gpu.scratch`. Only a call
     * on device memory rings for it: those that wait for another are polling their GPUs anyway. */
    _Alignas(SHC_CACHE_LINE) _Atomic uint64_t reached;
    struct {
        _Atomic uint64_t calls[2]; /* the last two on device memory */
        _Atomic int has_mapped;    /* 1 if it has all its mates' scratch, -1 if it cannot, or 0 */
        /* Its GPU may be reading a mate's memory. It sets this before it looks at `alarm`, and a
         * mate that has set that looks at this before it frees the memory. */
        _Atomic bool is_working;
        _Atomic bool has_mappings; /* of its mates' shares, which they keep until it clears this */
        shc_export scratch;        /* with no bytes if it has none to show */
        shc_export loans[SHC_LANES][2]; /* published as `calls` is */
    } gpu;
    /* 1 + the CPU on which it last spun. It is only a hint, and publishes nothing. */
    _Alignas(SHC_CACHE_LINE) _Atomic int cpu;
} shc_board;

/* This rank's view of one channel with one mate. */
typedef struct shc_channel {
    shc_letter *outgoing;
    shc_receipt *outgoing_receipt;
    shc_letter *incoming;
    shc_receipt *incoming_receipt;
    uint32_t posted;
    uint32_t known_released; /* spares a look at a line that the mate writes */
    uint32_t received;
    shc_mapping *borrowed; /* the device memory that the incoming letter lends, until its release */
    shc_bell *bell;
} shc_channel;

typedef struct shc_mate {
    shc_segment *segment;
    shc_segment *bell_segment;
    shc_board *board;
    shc_bell *bell;
    char *scratch; /* the lanes, one after another, and then the tracks' */
    shc_channel channels[SHC_CHANNELS];
} shc_mate;

typedef struct shc_shm {
    int size;
    int self;
    shc_mate *mates; /* this rank is among them */
} shc_shm;

/* Creates this rank's segment, for a host of at most `most_mates` ranks. */
shc_status shc_shm_create_segment(int most_mates, size_t scratch_bytes, int node,
                                  shc_segment **segment);

size_t shc_shm_segment_bytes(int most_mates, size_t scratch_bytes);

shc_status shc_shm_init(shc_shm *shm, int size, int self);

/* Attaches to one mate. This rank itself must come first. */
shc_status shc_shm_attach(shc_shm *shm, int index, const shc_segment_key *segment,
                          const shc_segment_key *bell, size_t scratch_bytes);
void shc_shm_close(shc_shm *shm);

static inline shc_board *shc_shm_own_board(const shc_shm *shm)
{
    return shm->mates[shm->self].board;
}

void shc_shm_ring_all(const shc_shm *shm);

/* For a rank that spins: shows its CPU, and says whether a mate has last spun on the same. */
bool shc_shm_shares_cpu(const shc_shm *shm);

/* Whether the letter of that number has been released. */
static inline bool shc_channel_is_released(shc_channel *channel, uint32_t number)
{
    if ((int32_t)(channel->known_released - number) < 0) {
        channel->known_released = atomic_load(&channel->outgoing_receipt->number);
    }
    return (int32_t)(channel->known_released - number) >= 0;
}

static inline bool shc_channel_is_free(shc_channel *channel)
{
    return shc_channel_is_released(channel, channel->posted);
}

/* Posts what has been written into `outgoing`, and returns its number. */
static inline uint32_t shc_channel_post(shc_channel *channel)
{
    atomic_store(&channel->outgoing->number, (uint16_t)++channel->posted);
    shc_bell_ring(channel->bell);
    return channel->posted;
}

/* The letter that has arrived, or NULL. */
static inline const shc_letter *shc_channel_peek(const shc_channel *channel)
{
    bool has_come = atomic_load(&channel->incoming->number) != (uint16_t)channel->received;
    return has_come ? channel->incoming : NULL;
}

static inline void shc_channel_release(shc_channel *channel)
{
    atomic_store(&channel->incoming_receipt->number, ++channel->received);
    shc_bell_ring(channel->bell);
}

/* A mate that has yet to release a letter of that lane, or -1. */
int shc_shm_lane_holder(shc_shm *shm, int lane);

/* Asks for the receipts that shc_shm_lane_holder() will look at. */
void shc_shm_prepare_lane(const shc_shm *shm, int lane);

/* Tells every mate that this rank has failed. Call it once. */
void shc_shm_announce_failure(shc_shm *shm, shc_status status, const char *error);

#endif
