/* The syntax of a configuration.
 *
 * json-c gets one string, number or word at a time. Given the whole text, it would refuse comments
 * that start with '#', keep the last of two equal keys, and forget on which line a key was. */
#include "model/config/syntax.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

typedef struct walker {
    const char *at; /* in a text whose only NUL ends it */
    int line;
    int depth;
    json_tokener *tokener;
    shc_member_visitor visit;
    void *context;
} walker;

static shc_status walk_contents(walker *self, const shc_member *member);

shc_quote shc_member_path(const shc_member *member)
{
    shc_quote path = {""};
    if (member->parent != NULL) {
        path = shc_member_path(member->parent);
        size_t used = strlen(path.text);
        if (used > 0 && used + 1 < sizeof path.text) {
            path.text[used++] = '.';
        }
        shc_copy_text(path.text + used, sizeof path.text - used, member->name);
    }
    return path;
}

static shc_status out_of_memory(void)
{
    return shc_fail(SHC_ERR_MEMORY, "out of memory for its text");
}

static shc_status refuse(const walker *self, const char *expected)
{
    if (*self->at == '\0') {
        return shc_fail(SHC_ERR_ARGUMENT, "line %d: expected %s, but the text ends", self->line,
                        expected);
    }
    return shc_fail(SHC_ERR_ARGUMENT, "line %d: expected %s, but found: %.*s", self->line, expected,
                    (int)shc_min(strcspn(self->at, "\r\n"), 40), self->at);
}

static bool is_at(const walker *self, const char *start)
{
    return strncmp(self->at, start, strlen(start)) == 0;
}

static void advance(walker *self, size_t bytes)
{
    for (; bytes > 0; bytes--) {
        self->line += *self->at++ == '\n';
    }
}

/* Skips space and comments. */
static shc_status skip_blanks(walker *self)
{
    for (;;) {
        advance(self, strspn(self->at, " \t\r\n"));
        if (is_at(self, "#") || is_at(self, "//")) {
            advance(self, strcspn(self->at, "\n"));
        } else if (is_at(self, "/*")) {
            const char *end = strstr(self->at + 2, "*/");
            if (end == NULL) {
                return shc_fail(SHC_ERR_ARGUMENT, "line %d: this comment never ends", self->line);
            }
            advance(self, (size_t)(end + 2 - self->at));
        } else {
            return SHC_OK;
        }
    }
}

static bool take(walker *self, char wanted)
{
    bool found = *self->at == wanted;
    self->at += found;
    return found;
}

static bool is_quote(char character)
{
    return character == '"' || character == '\'';
}

/* With both of its quotes, or 0 if it does not end on its line. */
static size_t string_bytes(const char *start)
{
    bool is_escaped = false;
    for (const char *at = start + 1; *at != '\0' && *at != '\n'; at++) {
        if (*at == *start && !is_escaped) {
            return (size_t)(at + 1 - start);
        }
        is_escaped = *at == '\\' && !is_escaped;
    }
    return 0;
}

static shc_status read_scalar(walker *self, json_object **scalar)
{
    bool is_string = is_quote(*self->at);
    size_t bytes = is_string ? string_bytes(self->at) : strcspn(self->at, " \t\r\n,]}#/");
    if (bytes == 0) {
        return refuse(self, is_string ? "a string that ends on its line" : "a value");
    }
    /* Leniency lets in True and single quotes, but would also read 5e as 5. */
    bool is_number = strchr("-0123456789", *self->at) != NULL;
    json_tokener_reset(self->tokener);
    json_tokener_set_flags(self->tokener, is_number ? JSON_TOKENER_STRICT : 0);
    char *token = strndup(self->at, bytes);
    if (token == NULL) {
        return out_of_memory();
    }
    *scalar = json_tokener_parse_ex(self->tokener, token, (int)bytes + 1);
    free(token);
    if (json_tokener_get_error(self->tokener) != json_tokener_success ||
        json_tokener_get_parse_end(self->tokener) < bytes) {
        json_object_put(*scalar);
        *scalar = NULL;
        return refuse(self, is_string ? "a string with valid escapes" : "a value");
    }
    advance(self, bytes);
    return SHC_OK;
}

/* Reads a scalar, and stops before an object or an array. */
static shc_status start_value(walker *self, shc_member *member)
{
    if (is_at(self, "{") || is_at(self, "[")) {
        member->type = is_at(self, "{") ? json_type_object : json_type_array;
        return SHC_OK;
    }
    SHC_TRY(read_scalar(self, &member->scalar));
    member->type = json_object_get_type(member->scalar);
    return SHC_OK;
}

