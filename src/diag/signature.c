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
        [SHC_CALL_REDUCE] = "reduce",
        [SHC_CALL_GATHER] = "gather",
        [SHC_CALL_SCATTER] = "scatter",
        [SHC_CALL_ALL_TO_ALL] = "all_to_all",
        [SHC_CALL_ALL_TO_ALL_V] = "all_to_all_v",
        [SHC_CALL_SEND] = "send",
        [SHC_CALL_RECEIVE] = "receive",
    };
    return kind < SHC_CALL_END ? names[kind] : "?";
}

const char *shc_element_name(unsigned element)
{
    static const char *const names[] = {"i16",    "u16",         "u32",    "u64",   "f8e4m3",
                                        "f8e5m2", "long double", "c64",    "c128",  "bool",
                                        "char",   "byte",        "packed", "other", "mixed"};
    _Static_assert(SHC_COUNT_OF(names) == SHC_ELEMENT_END - SHC_ELEMENT_I16, "a name is missing");
    if (element >= SHC_ELEMENT_I16 && element < SHC_ELEMENT_END) {
        return names[element - SHC_ELEMENT_I16];
    }
    return element != 0 ? shc_dtype_name(element) : "nothing";
}

const char *shc_operator_name(unsigned op)
{
    static const char *const names[] = {"land", "band",   "lor",    "bor", "lxor",
                                        "bxor", "minloc", "maxloc", "user"};
    _Static_assert(SHC_COUNT_OF(names) == SHC_OPERATOR_END - SHC_OPERATOR_LAND,
                   "a name is missing");
    return op >= SHC_OPERATOR_LAND && op < SHC_OPERATOR_END ? names[op - SHC_OPERATOR_LAND]
                                                            : shc_op_name(op);
}

static bool is_among(unsigned value, unsigned own_end, unsigned foreign_first, unsigned foreign_end)
{
    return value < own_end || (value >= foreign_first && value < foreign_end);
}

bool shc_signature_is_valid(const shc_signature *signature)
{
    return is_among(signature->kind, SHC_CALL_END, SHC_FOREIGN_BARE, SHC_FOREIGN_END) &&
           is_among(signature->dtype, SHC_I64 + 1, SHC_ELEMENT_I16, SHC_ELEMENT_END) &&
           is_among(signature->output_dtype, SHC_I64 + 1, SHC_ELEMENT_I16, SHC_ELEMENT_END) &&
           is_among(signature->op, SHC_PROD + 1, SHC_OPERATOR_LAND, SHC_OPERATOR_END) &&
           signature->is_internal <= 1;
}

/* `odd` makes it one to one. The first shift brings a word's top bits down, where a change in them
 * spreads. */
static uint64_t mix(uint64_t word, uint64_t odd)
{
    word = (word ^ word >> 32) * odd;
    return word ^ word >> 29;
}

/* Each field is mixed by itself, so the CPU can do all at once. A change in any one always shows.
 */
uint64_t shc_signature_digest(const shc_signature *signature)
{
    uint64_t small_fields = (uint32_t)signature->root | (uint64_t)signature->kind << 32 |
                            (uint64_t)signature->dtype << 40 |
                            (uint64_t)signature->output_dtype << 48 | (uint64_t)signature->op << 56;
    /* Every field before the label's text, for which `label_hash` stands. */
    _Static_assert(offsetof(shc_signature, is_internal) == 7 * sizeof(uint64_t),
                   "a field is left out");
    uint64_t sum = mix(signature->past, UINT64_C(0x9e3779b97f4a7c15)) +
                   mix(signature->sequence, UINT64_C(0xbf58476d1ce4e5b9)) +
                   mix(signature->count, UINT64_C(0x94d049bb133111eb)) +
                   mix(signature->counts_hash, UINT64_C(0xd6e8feb86659fd93)) +
                   mix(signature->label_hash, UINT64_C(0xc2b2ae3d27d4eb4f)) +
                   mix(signature->bytes, UINT64_C(0x9fb21c651e98df25)) +
                   mix(small_fields, UINT64_C(0xff51afd7ed558ccd));
    return mix(sum + signature->is_internal + 2, UINT64_C(0xc4ceb9fe1a85ec53));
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

static void append_peer(const shc_signature *signature, char *text)
{
    if (signature->root >= 0) {
        bool sends = signature->kind == SHC_CALL_SEND || signature->kind == SHC_FOREIGN_SEND;
        append(text, " %s rank %d", sends ? "to" : "from", signature->root);
    }
    if (signature->counts_hash != UINT64_MAX) {
        append(text, " with tag %" PRIu64, signature->counts_hash);
    }
}

static void append_data(const shc_signature *signature, const char *before, char *text)
{
    if (signature->kind == SHC_CALL_ALL_TO_ALL_V) {
        append(text, "%s%s", before, shc_element_name(signature->dtype));
    } else if (shc_signature_has_data(signature) && signature->dtype != 0) {
        append(text, "%s%s x %" PRIu64, before, shc_element_name(signature->dtype),
               signature->count);
    }
    if (signature->output_dtype != signature->dtype) {
        append(text, " to %s", shc_element_name(signature->output_dtype));
    }
    if (!shc_signature_is_foreign(signature) && signature->scale != 1) {
        append(text, " scaled by %.9g", signature->scale);
    }
    if (signature->kind == SHC_CALL_BROADCAST || signature->kind == SHC_CALL_SCATTER) {
        append(text, " from root %d", signature->root);
    } else if (signature->kind == SHC_CALL_REDUCE || signature->kind == SHC_CALL_GATHER) {
        append(text, " to root %d", signature->root);
    } else if (signature->kind == SHC_FOREIGN_ROOTED) {
        append(text, "%swith root %d", text[0] != '\0' ? " " : "", signature->root);
    } else if (shc_call_is_message(signature->kind) || signature->kind >= SHC_FOREIGN_SEND) {
        append_peer(signature, text);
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
    bool is_named = shc_signature_is_named(signature);
    append(text, "%.*s", label_bytes, is_named ? signature->label : shc_call_name(signature->kind));
    if (signature->op != 0) {
        append(text, " %s", shc_operator_name(signature->op));
    }
    append_data(signature, " ", text);
    if (!is_named && signature->label[0] != '\0') {
        append(text, " \"%.*s\"", label_bytes, signature->label);
    }
}

const char *shc_signature_difference(const shc_signature *a, const shc_signature *b)
{
    if (a->sequence != b->sequence || shc_signature_same_call(a, b)) {
        return "They disagreed about an earlier call, which moved no data between them";
    }
    if (a->kind != b->kind || a->is_internal || b->is_internal ||
        (shc_signature_is_foreign(a) && a->label_hash != b->label_hash)) {
        return "Look for a branch that only one side takes";
    }
    if (a->label_hash != b->label_hash) {
        return "The labels differ: look for calls that they make in different orders";
    }
    if (a->dtype != b->dtype || a->output_dtype != b->output_dtype) {
        return "The dtypes differ";
    }
    if (a->count != b->count || a->counts_hash != b->counts_hash) {
        const char *in_detail =
            shc_signature_is_foreign(a)
                ? "The types or counts differ in detail, or between what is sent and received"
                : "The counts have the same sum, but differ";
        return a->count != b->count ? "The counts differ" : in_detail;
    }
    if (a->op != b->op) {
        return "The operators differ";
    }
    return a->root != b->root            ? "The roots differ"
           : shc_signature_is_foreign(a) ? "The sizes differ"
                                         : "The scales differ";
}
