/* Reads datatypes. What a derived one comes to is kept as an attribute of it. */
#include "preload/mpi/types.h"

#include <stdlib.h>

#define BASE UINT64_C(0x94d049bb133111eb)

enum {
    MOST_DEPTH = 64
};

table predefined_types = TABLE_OF(datatype);
static int type_key = MPI_KEYVAL_INVALID;
static pthread_mutex_t attribute_lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- Sequences ---- */

static datatype join(datatype first, datatype second)
{
    uint8_t a = first.of_one.element;
    uint8_t b = second.of_one.element;
    uint8_t both =
        a == SHC_ELEMENT_PACKED || b == SHC_ELEMENT_PACKED ? SHC_ELEMENT_PACKED : SHC_ELEMENT_MIXED;
    return (datatype){.of_one = {.count = first.of_one.count + second.of_one.count,
                                 .bytes = first.of_one.bytes + second.of_one.bytes,
                                 .element = a == 0 || a == b ? b
                                            : b == 0         ? a
                                                             : both},
                      .hash = first.hash * second.shift + second.hash,
                      .shift = first.shift * second.shift};
}

static datatype repeat(datatype part, uint64_t times)
{
    datatype whole = {.shift = 1};
    for (; times > 0; times /= 2) {
        whole = times % 2 != 0 ? join(whole, part) : whole;
        part = join(part, part);
    }
    return whole;
}

static datatype single(uint8_t element, uint64_t bytes)
{
    return (datatype){.of_one = {.count = 1, .bytes = bytes, .element = element},
                      .hash = shc_hash_word(0, element),
                      .shift = BASE};
}

uint64_t type_order(const datatype *type, int count)
{
    return repeat(*type, (uint64_t)count).hash;
}

static uint64_t size_of(MPI_Datatype handle)
{
    MPI_Count bytes = 0;
    PMPI_Type_size_x(handle, &bytes);
    return bytes > 0 ? (uint64_t)bytes : 0;
}

/* ---- Predefined types ---- */

/* Each family's element for 1, 2, 4, 8, 16 and 32 bytes. */
typedef uint8_t family[6];

static void learn(MPI_Datatype handle, datatype type)
{
    datatype *place = table_find(&predefined_types, (uintptr_t)handle) == NULL
                          ? table_add(&predefined_types, (uintptr_t)handle)
                          : NULL;
    if (place != NULL) {
        *place = type;
    }
}

/* The list ends with NULL. A Fortran type may be missing from this build of MPI. */
static void learn_family(const family by_size, const MPI_Datatype *handles)
{
    for (; *handles != NULL; handles++) {
        uint64_t bytes = *handles != MPI_DATATYPE_NULL ? size_of(*handles) : 0;
        for (size_t i = 0; i < sizeof(family); i++) {
            if (bytes == UINT64_C(1) << i && by_size[i] != 0) {
                datatype type = single(by_size[i], bytes);
                type.is_plain = true;
                learn(*handles, type);
            }
        }
    }
}

static void learn_pair(MPI_Datatype handle, MPI_Datatype first, MPI_Datatype second)
{
    if (handle != MPI_DATATYPE_NULL && type_predefined(first) != NULL &&
        type_predefined(second) != NULL) {
        learn(handle, join(*type_predefined(first), *type_predefined(second)));
    }
}

#define TYPES(...) ((const MPI_Datatype[]){__VA_ARGS__, NULL})

/* Those that this build of MPI has. */
static void learn_sized_fortran_types(void)
{
#if defined(MPI_INTEGER1) && defined(MPI_INTEGER2) && defined(MPI_INTEGER4) && defined(MPI_INTEGER8)
    learn_family((family){SHC_I8, SHC_ELEMENT_I16, SHC_I32, SHC_I64},
                 TYPES(MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8));
#endif
#if defined(MPI_REAL4) && defined(MPI_REAL8) && defined(MPI_COMPLEX8) && defined(MPI_COMPLEX16)
    learn_family((family){0, 0, SHC_F32, SHC_F64}, TYPES(MPI_REAL4, MPI_REAL8));
    learn_family((family){0, 0, 0, SHC_ELEMENT_C64, SHC_ELEMENT_C128},
                 TYPES(MPI_COMPLEX8, MPI_COMPLEX16));
#endif
}

