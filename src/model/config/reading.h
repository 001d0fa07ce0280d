/* What a configuration says: the checked values of the keys that we use, and remarks on others. */
#ifndef SHC_MODEL_CONFIG_READING_H
#define SHC_MODEL_CONFIG_READING_H

#include "model/config/keys.h"

#define SHC_MAX_STRAYS 8

typedef enum shc_presence {
    SHC_KEY_ABSENT, /* or null */
    SHC_KEY_AUTO,
    SHC_KEY_GIVEN
} shc_presence;

typedef struct shc_key_value {
    shc_presence presence;
    int line;
    double number; /* 1 for true, an object, or a device other than none; an shc_dtype or shc_op */
    size_t size;   /* of an SHC_KEY_SIZE, where `number` may be rounded */
} shc_key_value;

typedef struct shc_reading {
    shc_key_value values[SHC_USE_END]; /* by use */
    char unsupported[1024];            /* a list of the keys that ask for what we do not do */
    char strays[SHC_MAX_STRAYS][320];  /* a sentence on each of the first unknown keys */
    size_t stray_count;                /* of them all */
} shc_reading;

/* An error names the line, and the key if there is one. */
shc_status shc_reading_take(shc_reading *reading, const char *text, size_t bytes);

#endif
