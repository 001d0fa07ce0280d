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
    SHC_CALL_REDUCE,
    SHC_CALL_GATHER,
    SHC_CALL_SCATTER,
    SHC_CALL_ALL_TO_ALL,
    SHC_CALL_ALL_TO_ALL_V, /* its counts are each rank's own, and so are no part of it */
    SHC_CALL_SEND,         /* these two have no sequence number, and fields as the foreign ones' */
    SHC_CALL_RECEIVE,
    SHC_CALL_END,

    /* The calls of another library. Their label is the function's name. */
    SHC_FOREIGN_BARE = 32, /* with no data that all ranks know of */
    SHC_FOREIGN_DATA,
    SHC_FOREIGN_ROOTED,
    SHC_FOREIGN_LAST, /* it frees the communicator. Whichever function does so, they all match. */
    SHC_FOREIGN_SEND, /* `root` is the peer in the job, and `counts_hash` the tag; -1 is any */
    SHC_FOREIGN_RECEIVE,
    SHC_FOREIGN_END
} shc_call_kind;

/* What other libraries have besides the values of shc_dtype and shc_op. */
enum {
    SHC_ELEMENT_I16 = 32,
    SHC_ELEMENT_U16,
    SHC_ELEMENT_U32,
    SHC_ELEMENT_U64,
    SHC_ELEMENT_F8_E4M3,
    SHC_ELEMENT_F8_E5M2,
    SHC_ELEMENT_LONG_DOUBLE,
    SHC_ELEMENT_C64,
    SHC_ELEMENT_C128,
    SHC_ELEMENT_BOOL,
    SHC_ELEMENT_CHAR,
    SHC_ELEMENT_BYTE,
    SHC_ELEMENT_PACKED, /* it matches any others of as many bytes */
    SHC_ELEMENT_OTHER,
    SHC_ELEMENT_MIXED,
    SHC_ELEMENT_END
};

enum {
    SHC_OPERATOR_LAND = 32,
    SHC_OPERATOR_BAND,
    SHC_OPERATOR_LOR,
    SHC_OPERATOR_BOR,
    SHC_OPERATOR_LXOR,
    SHC_OPERATOR_BXOR,
    SHC_OPERATOR_MINLOC,
    SHC_OPERATOR_MAXLOC,
    SHC_OPERATOR_USER,
    SHC_OPERATOR_END
};

typedef struct shc_signature {
    uint64_t past;        /* the digest of the call before, and so of all earlier ones */
    uint64_t sequence;    /* a communicator's calls count from 1 */
    uint64_t count;       /* as passed; in a _v or _many call, their sum */
    uint64_t counts_hash; /* of a _v or _many call's counts, or of the order of mixed elements */
    uint64_t label_hash;  /* of the whole label */
    union {
        double scale;
        uint64_t bytes; /* in a foreign call */
    };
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

static inline bool shc_signature_is_foreign(const shc_signature *signature)
{
    return signature->kind >= SHC_FOREIGN_BARE;
}

static inline bool shc_call_is_message(shc_call_kind kind)
{
    return kind == SHC_CALL_SEND || kind == SHC_CALL_RECEIVE;
}

/* NULL is allowed. */
static inline bool shc_signature_is_last(const shc_signature *signature)
{
    return signature != NULL && signature->kind == SHC_FOREIGN_LAST;
}

/* Whether its label is the name of a function, which says more than its kind. */
static inline bool shc_signature_is_named(const shc_signature *signature)
{
    return signature->is_internal || shc_signature_is_foreign(signature);
}

static inline bool shc_signature_has_data(const shc_signature *signature)
{
    return !signature->is_internal && signature->kind != SHC_CALL_BARRIER &&
           signature->kind != SHC_FOREIGN_BARE && signature->kind != SHC_FOREIGN_LAST;
}

/* Stands for one foreign call, whatever its past and its elements' types. */
static inline uint64_t shc_signature_untyped(const shc_signature *signature)
{
    return signature->label_hash + signature->bytes * UINT64_C(0x9e3779b97f4a7c15) +
           ((uint64_t)(uint32_t)signature->root << 8 | signature->op) *
               UINT64_C(0xbf58476d1ce4e5b9);
}

/* Whether its numbers all have a meaning. */
bool shc_signature_is_valid(const shc_signature *signature);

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

/* As shc_dtype_name() and shc_op_name(), and those of other libraries too. */
const char *shc_element_name(unsigned element);
const char *shc_operator_name(unsigned op);

#endif
