/* Walks a JSON object, one member at a time. Given the whole of it, json-c would drop all but the
 * last of equal names, cut a name at a NUL, and take memory without bound. */
#ifndef SHC_CHECKPOINT_MEMBERS_H
#define SHC_CHECKPOINT_MEMBERS_H

#include <json.h>

#include "base/util.h"

#define SHC_MAX_ENTRY_BYTES (1 << 20) /* of a name, and of a value that is taken whole */

typedef struct shc_walk shc_walk;

/* It must pass the member's value, with one of the last three functions below. */
typedef shc_status (*shc_member_reader)(shc_walk *walk, const char *name, void *context);

/* `text` is one object, and has a NUL after its `bytes`. */
shc_status shc_walk_text(const char *text, size_t bytes, shc_member_reader read, void *context);

bool shc_walk_is_at_object(shc_walk *walk);

shc_status shc_walk_object(shc_walk *walk, shc_member_reader read, void *context);

/* The caller puts `value`, which is NULL for JSON's null. */
shc_status shc_walk_take(shc_walk *walk, json_object **value);

shc_status shc_walk_skip(shc_walk *walk);

/* NULL unless it is a string with no NUL in it. */
const char *shc_json_text(json_object *value);

#endif
