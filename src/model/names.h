/* A hash table from names to their numbers. It starts as zeros, and owns copies of the names. */
#ifndef SHC_MODEL_NAMES_H
#define SHC_MODEL_NAMES_H

#include "base/util.h"

typedef struct shc_names {
    struct shc_name *slots;
    size_t slot_count; /* a power of two, and at least twice `count` */
    int count;
} shc_names;

/* The name's number, or -1. */
int shc_names_find(const shc_names *names, const char *name);

/* Gives a new name the next number. `copy` lasts as long as the table. */
shc_status shc_names_add(shc_names *names, const char *name, const char **copy);

void shc_names_free(shc_names *names);

#endif