/* `earlier` has the name and the line of each key of the object so far, by identity. */
static shc_status check_unique(json_object *earlier, const shc_member *member)
{
    json_object *place = json_object_object_get(earlier, member->identity);
    if (place != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "line %d: duplicate key \"%s\", after %s", member->line,
                        shc_member_path(member).text, json_object_get_string(place));
    }
    shc_quote words;
    snprintf(words.text, sizeof words.text, "\"%.80s\" on line %d", member->name, member->line);
    place = json_object_new_string(words.text);
    if (place == NULL || json_object_object_add(earlier, member->identity, place) != 0) {
        json_object_put(place);
        return out_of_memory();
    }
    return SHC_OK;
}

/* The caller frees `name` and the member's scalar, also after a failure. */
static shc_status walk_member(walker *self, json_object *earlier, json_object **name,
                              shc_member *member)
{
    if (!is_quote(*self->at)) {
        return refuse(self, "a key in quotes or '}'");
    }
    SHC_TRY(read_scalar(self, name));
    member->identity = member->name = json_object_get_string(*name);
    if (strlen(member->name) != (size_t)json_object_get_string_len(*name)) {
        return shc_fail(SHC_ERR_ARGUMENT, "line %d: a key has a NUL in it", self->line);
    }
    SHC_TRY(skip_blanks(self));
    if (!take(self, ':')) {
        return refuse(self, "':'");
    }
    SHC_TRY(skip_blanks(self));
    SHC_TRY(start_value(self, member));
    if (member->parent->meaning != NULL) {
        SHC_TRY(self->visit(self->context, member));
    }
    SHC_TRY(check_unique(earlier, member));
    return walk_contents(self, member);
}

static shc_status walk_element(walker *self, shc_member *element)
{
    SHC_TRY(start_value(self, element));
    return walk_contents(self, element);
}

/* From after an opening bracket to after its closing one. An array has no `earlier`. */
static shc_status walk_items(walker *self, const shc_member *parent, json_object *earlier)
{
    const char closing = earlier != NULL ? '}' : ']';
    SHC_TRY(skip_blanks(self));
    while (!take(self, closing)) {
        json_object *name = NULL;
        shc_member item = {.parent = parent, .name = "[]", .line = self->line};
        shc_status status =
            earlier != NULL ? walk_member(self, earlier, &name, &item) : walk_element(self, &item);
        json_object_put(name);
        json_object_put(item.scalar);
        SHC_TRY(status);
        SHC_TRY(skip_blanks(self));
        if (*self->at != closing && !take(self, ',')) {
            return refuse(self, earlier != NULL ? "',' or '}'" : "',' or ']'");
        }
        SHC_TRY(skip_blanks(self));
    }
    return SHC_OK;
}

/* Whatever start_value() has left. */
static shc_status walk_contents(walker *self, const shc_member *member)
{
    bool is_object = member->type == json_type_object;
    if (!is_object && member->type != json_type_array) {
        return SHC_OK;
    }
    if (self->depth == SHC_CONFIG_MAX_DEPTH) {
        return shc_fail(SHC_ERR_ARGUMENT, "line %d: it is nested deeper than the limit of %d",
                        self->line, SHC_CONFIG_MAX_DEPTH);
    }
    json_object *earlier = is_object ? json_object_new_object() : NULL;
    if (is_object && earlier == NULL) {
        return out_of_memory();
    }
    advance(self, 1);
    self->depth++;
    shc_status status = walk_items(self, member, earlier);
    self->depth--;
    json_object_put(earlier);
    return status;
}

static shc_status walk_text(walker *self, size_t bytes, const void *meaning)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (is_at(self, "\xff\xfe") || is_at(self, "\xfe\xff")) {
        return shc_fail(SHC_ERR_ARGUMENT, "line 1: it is in UTF-16: save it as UTF-8");
    }
    if (strlen(self->at) != bytes) {
        advance(self, strlen(self->at));
        return shc_fail(SHC_ERR_ARGUMENT, "line %d: it has a NUL byte, so it is not text",
                        self->line);
    }
    if (is_at(self, byte_order_mark)) {
        advance(self, strlen(byte_order_mark));
    }
    SHC_TRY(skip_blanks(self));
    if (!is_at(self, "{")) {
        return refuse(self, "'{'");
    }
    SHC_TRY(walk_contents(self, &(shc_member){.type = json_type_object, .meaning = meaning}));
    SHC_TRY(skip_blanks(self));
    return *self->at == '\0' ? SHC_OK : refuse(self, "nothing after the last '}'");
}

shc_status shc_config_walk(const char *text, size_t bytes, const void *meaning,
                           shc_member_visitor visit, void *context)
{
    if (bytes > SHC_CONFIG_MAX_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is larger than the limit of %d MiB",
                        SHC_CONFIG_MAX_BYTES >> 20);
    }
    char *copy = strndup(text, bytes);
    walker self = {
        .at = copy, .line = 1, .tokener = json_tokener_new(), .visit = visit, .context = context};
    shc_status status =
        copy != NULL && self.tokener != NULL ? walk_text(&self, bytes, meaning) : out_of_memory();
    if (self.tokener != NULL) {
        json_tokener_free(self.tokener);
    }
    free(copy);
    return status;
}
