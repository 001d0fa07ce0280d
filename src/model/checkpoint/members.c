/* The punctuation of an object is read here, and its names and values by json-c. */
#include "model/checkpoint/members.h"

#include "base/error.h"
#include "model/checkpoint/tensors.h"

struct shc_walk {
    const char *text;
    size_t bytes;
    size_t at;
    json_tokener *tokener;
};

static shc_status refuse_syntax(const shc_walk *walk, const char *problem)
{
    if (walk->at >= walk->bytes) {
        return shc_fail(SHC_ERR_ARGUMENT, "its JSON is cut short after %zu bytes", walk->bytes);
    }
    return shc_fail(SHC_ERR_ARGUMENT, "bad JSON at byte %zu: %s", walk->at, problem);
}

static char peek(shc_walk *walk)
{
    walk->at += strspn(walk->text + walk->at, " \t\r\n");
    return walk->text[walk->at];
}

static bool pass(shc_walk *walk, char wanted)
{
    bool found = peek(walk) == wanted;
    walk->at += found;
    return found;
}

bool shc_walk_is_at_object(shc_walk *walk)
{
    return peek(walk) == '{';
}

shc_status shc_walk_take(shc_walk *walk, json_object **value)
{
    size_t bytes = shc_min(walk->bytes - walk->at, SHC_MAX_ENTRY_BYTES);
    json_tokener_reset(walk->tokener);
    *value = json_tokener_parse_ex(walk->tokener, walk->text + walk->at, (int)bytes);
    enum json_tokener_error error = json_tokener_get_error(walk->tokener);
    if (error == json_tokener_continue && bytes == SHC_MAX_ENTRY_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT, "the entry at byte %zu of its JSON is longer than %d MiB",
                        walk->at, SHC_MAX_ENTRY_BYTES >> 20);
    }
    walk->at += json_tokener_get_parse_end(walk->tokener);
    return error == json_tokener_success ? SHC_OK
                                         : refuse_syntax(walk, json_tokener_error_desc(error));
}

shc_status shc_walk_skip(shc_walk *walk)
{
    json_object *value;
    SHC_TRY(shc_walk_take(walk, &value));
    json_object_put(value);
    return SHC_OK;
}

const char *shc_json_text(json_object *value)
{
    if (!json_object_is_type(value, json_type_string)) {
        return NULL;
    }
    const char *text = json_object_get_string(value);
    return strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

static shc_status walk_member(shc_walk *walk, shc_member_reader read, void *context)
{
    if (peek(walk) != '"') {
        return refuse_syntax(walk, "expected a name in quotes");
    }
    json_object *key;
    SHC_TRY(shc_walk_take(walk, &key));
    const char *name = shc_json_text(key);
    shc_status status;
    if (name == NULL) {
        status =
            shc_fail(SHC_ERR_ARGUMENT, "the entry before byte %zu has a NUL in its name", walk->at);
    } else {
        status = pass(walk, ':') ? read(walk, name, context) : refuse_syntax(walk, "expected ':'");
    }
    json_object_put(key);
    return status;
}

shc_status shc_walk_object(shc_walk *walk, shc_member_reader read, void *context)
{
    if (!pass(walk, '{')) {
        return refuse_syntax(walk, "expected '{'");
    }
    for (bool is_first = true; !pass(walk, '}'); is_first = false) {
        if (!is_first && !pass(walk, ',')) {
            return refuse_syntax(walk, "expected ',' or '}'");
        }
        SHC_TRY(walk_member(walk, read, context));
    }
    return SHC_OK;
}

shc_status shc_walk_text(const char *text, size_t bytes, shc_member_reader read, void *context)
{
    shc_walk walk = {.text = text, .bytes = bytes, .tokener = json_tokener_new()};
    if (walk.tokener == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a JSON parser");
    }
    json_tokener_set_flags(walk.tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8 |
                                             JSON_TOKENER_ALLOW_TRAILING_CHARS);
    shc_status status = shc_walk_object(&walk, read, context);
    if (status == SHC_OK && (peek(&walk) != '\0' || walk.at < bytes)) {
        status = refuse_syntax(&walk, "text after the last '}'");
    }
    json_tokener_free(walk.tokener);
    return status;
}
