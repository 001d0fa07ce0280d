/* A call's signature: all that ranks must agree on. It travels with the call's data. */
#ifndef SHC_DIAG_SIGNATURE_H
#define SHC_DIAG_SIGNATURE_H

#include <stdint.h>

#include "base/util.h"

typedef enum shc_call_kind {
    SHC_CALL_REDUCE_SCATTER,
    SHC_CALL_REDUCE_SCATTER_V,
    SHC_CALL_REDUCE_SCATTER_MANY,
    SHC_CALL_ALL_GATHER,
    SHC_CALL_ALL_GATHER_V,
    SHC_CALL_ALL_GATHER_MANY,
    SHC_CALL_ALL_REDUCE,
    SHC_CALL_BROADCAST,
    SHC_CALL_BARRIER,
    SHC_CALL_END
} shc_call_kind;

typedef struct shc_signature {
    uint64_t past;        /* the digest of the call before, and so of all earlier ones */
    uint64_t sequence;    /* a communicator's calls count from 1 */
    uint64_t count;       /* as passed; in a _v or _many call, their sum */
    uint64_t counts_hash; /* of a _v or _many call's counts */
    uint64_t label_hash;  /* of the whole label */
    double scale;
    int32_t root;
    uint8_t kind;
    uint8_t dtype;
    uint8_t output_dtype;
    uint8_t op;          /* 0 where nothing is reduced */
    uint8_t is_internal; /* made by the library, inside the function that the label names */
    char label[47];
} shc_signature;

/* Equal for equal signatures, and almost never otherwise. */
SHC_PRIVATE uint64_t shc_signature_digest(const shc_signature *signature);

/* Whether they are equal but for their pasts. */
bool shc_signature_same_call(const shc_signature *a, const shc_signature *b);

/* Such as: reduce_scatter sum bf16 x 221496 "h.7.mlp" */
#define SHC_SIGNATURE_TEXT_BYTES 192
void shc_signature_describe(const shc_signature *signature, char *text);

/* Only the middle of that: bf16 x 221496 */
void shc_signature_describe_data(const shc_signature *signature, char *text);

/* For two signatures that differ, what to look at first. */
const char *shc_signature_difference(const shc_signature *a, const shc_signature *b);

const char *shc_call_name(shc_call_kind kind);

#endif
