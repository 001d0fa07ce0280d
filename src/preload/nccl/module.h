/* What the shim knows of libshardcoll-watch-nccl. */
#ifndef SHC_PRELOAD_NCCL_MODULE_H
#define SHC_PRELOAD_NCCL_MODULE_H

#include <nccl.h>

/* ---- For functions.def, whose lists of parameters begin with a comma unless they are empty ----
 */

#define LIST(...) __VA_ARGS__
#define PICK(...) PICK_TENTH(__VA_ARGS__, SOME, SOME, SOME, SOME, SOME, SOME, SOME, SOME, NONE, )
#define PICK_TENTH(a, b, c, d, e, f, g, h, i, j, ...) j
#define JOIN(left, right) JOIN_NOW(left, right)
#define JOIN_NOW(left, right) left##right

/* As the function's own list. */
#define ALONE(...) JOIN(ALONE_, PICK(__VA_ARGS__))(__VA_ARGS__)
#define ALONE_NONE(...) void
#define ALONE_SOME(nothing, ...) __VA_ARGS__

/* The comma that goes before its arguments, if it has any. */
#define COMMA(...) JOIN(COMMA_, PICK(__VA_ARGS__))
#define COMMA_NONE
#define COMMA_SOME ,

/* ---- The module ---- */

/* A wrapper takes the address to which the program's call returns, NCCL's own function, and then
 * that one's arguments. */
#define FUNCTION(name, parameters, arguments)                   \
    typedef ncclResult_t shc_real_##name(ALONE parameters);     \
    typedef ncclResult_t shc_wrapper_##name(const void *caller, \
                                            shc_real_##name *real LIST parameters);
#include "preload/nccl/functions.def"

typedef struct shc_nccl_wrappers {
#define FUNCTION(name, parameters, arguments) shc_wrapper_##name *(name);
#include "preload/nccl/functions.def"
} shc_nccl_wrappers;

#define SHC_NCCL_MODULE "libshardcoll-watch-nccl.so.0"

/* It is called once. NULL means that NCCL is not to be watched. */
typedef const shc_nccl_wrappers *shc_nccl_starter(void);
__attribute__((visibility("default"))) shc_nccl_starter shc_nccl_watch;

#endif
