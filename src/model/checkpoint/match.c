/* Matches names, and infers a base model's prefix. Pure. */
#include "model/checkpoint/match.h"

#include <stdio.h>

#include "base/error.h"

/* The first `bytes` of a name, of which the last is a dot. With no bytes there is none. */
typedef struct prefix {
    const char *text;
    size_t bytes;
} prefix;

typedef struct matcher {
    const shc_parameter *parameters;
    int count;
    const shc_names *names;
    const shc_tensors *tensors;
    const shc_tensor **sources;
    prefix of_model; /* at most one of the two is set */
    prefix of_file;
} matcher;

static prefix prefix_of(const char *name)
{
    const char *dot = strchr(name, '.');
    return (prefix){name, dot != NULL ? (size_t)(dot + 1 - name) : 0};
}

static bool has_prefix(const char *name, prefix start)
{
    return start.bytes > 0 && strncmp(name, start.text, start.bytes) == 0;
}

static const shc_tensor *find_tensor(const matcher *match, const char *name)
{
    if (match->of_file.bytes > 0) {
        char longer[2 * SHC_MAX_NAME_BYTES + 1];
        snprintf(longer, sizeof longer, "%.*s%s", (int)match->of_file.bytes, match->of_file.text,
                 name);
        return shc_tensors_find(match->tensors, longer);
    }
    return shc_tensors_find(
        match->tensors, has_prefix(name, match->of_model) ? name + match->of_model.bytes : name);
}

/* Returns the first parameter that has no tensor under any of its names, or -1. */
static int find_sources(matcher *match)
{
    for (int p = 0; p < match->count; p++) {
        match->sources[p] = NULL;
        const shc_tensor **source = &match->sources[match->parameters[p].original];
        if (*source == NULL) {
            *source = find_tensor(match, match->parameters[p].name);
        }
    }
    for (int p = 0; p < match->count; p++) {
        if (match->sources[match->parameters[p].original] == NULL) {
            return p;
        }
    }
    return -1;
}

static bool file_uses(const matcher *match, prefix start)
{
    bool found = false;
    for (int i = 0; i < match->tensors->count && !found; i++) {
        found = has_prefix(match->tensors->items[i].name, start);
    }
    return found;
}

static bool model_uses(const matcher *match, prefix start)
{
    bool found = false;
    for (int p = 0; p < match->count && !found; p++) {
        found = has_prefix(match->parameters[p].name, start);
    }
    return found;
}

/* A tensor that has a parameter's exact name is that parameter's, and no evidence of a prefix. */
static void infer_prefix_of_model(matcher *match, const char *name)
{
    prefix start = prefix_of(name);
    const char *rest = name + start.bytes;
    if (shc_tensors_find(match->tensors, rest) != NULL && shc_names_find(match->names, rest) < 0 &&
        !file_uses(match, start)) {
        match->of_model = start;
    }
}

static shc_status infer_prefix_of_file(matcher *match, const char *name)
{
    for (int i = 0; i < match->tensors->count; i++) {
        const char *stored = match->tensors->items[i].name;
        prefix start = prefix_of(stored);
        if (strcmp(stored + start.bytes, name) != 0 || shc_is_state_name(stored) ||
            model_uses(match, start)) {
            continue;
        }
        if (match->of_file.bytes > 0) {
            return shc_fail(SHC_ERR_ARGUMENT, "parameter \"%s\" could be tensor \"%s\" or \"%s\"",
                            shc_brief(name).text, shc_brief(match->of_file.text).text,
                            shc_brief(stored).text);
        }
        match->of_file = start;
    }
    return SHC_OK;
}

static shc_status infer_prefix(matcher *match, int missing)
{
    for (int p = 0; p < match->count && match->of_model.bytes + match->of_file.bytes == 0; p++) {
        if (match->parameters[p].original == missing) {
            infer_prefix_of_model(match, match->parameters[p].name);
            if (match->of_model.bytes == 0) {
                SHC_TRY(infer_prefix_of_file(match, match->parameters[p].name));
            }
        }
    }
    return SHC_OK;
}

static shc_status refuse_missing(const matcher *match, int first)
{
    int missing = 0;
    for (int p = 0; p < match->count; p++) {
        missing += match->parameters[p].original == p && match->sources[p] == NULL;
    }
    shc_set_error("it has no tensor for parameter \"%s\"",
                  shc_brief(match->parameters[first].name).text);
    if (missing > 1) {
        shc_set_error("%s, nor for %d more", shc_last_error(), missing - 1);
    }
    return SHC_ERR_ARGUMENT;
}

static shc_status find_extras(const matcher *match, const shc_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->extra_count; i++) {
        const char *name = checkpoint->extras[i].name;
        const shc_tensor *source = find_tensor(match, name);
        if (source == NULL) {
            return shc_fail(SHC_ERR_ARGUMENT, "it has no tensor \"%s\"", shc_brief(name).text);
        }
        match->sources[(size_t)match->count + i] = source;
    }
    return SHC_OK;
}

shc_status shc_match_tensors(const shc_declaration *declaration, const shc_checkpoint *checkpoint,
                             const shc_tensors *tensors, const shc_tensor **sources)
{
    matcher match = {.parameters = declaration->parameters,
                     .count = declaration->parameter_count,
                     .names = &declaration->parameter_names,
                     .tensors = tensors,
                     .sources = sources};
    int missing = find_sources(&match);
    if (missing >= 0) {
        SHC_TRY(infer_prefix(&match, missing));
        missing = find_sources(&match);
    }
    return missing < 0 ? find_extras(&match, checkpoint) : refuse_missing(&match, missing);
}
