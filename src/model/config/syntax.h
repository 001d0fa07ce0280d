/* The syntax of a configuration: JSON with comments and trailing commas, and no key twice. */
#ifndef SHC_MODEL_CONFIG_SYNTAX_H
#define SHC_MODEL_CONFIG_SYNTAX_H

#include <json.h>

#include "base/util.h"

#define SHC_CONFIG_MAX_BYTES (1 << 20)
#define SHC_CONFIG_MAX_DEPTH 32 /* of objects and arrays, counting the outermost */

/* A key and its value. */
typedef struct shc_member {
    const struct shc_member *parent; /* NULL for the outermost object */
    const char *name;
    int line;
    json_type type;
    json_object *scalar; /* NULL for an object, an array or null */

    /* The visitor may set these. */
    const char *identity; /* the same for all names of one key */
    const void *meaning;  /* of an object: without one, its members are not visited */
} shc_member;

/* Sees an object before its members. Nothing in `member` outlives the visits of those. */
typedef shc_status (*shc_member_visitor)(void *context, shc_member *member);

/* Checks the whole text, which is one object, and visits its members in order. `meaning` is that
 * object's. An error names the line. */
shc_status shc_config_walk(const char *text, size_t bytes, const void *meaning,
                           shc_member_visitor visit, void *context);

/* A user's text, cut short enough for a message. */
typedef struct shc_quote {
    char text[128];
} shc_quote;

/* Such as zero_optimization.stage */
shc_quote shc_member_path(const shc_member *member);

#endif
