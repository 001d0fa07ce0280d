/* The wrappers of collectives, sends and receives, and their signatures. */
#include "preload/nccl/parts.h"

/* What a row of functions.def says, with the call's arguments. */
typedef struct description {
    const char *name;
    const char *known_as; /* if that is not its name */
    shc_pattern pattern;
    size_t count;
    ncclDataType_t type;
    bool reduces;
    ncclRedOp_t op;
    int rank;
} description;

static const struct {
    uint8_t element;
    uint8_t bytes;
} types[] = {[ncclInt8] = {SHC_I8, 1},
             [ncclUint8] = {SHC_U8, 1},
             [ncclInt32] = {SHC_I32, 4},
             [ncclUint32] = {SHC_ELEMENT_U32, 4},
             [ncclInt64] = {SHC_I64, 8},
             [ncclUint64] = {SHC_ELEMENT_U64, 8},
             [ncclFloat16] = {SHC_F16, 2},
             [ncclFloat32] = {SHC_F32, 4},
             [ncclFloat64] = {SHC_F64, 8},
             [ncclBfloat16] = {SHC_BF16, 2},
             [ncclFloat8e4m3] = {SHC_ELEMENT_F8_E4M3, 1},
             [ncclFloat8e5m2] = {SHC_ELEMENT_F8_E5M2, 1}};

/* The numbers of those that the program has made differ from rank to rank. */
static uint8_t operator_of(ncclRedOp_t op)
{
    static const uint8_t operators[] = {[ncclSum] = SHC_SUM,
                                        [ncclProd] = SHC_PROD,
                                        [ncclMax] = SHC_MAX,
                                        [ncclMin] = SHC_MIN,
                                        [ncclAvg] = SHC_AVG};
    return (size_t)op < SHC_COUNT_OF(operators) ? operators[op] : SHC_OPERATOR_USER;
}

shc_nccl_call shc_nccl_bare_call(const char *name, const char *known_as, shc_call_kind kind)
{
    shc_nccl_call call = {.signature = {.label_hash = shc_hash_text(0, known_as), .kind = kind},
                          .pattern =
                              kind == SHC_FOREIGN_LAST ? SHC_PATTERN_NOBODY : SHC_PATTERN_ALL};
    shc_copy_text(call.signature.label, sizeof call.signature.label, name);
    return call;
}

static shc_nccl_call describe(const description *from)
{
    static const shc_call_kind kinds[] = {[SHC_PATTERN_ALL] = SHC_FOREIGN_DATA,
                                          [SHC_PATTERN_TO_ROOT] = SHC_FOREIGN_ROOTED,
                                          [SHC_PATTERN_FROM_ROOT] = SHC_FOREIGN_ROOTED,
                                          [SHC_PATTERN_SEND] = SHC_FOREIGN_SEND,
                                          [SHC_PATTERN_RECEIVE] = SHC_FOREIGN_RECEIVE};
    const char *known_as = from->known_as != NULL ? from->known_as : from->name;
    shc_nccl_call call = shc_nccl_bare_call(from->name, known_as, kinds[from->pattern]);
    shc_signature *signature = &call.signature;
    bool is_known = (size_t)from->type < SHC_COUNT_OF(types);
    call.pattern = from->pattern;
    call.rank = signature->root = from->rank;
    signature->count = from->count;
    signature->bytes = is_known ? from->count * types[from->type].bytes : 0;
    signature->dtype = is_known ? types[from->type].element : SHC_ELEMENT_OTHER;
    signature->output_dtype = signature->dtype;
    signature->op = from->reduces ? operator_of(from->op) : 0;
    signature->counts_hash = signature->kind >= SHC_FOREIGN_SEND ? UINT64_MAX : 0; /* no tag */
    return call;
}

#define OP(value) .reduces = true, .op = (value),
#define RANK(value) .rank = (value),
#define SAME_AS(other) .known_as = #other,

#define FUNCTION(...)
#define CALL(function, parameters, arguments, whom, extras)                                 \
    ncclResult_t shc_wrap_##function(const void *caller, shc_real_##function *real,         \
                                     LIST parameters, ncclComm_t comm, cudaStream_t stream) \
    {                                                                                       \
        shc_nccl_call call = describe(&(description){.name = #function,                     \
                                                     .pattern = SHC_PATTERN_##whom,         \
                                                     .count = count,                        \
                                                     .type = type,                          \
                                                     extras});                              \
        shc_group_enter(comm, &call, caller, &stream);                                      \
        ncclResult_t code = real(LIST arguments, comm, stream);                             \
        shc_group_leave(code);                                                              \
        return code;                                                                        \
    }
#include "preload/nccl/functions.def"
