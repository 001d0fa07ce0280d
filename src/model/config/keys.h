/* DeepSpeed's keys: their names, their types, and what becomes of each here. */
#ifndef SHC_MODEL_CONFIG_KEYS_H
#define SHC_MODEL_CONFIG_KEYS_H

#include "base/util.h"

typedef enum shc_key_type {
    SHC_KEY_FOREIGN, /* not ours, so its value is not looked at */
    SHC_KEY_SECTION,
    SHC_KEY_SECTION_OR_FLAG,
    SHC_KEY_FLAG,
    SHC_KEY_WHOLE,  /* from `least` to `most` */
    SHC_KEY_SIZE,   /* a whole number of 0 or more; one past SIZE_MAX is as good as that */
    SHC_KEY_REAL,   /* 0 or more */
    SHC_KEY_FACTOR, /* within SHC_MOST_FACTOR of 1 */
    SHC_KEY_FACTOR_OR_0,
    SHC_KEY_DTYPE,
    SHC_KEY_OP,
    SHC_KEY_DEVICE
} shc_key_type;

typedef enum shc_key_use {
    SHC_USE_NONE,        /* its value changes no result */
    SHC_USE_UNSUPPORTED, /* it can ask for something that we do not do */

    SHC_USE_STAGE,
    SHC_USE_SHARD_RANKS,
    SHC_USE_BF16,
    SHC_USE_FP16,
    SHC_USE_GRADIENT_OP,
    SHC_USE_ACCUMULATION_STEPS,
    SHC_USE_GRADIENT_DTYPE,
    SHC_USE_COMMUNICATION_DTYPE,
    SHC_USE_OVERLAP,
    SHC_USE_BUCKET,
    SHC_USE_PREDIVIDE,
    SHC_USE_CLIPPING,
    SHC_USE_LOSS_SCALE,
    SHC_USE_SCALE_POWER,
    SHC_USE_SCALE_WINDOW,
    SHC_USE_HYSTERESIS,
    SHC_USE_MIN_SCALE,
    SHC_USE_PARAMETER_PERSISTENCE,
    SHC_USE_MODEL_PERSISTENCE,
    SHC_USE_PREFETCH,
    SHC_USE_MAX_LIVE,
    SHC_USE_MAX_REUSE,
    SHC_USE_END
} shc_key_use;

typedef struct shc_key {
    const char *name; /* one that starts with stage3_ also goes without that */
    shc_key_type type;
    shc_key_use use;
    int least;
    int most;
    const char *alias;
    const char *slip; /* a wrong name for it, whose spelling is as near to another key */
    const struct shc_key *members; /* of a section, up to one without a name; may be NULL */
    bool is_open;                  /* a section in which others keep keys of their own */
    bool may_be_null;
} shc_key;

/* The section that is the whole file. */
const shc_key *shc_key_root(void);

/* These return NULL if there is none. */
const shc_key *shc_key_find(const shc_key *section, const char *name);

/* The name in `section` of which `name` is most likely a misspelling. */
const char *shc_key_suggest(const shc_key *section, const char *name);

/* The one section in which a key of that name would have a use. */
const shc_key *shc_key_home(const char *name);

#endif
