/* Cuts a read into parts, and deals a shared one's out. */
#include "engine/read.h"

static size_t read_end(const shc_read *read)
{
    const shc_piece *last = &read->pieces[read->piece_count - 1];
    return last->offset + last->bytes;
}

size_t shc_read_bytes(const shc_read *read)
{
    return read_end(read) - read->pieces[0].offset;
}

shc_chunk shc_read_chunk(const shc_read *read, size_t index, int owner)
{
    size_t offset = read->pieces[0].offset + index * SHC_CHUNK_BYTES;
    return (shc_chunk){.offset = offset,
                       .bytes = (uint32_t)shc_min(SHC_CHUNK_BYTES, read_end(read) - offset),
                       .owner = owner};
}

/* What a chunk has of a piece: bytes [start, end) of all ranks', from `chunk_offset` on. */
typedef struct overlap {
    const shc_piece *piece; /* NULL after the last */
    size_t chunk_offset;
    size_t start;
    size_t end;
} overlap;

static overlap overlap_with(const shc_read *read, const shc_chunk *chunk, const shc_piece *piece)
{
    size_t chunk_end = chunk->offset + chunk->bytes;
    if (piece == read->pieces + read->piece_count || piece->offset >= chunk_end) {
        return (overlap){0};
    }
    size_t from = shc_max(piece->offset, chunk->offset);
    size_t start = (size_t)chunk->owner * piece->bytes + (from - piece->offset);
    return (overlap){piece, from - chunk->offset, start,
                     start + (shc_min(piece->offset + piece->bytes, chunk_end) - from)};
}

static overlap first_overlap(const shc_read *read, const shc_chunk *chunk)
{
    size_t low = 0;
    for (size_t high = read->piece_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (read->pieces[middle].offset + read->pieces[middle].bytes <= chunk->offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return overlap_with(read, chunk, &read->pieces[low]);
}

static bool wants(const shc_read *read, size_t index, int owner)
{
    shc_chunk chunk = shc_read_chunk(read, index, owner);
    overlap part = first_overlap(read, &chunk);
    while (part.piece != NULL && !shc_runs_touch(&part.piece->wanted, part.start, part.end)) {
        part = overlap_with(read, &chunk, part.piece + 1);
    }
    return part.piece != NULL;
}

size_t shc_read_land(const shc_read *read, const shc_device *device, bool is_large,
                     const shc_chunk *chunk, const char *data)
{
    enum {
        LEAST_FAR_BYTES = 4096 /* each streaming copy ends with a fence */
    };
    size_t bytes = 0;
    for (overlap part = first_overlap(read, chunk); part.piece != NULL;
         part = overlap_with(read, chunk, part.piece + 1)) {
        const shc_runs *runs = &part.piece->wanted;
        bool is_far = is_large && runs->bytes >= LEAST_FAR_BYTES;
        bytes +=
            shc_runs_copy(runs, device, is_far, data + part.chunk_offset, part.start, part.end);
    }
    return bytes;
}

/* ---- Stripes ---- */

/* Parts are numbered by chunk, and then by owner. */
static size_t count_parts(const shc_read *read)
{
    return read->chunks * (size_t)read->owners;
}

static size_t stripe_parts(const shc_read *read)
{
    return shc_divide_up(count_parts(read), SHC_STRIPES);
}

static size_t count_wanted(const shc_read *read, size_t stripe)
{
    size_t owners = (size_t)read->owners;
    size_t end = shc_min((stripe + 1) * stripe_parts(read), count_parts(read));
    size_t count = 0;
    for (size_t part = stripe * stripe_parts(read); part < end; part++) {
        count += wants(read, part / owners, (int)(part % owners));
    }
    return count;
}

void shc_read_begin(shc_read *read, int owners, int mate)
{
    read->owners = owners;
    read->mate = mate;
    read->chunks = shc_divide_up(shc_read_bytes(read), SHC_CHUNK_BYTES);
    read->parts_left = 0;
    read->wanted_stripes = read->taken_stripes = 0;
    for (size_t stripe = 0; stripe < SHC_STRIPES; stripe++) {
        size_t parts = count_wanted(read, stripe);
        read->wanted_stripes |= (uint32_t)(parts > 0) << stripe;
        read->parts_left += read->shared == NULL ? parts : 0;
    }
}

static bool take_stripe(shc_read *read, size_t stripe)
{
    _Atomic int32_t *taker = &read->shared->takers[stripe];
    int32_t nobody = 0;
    if (atomic_load(taker) != 0 ||
        !atomic_compare_exchange_strong(taker, &nobody, 1 + read->mate)) {
        return false;
    }
    read->taken_stripes |= UINT32_C(1) << stripe;
    read->parts_left += count_wanted(read, stripe);
    return true;
}

bool shc_read_takes(shc_read *read, size_t index, int owner)
{
    if (!wants(read, index, owner)) {
        return false;
    }
    if (read->shared == NULL) {
        return true;
    }
    size_t stripe = (index * (size_t)read->owners + (size_t)owner) / stripe_parts(read);
    return (read->taken_stripes >> stripe & 1) || take_stripe(read, stripe);
}

/* This does not wait for the read to be the rank's oldest. Ranks that read in different orders
 * would then wait for each other's stripes. */
bool shc_read_count_landed(shc_read *read, size_t parts)
{
    read->parts_left -= parts;
    if (read->shared == NULL || read->parts_left > 0) {
        return false;
    }
    atomic_fetch_or(&read->shared->landed, read->taken_stripes);
    return true;
}

static uint32_t missing_stripes(const shc_read *read)
{
    return read->shared != NULL ? read->wanted_stripes & ~atomic_load(&read->shared->landed) : 0;
}

bool shc_read_is_whole(const shc_read *read)
{
    return read->parts_left == 0 && missing_stripes(read) == 0;
}

int shc_read_awaited_mate(const shc_read *read)
{
    uint32_t others = missing_stripes(read) & ~read->taken_stripes;
    return others != 0 ? atomic_load(&read->shared->takers[__builtin_ctz(others)]) - 1 : -1;
}
