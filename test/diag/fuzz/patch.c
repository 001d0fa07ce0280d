/* Makes and applies patches. */
#include "diag/fuzz/patch.h"

#include <stdlib.h>

#include "diag/fuzz/feed.h"
#include "diag/recorder/reader.h"

/* Its bytes follow it. */
typedef struct patch {
    uint8_t ranks; /* a bit for each, and KEEPS_SEAL */
    uint8_t part;
    uint8_t word; /* in the part */
    uint8_t byte; /* in the word */
    uint8_t bytes;
} patch;

enum {
    KEEPS_SEAL = 0x80,
    WORD = 8,
    MOST_BYTES = 16
};

typedef struct part {
    size_t offset;
    size_t bytes;
    void (*seal)(void *start, size_t bytes); /* or NULL */
} part;

static void seal_part(void *start, size_t bytes)
{
    *(uint64_t *)start = shc_seal_of(start, bytes);
}

static void seal_tally(void *start, size_t bytes)
{
    (void)bytes;
    shc_tally *tally = start;
    tally->check = shc_tally_check(tally->posted, tally->digest);
}

static void seal_call(void *start, size_t bytes)
{
    (void)bytes;
    shc_call_entry *call = start;
    call->digest = shc_signature_digest(&call->signature);
    call->sum = shc_call_sum(call, call->digest);
}

// clang-format off
#define PART(name, seal) {offsetof(shc_record, name), sizeof(((shc_record *)0)->name), seal}
#define SEALED(name) PART(name, seal_part)
#define COMM(i) SEALED(comms[i].facts), PART(comms[i].tally, seal_tally), SEALED(comms[i].stall)
#define CALL(i) PART(calls[i], seal_call)

/* Those that the example uses, and the last of each table. */
static const part parts[] = {
    {0, offsetof(shc_record, identity), NULL},
    SEALED(identity), SEALED(door), SEALED(pulse), SEALED(presence), SEALED(phase),
    SEALED(losses), SEALED(silences), SEALED(stragglers), SEALED(failure),
    COMM(0), COMM(1), COMM(SHC_RECORD_COMMS - 1),
    SEALED(sites[0]), SEALED(sites[SHC_RECORD_SITES - 1]),
    SEALED(threads[0].head), SEALED(threads[0].frames[0]),
    SEALED(threads[SHC_RECORD_THREADS - 1].head),
    SEALED(threads[SHC_RECORD_THREADS - 1].frames[SHC_RECORD_FRAMES - 1]),
    CALL(0), CALL(1), CALL(2), CALL(3), CALL(4), CALL(5), CALL(6), CALL(SHC_RECORD_CALLS - 1),
    PART(lacks_flows, NULL), PART(flows[0], NULL), PART(flows[1], NULL), PART(flows[2], NULL),
    PART(flows[3], NULL), PART(flows[SHC_RECORD_FLOWS - 1], NULL)};
// clang-format on

static const shc_record *example(int rank)
{
    static shc_record records[EXAMPLE_RANKS];
    if (records[rank].version == 0) {
        example_record(rank, &records[rank]);
    }
    return &records[rank];
}

void patch_describe(shc_bytes *input, int rank, const shc_record *record)
{
    for (size_t i = 0; i < SHC_COUNT_OF(parts); i++) {
        const char *old = (const char *)example(rank) + parts[i].offset;
        const char *new = (const char *)record + parts[i].offset;
        for (size_t at = 0; at < parts[i].bytes; at += WORD) {
            if (memcmp(old + at, new + at, WORD) != 0) {
                patch p = {.ranks = 1U << rank, .part = i, .word = at / WORD, .bytes = WORD};
                shc_bytes_add(input, &p, sizeof p);
                shc_bytes_add(input, new + at, WORD);
            }
        }
    }
}

static void apply(const uint8_t *at, const uint8_t *end, int rank, shc_record *record)
{
    for (patch p; (size_t)(end - at) >= sizeof p; at += p.bytes) {
        memcpy(&p, at, sizeof p);
        at += sizeof p;
        p.bytes = shc_min(p.bytes % (MOST_BYTES + 1), (size_t)(end - at));
        const part *target = &parts[p.part % SHC_COUNT_OF(parts)];
        char *start = (char *)record + target->offset;
        size_t offset = (size_t)(p.word * WORD + p.byte % WORD) % target->bytes;
        if (p.ranks >> rank & 1) {
            memcpy(start + offset, at, shc_min(p.bytes, target->bytes - offset));
            if (target->seal != NULL && !(p.ranks & KEEPS_SEAL)) {
                target->seal(start, target->bytes);
            }
        }
    }
}

static void parse(const patch_plan *plan, int rank, const shc_record *record, shc_survey *survey)
{
    /* A copy that is just as long, so that a read past its end is seen. */
    void *cut = plan->is_cut >> rank & 1 ? malloc(plan->cut_bytes) : NULL;
    if (cut != NULL) {
        memcpy(cut, record, plan->cut_bytes);
    }
    shc_state state;
    if (shc_record_parse(cut != NULL ? cut : record, cut != NULL ? plan->cut_bytes : sizeof *record,
                         plan->is_writing >> rank & 1, plan->depth, &state,
                         &(shc_door){0}) == SHC_OK) {
        state.head.process = plan->processes[rank] % SHC_PROCESS_END;
        DEMAND(shc_survey_add(survey, &state) == SHC_OK);
    }
    free(cut);
}

void patch_parse(const uint8_t *input, size_t bytes, shc_survey *survey)
{
    static shc_record record;
    patch_plan plan;
    if (bytes < sizeof plan) {
        return;
    }
    memcpy(&plan, input, sizeof plan);
    for (int rank = 0; rank < EXAMPLE_RANKS; rank++) {
        if (!(plan.is_missing >> rank & 1)) {
            record = *example(rank);
            apply(input + sizeof plan, input + bytes, rank, &record);
            parse(&plan, rank, &record, survey);
        }
    }
}