static void learn_predefined(void)
{
    learn_sized_fortran_types();
    learn_family((family){SHC_I8, SHC_ELEMENT_I16, SHC_I32, SHC_I64},
                 TYPES(MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T,
                       MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT,
                       MPI_INTEGER));
    learn_family((family){SHC_U8, SHC_ELEMENT_U16, SHC_ELEMENT_U32, SHC_ELEMENT_U64},
                 TYPES(MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
                       MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T,
                       MPI_UINT64_T));
    learn_family((family){0, 0, SHC_F32, SHC_F64, SHC_ELEMENT_LONG_DOUBLE},
                 TYPES(MPI_FLOAT, MPI_DOUBLE, MPI_LONG_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION));
    learn_family((family){0, 0, 0, SHC_ELEMENT_C64, SHC_ELEMENT_C128},
                 TYPES(MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
                       MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX));
    learn_family((family){SHC_ELEMENT_BOOL}, TYPES(MPI_C_BOOL, MPI_CXX_BOOL));
    learn_family((family){SHC_ELEMENT_CHAR}, TYPES(MPI_CHAR, MPI_CHARACTER));
    learn_family((family){SHC_ELEMENT_BYTE}, TYPES(MPI_BYTE));
    learn_family((family){SHC_ELEMENT_PACKED}, TYPES(MPI_PACKED));
    learn_pair(MPI_2INTEGER, MPI_INTEGER, MPI_INTEGER);
    learn_pair(MPI_2REAL, MPI_REAL, MPI_REAL);
    learn_pair(MPI_2DOUBLE_PRECISION, MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION);
    learn_pair(MPI_2INT, MPI_INT, MPI_INT);
    learn_pair(MPI_SHORT_INT, MPI_SHORT, MPI_INT);
    learn_pair(MPI_LONG_INT, MPI_LONG, MPI_INT);
    learn_pair(MPI_FLOAT_INT, MPI_FLOAT, MPI_INT);
    learn_pair(MPI_DOUBLE_INT, MPI_DOUBLE, MPI_INT);
    learn_pair(MPI_LONG_DOUBLE_INT, MPI_LONG_DOUBLE, MPI_INT);
}

/* ---- Derived types ---- */

/* All that is known of it is its size, and so it matches as packed data does. */
static datatype opaque(MPI_Datatype handle)
{
    return repeat(single(SHC_ELEMENT_PACKED, 1), size_of(handle));
}

typedef struct envelope {
    int integers;
    int addresses;
    int types;
    int combiner;
} envelope;

static envelope open_envelope(MPI_Datatype handle)
{
    envelope of = {0};
    PMPI_Type_get_envelope(handle, &of.integers, &of.addresses, &of.types, &of.combiner);
    return of;
}

static datatype decode(MPI_Datatype handle, int depth);

/* Every combiner but a struct's repeats one type. */
// NOLINTNEXTLINE(misc-no-recursion): MOST_DEPTH bounds it
static datatype combine(MPI_Datatype handle, envelope of, const int *integers, MPI_Datatype *parts,
                        int depth)
{
    datatype whole = {.shift = 1};
    datatype part = {0};
    for (int i = 0; i < of.types; i++) {
        part = decode(parts[i], depth + 1);
        uint64_t times = of.combiner == MPI_COMBINER_STRUCT
                             ? (uint64_t)integers[1 + i]
                             : size_of(handle) / shc_max(part.of_one.bytes, 1);
        whole = join(whole, repeat(part, times));
        if (open_envelope(parts[i]).types > 0) {
            PMPI_Type_free(&parts[i]);
        }
    }
    whole.is_plain = part.is_plain &&
                     (of.combiner == MPI_COMBINER_CONTIGUOUS || of.combiner == MPI_COMBINER_DUP);
    return whole;
}

