/* Finds where ranks differ in what they must have alike: a framework's values, and the replicas. */
#include <string.h>

#include "base/dtype.h"
#include "base/hash.h"
#include "engine/exchange.h"
#include "model/model.h"

enum {
    COMPARED_AT_ONCE = 512
};

/* Gives `count` if all ranks have the same. The greatest complement is that of the least value. */
static shc_status find_difference(shc_comm *comm, const char *label, bool is_internal,
                                  const int64_t *values, size_t count, size_t *first)
{
    int64_t most[COMPARED_AT_ONCE][2];
    for (size_t i = 0; i < count; i++) {
        most[i][0] = values[i];
        most[i][1] = ~values[i];
    }
    shc_call call = {.kind = SHC_CALL_ALL_REDUCE,
                     .buffer = {most, most, 2 * count},
                     .dtype = SHC_I64,
                     .op = SHC_MAX,
                     .options = &(shc_options){.size = sizeof(shc_options), .label = label},
                     .is_internal = is_internal};
    SHC_TRY(shc_exchange(comm, &call));
    for (*first = 0; *first < count && most[*first][0] == ~most[*first][1];) {
        ++*first;
    }
    return SHC_OK;
}

shc_status shc_model_compare(shc_model *model, const char *label, const int64_t *values,
                             size_t count, size_t *first_difference)
{
    SHC_NOTE_CALLER();
    SHC_TRY(shc_model_check(model, __func__, SHC_MODEL_UPDATING));
    if (count > 0) {
        SHC_REQUIRE(values);
    }
    SHC_REQUIRE(first_difference);
    /* The last batch is never full, so a rank with another count makes another call. */
    size_t done = 0;
    size_t found = 0;
    do {
        size_t batch = shc_min(count - done, COMPARED_AT_ONCE);
        const int64_t *next = batch > 0 ? values + done : NULL;
        SHC_TRY(shc_model_note(
            model, find_difference(model->state.comm, label, false, next, batch, &found)));
        done += found;
    } while (found == COMPARED_AT_ONCE);
    *first_difference = done;
    return SHC_OK;
}

/* A shard is a whole number of words. */
static shc_status fingerprint(shc_model *model, const char *function, const shc_flat *flat,
                              int64_t *result)
{
    size_t shard_bytes = flat->shard_elements * shc_dtype_bytes(flat->dtype);
    uint64_t hash = 0;
    for (size_t done = 0; done < shard_bytes; done += SHC_BOUNCE_BYTES) {
        const char *data = shc_window_memory(model->state.window) + flat->shard_offset + done;
        size_t bytes = shc_min(shard_bytes - done, SHC_BOUNCE_BYTES);
        SHC_TRY(shc_model_fetch(model, function, &data, bytes));
        for (size_t at = 0; at < bytes; at += sizeof hash) {
            uint64_t word;
            memcpy(&word, data + at, sizeof word);
            hash = shc_hash_word(hash, word);
        }
    }
    *result = (int64_t)(hash >> 1);
    return SHC_OK;
}

shc_status shc_compare_replicas(shc_model *model, const char *function)
{
    const shc_model_state *state = &model->state;
    const shc_flat *flats = state->layout.flats;
    for (size_t first = 0; first < (size_t)state->layout.flat_count; first += COMPARED_AT_ONCE) {
        size_t count = shc_min(COMPARED_AT_ONCE, (size_t)state->layout.flat_count - first);
        int64_t prints[COMPARED_AT_ONCE];
        for (size_t i = 0; i < count; i++) {
            SHC_TRY(fingerprint(model, function, &flats[first + i], &prints[i]));
        }
        size_t found = count;
        SHC_TRY(find_difference(state->team.replicas, function, true, prints, count, &found));
        if (found < count) {
            return shc_fail(SHC_ERR_MISMATCH,
                            "%s: the replicas have different first values in group \"%s\": let "
                            "each element depend on its index alone, or use shc_model_scatter()",
                            function, model->declaration.groups[flats[first + found].group].name);
        }
    }
    return SHC_OK;
}
