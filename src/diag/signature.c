/* Compares and describes signatures. */
#include "diag/signature.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"

const char *shc_call_name(shc_call_kind kind)
{
    static const char *const names[SHC_CALL_END] = {
        [SHC_CALL_REDUCE_SCATTER] = "reduce_scatter",
        [SHC_CALL_REDUCE_SCATTER_V] = "reduce_scatter_v",
        [SHC_CALL_REDUCE_SCATTER_MANY] = "reduce_scatter_many",
        [SHC_CALL_ALL_GATHER] = "all_gather",
        [SHC_CALL_ALL_GATHER_V] = "all_gather_v",
        [SHC_CALL_ALL_GATHER_MANY] = "all_gather_many",
        [SHC_CALL_ALL_REDUCE] = "all_reduce",
        [SHC_CALL_BROADCAST] = "broadcast",
        [SHC_CALL_BARRIER] = "barrier",
    };
    return kind < SHC_CALL_END ? names[kind] : "?";
}

uint64_t shc_signature_digest(const shc_signature *signature)
{
    /* Every field before the label's text, for which `label_hash` stands. */
    uint64_t words[offsetof(shc_signature, is_internal) / sizeof(uint64_t)];
    _Static_assert(sizeof words == offsetof(shc_signature, is_internal), "a field is left out");
    memcpy(words, signature, sizeof words);
    uint64_t digest = signature->is_internal;
    for (size_t i = 0; i < SHC_COUNT_OF(words); i++) {
        digest = shc_hash_word(digest, words[i]);
    }
    return digest;
}

bool shc_signature_same_call(const shc_signature *a, const shc_signature *b)
{
    shc_signature with_past_of_a = *b;
    with_past_of_a.past = a->past;
    return shc_signature_digest(a) == shc_signature_digest(&with_past_of_a);
}

SHC_PRINTF(2, 3) static void append(char *text, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, SHC_SIGNATURE_TEXT_BYTES - used, format, arguments);
    va_end(arguments);
}

static void append_data(const shc_signature *signature, const char *before, char *text)
{
    if (signature->kind != SHC_CALL_BARRIER) {
        append(text, "%s%s x %" PRIu64, before, shc_dtype_name(signature->dtype), signature->count);
    }
    if (signature->output_dtype != signature->dtype) {
        append(text, " to %s", shc_dtype_name(signature->output_dtype));
    }
    if (signature->scale != 1) {
        append(text, " scaled by %.9g", signature->scale);
    }
    if (signature->kind == SHC_CALL_BROADCAST) {
        append(text, " from root %d", signature->root);
    }
}

void shc_signature_describe_data(const shc_signature *signature, char *text)
{
    text[0] = '\0';
    append_data(signature, "", text);
}

void shc_signature_describe(const shc_signature *signature, char *text)
{
    int label_bytes = (int)sizeof signature->label; /* a peer's may lack its NUL */
    text[0] = '\0';
    if (signature->is_internal) {
        append(text, "%.*s", label_bytes, signature->label);
        return;
    }
    append(text, "%s", shc_call_name(signature->kind));
    if (signature->op != 0) {
        append(text, " %s", shc_op_name(signature->op));
    }
    append_data(signature, " ", text);
    if (signature->label[0] != '\0') {
        append(text, " \"%.*s\"", label_bytes, signature->label);
    }
}

const char *shc_signature_difference(const shc_signature *a, const shc_signature *b)
{
    if (a->sequence != b->sequence || shc_signature_same_call(a, b)) {
        return "They disagreed about an earlier call, which moved no data between them";
    }
    if (a->kind != b->kind || a->is_internal || b->is_internal) {
        return "Look for a branch that only one side takes";
    }
    if (a->label_hash != b->label_hash) {
        return "The labels differ: look for calls that they make in different orders";
    }
    if (a->dtype != b->dtype || a->output_dtype != b->output_dtype) {
        return "The dtypes differ";
    }
    if (a->count != b->count || a->counts_hash != b->counts_hash) {
        return a->count != b->count ? "The counts differ"
                                    : "The counts have the same sum, but differ";
    }
    if (a->op != b->op) {
        return "The operators differ";
    }
    return a->root != b->root ? "The roots differ" : "The scales differ";
}