// NOLINTNEXTLINE(misc-no-recursion)
static datatype decode(MPI_Datatype handle, int depth)
{
    const datatype *known = type_predefined(handle);
    if (known != NULL) {
        return *known;
    }
    envelope of = open_envelope(handle);
    if (of.combiner == MPI_COMBINER_NAMED) {
        return repeat(single(SHC_ELEMENT_OTHER, 1), size_of(handle));
    }
    if (of.types == 0 || depth == MOST_DEPTH) {
        return opaque(handle);
    }
    int *integers = calloc((size_t)of.integers + 1, sizeof *integers);
    MPI_Aint *addresses = calloc((size_t)of.addresses + 1, sizeof *addresses);
    MPI_Datatype *parts = calloc((size_t)of.types, sizeof(MPI_Datatype));
    bool is_read = integers != NULL && addresses != NULL && parts != NULL &&
                   PMPI_Type_get_contents(handle, of.integers, of.addresses, of.types, integers,
                                          addresses, parts) == MPI_SUCCESS;
    datatype type = is_read ? combine(handle, of, integers, parts, depth) : opaque(handle);
    free(integers);
    free(addresses);
    free(parts);
    return type;
}

/* Two threads may use one type at once, and the second must not replace what the first is reading.
 */
static datatype recall(MPI_Datatype handle)
{
    datatype *kept = NULL;
    int is_there = 0;
    PMPI_Type_get_attr(handle, type_key, &kept, &is_there);
    if (is_there) {
        return *kept;
    }
    datatype type = decode(handle, 0);
    kept = malloc(sizeof *kept);
    if (kept != NULL) {
        *kept = type;
        if (PMPI_Type_set_attr(handle, type_key, kept) != MPI_SUCCESS) {
            free(kept);
        }
    }
    return type; // NOLINT(clang-analyzer-unix.Malloc): the attribute has it
}

datatype type_describe(MPI_Datatype handle)
{
    const datatype *known = type_predefined(handle);
    if (known != NULL || handle == NULL || handle == MPI_DATATYPE_NULL) {
        return known != NULL ? *known : (datatype){0};
    }
    pthread_mutex_lock(&attribute_lock);
    datatype type = recall(handle);
    pthread_mutex_unlock(&attribute_lock);
    return type;
}

static int forget(MPI_Datatype handle, int key, void *kept, void *unused)
{
    (void)handle, (void)key, (void)unused;
    free(kept);
    return MPI_SUCCESS;
}

void types_start(void)
{
    learn_predefined();
    PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, forget, &type_key, NULL);
}

void types_stop(void)
{
    PMPI_Type_free_keyval(&type_key);
    table_clear(&predefined_types);
}

uint8_t operator_of(MPI_Op op)
{
    static const struct {
        MPI_Op handle;
        uint8_t code;
    } operators[] = {
        {MPI_SUM, SHC_SUM},
        {MPI_MAX, SHC_MAX},
        {MPI_MIN, SHC_MIN},
        {MPI_PROD, SHC_PROD},
        {MPI_LAND, SHC_OPERATOR_LAND},
        {MPI_LOR, SHC_OPERATOR_LOR},
        {MPI_LXOR, SHC_OPERATOR_LXOR},
        {MPI_BAND, SHC_OPERATOR_BAND},
        {MPI_BOR, SHC_OPERATOR_BOR},
        {MPI_BXOR, SHC_OPERATOR_BXOR},
        {MPI_MINLOC, SHC_OPERATOR_MINLOC},
        {MPI_MAXLOC, SHC_OPERATOR_MAXLOC},
    };
    for (size_t i = 0; i < SHC_COUNT_OF(operators); i++) {
        if (operators[i].handle == op) {
            return operators[i].code;
        }
    }
    return SHC_OPERATOR_USER;
}
