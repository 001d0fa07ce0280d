/* Checks each member of a configuration against its key, and notes what it says. */
#include "model/config/reading.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "model/config/syntax.h"
#include "model/scaling.h"

static bool is_word(const shc_member *member, const char *word)
{
    return member->type == json_type_string &&
           (size_t)json_object_get_string_len(member->scalar) == strlen(word) &&
           strcasecmp(json_object_get_string(member->scalar), word) == 0;
}

static shc_dtype find_dtype(const shc_member *member)
{
    static const struct {
        shc_dtype dtype;
        const char *words[6];
    } spellings[] = {
        {SHC_F32, {"fp32", "float32", "float", "torch.float32", "torch.float"}},
        {SHC_F16, {"fp16", "float16", "half", "torch.float16", "torch.half"}},
        {SHC_BF16, {"bf16", "bfloat16", "bfloat", "torch.bfloat16", "bfp16"}},
    };
    for (size_t i = 0; i < SHC_COUNT_OF(spellings); i++) {
        for (const char *const *word = spellings[i].words; *word != NULL; word++) {
            if (is_word(member, *word)) {
                return spellings[i].dtype;
            }
        }
    }
    return SHC_DTYPE_DEFAULT;
}

/* NaN unless it is a finite number, so that every comparison fails. */
static double number_of(const shc_member *member)
{
    bool is_number = member->type == json_type_int || member->type == json_type_double;
    double number = is_number ? json_object_get_double(member->scalar) : NAN;
    return isfinite(number) ? number : NAN;
}

static size_t size_of(const shc_member *member)
{
    double number = number_of(member);
    if (number >= (double)SIZE_MAX) {
        return SIZE_MAX;
    }
    return member->type == json_type_int ? json_object_get_uint64(member->scalar) : (size_t)number;
}

static bool is_factor(double number)
{
    return number >= 1 / SHC_MOST_FACTOR && number <= SHC_MOST_FACTOR;
}

/* Returns whether the member has the key's type and range. */
static bool convert(const shc_key *key, const shc_member *member, double *number)
{
    bool is_object = member->type == json_type_object;
    bool is_flag = member->type == json_type_boolean;
    *number = is_flag ? json_object_get_boolean(member->scalar) : is_object ? 1 : number_of(member);
    bool is_whole = number_of(member) == floor(*number);
    switch (key->type) {
    case SHC_KEY_SECTION:
        return is_object;
    case SHC_KEY_SECTION_OR_FLAG:
        return is_object || is_flag;
    case SHC_KEY_FLAG:
        return is_flag;
    case SHC_KEY_WHOLE:
        return is_whole && *number >= key->least && *number <= key->most;
    case SHC_KEY_SIZE:
        return is_whole && *number >= 0;
    case SHC_KEY_REAL:
        return number_of(member) >= 0;
    case SHC_KEY_FACTOR:
        return is_factor(number_of(member));
    case SHC_KEY_FACTOR_OR_0:
        return is_factor(number_of(member)) || number_of(member) == 0;
    case SHC_KEY_DTYPE:
        *number = find_dtype(member);
        return *number != SHC_DTYPE_DEFAULT;
    case SHC_KEY_OP:
        *number = is_word(member, "sum") ? SHC_SUM : SHC_AVG;
        return is_word(member, "sum") || is_word(member, "mean");
    case SHC_KEY_DEVICE:
        *number = !is_word(member, "none");
        return is_word(member, "none") || is_word(member, "cpu") || is_word(member, "nvme");
    default:
        return true;
    }
}

static const char *show_value(const shc_member *member)
{
    if (member->type == json_type_object || member->type == json_type_array) {
        return member->type == json_type_object ? "an object" : "an array";
    }
    const char *text =
        json_object_to_json_string_ext(member->scalar, JSON_C_TO_STRING_NOSLASHESCAPE);
    return text != NULL ? text : "what it is";
}

static shc_status refuse_value(const shc_key *key, const shc_member *member)
{
    static const char *const wanted[] = {
        [SHC_KEY_SECTION] = "an object",
        [SHC_KEY_SECTION_OR_FLAG] = "an object, true or false",
        [SHC_KEY_FLAG] = "true or false",
        [SHC_KEY_WHOLE] = "a whole number",
        [SHC_KEY_SIZE] = "a whole number of 0 or more",
        [SHC_KEY_REAL] = "a number of 0 or more",
        [SHC_KEY_FACTOR] = "a number from 2^-64 to 2^64",
        [SHC_KEY_FACTOR_OR_0] = "0, or a number from 2^-64 to 2^64",
        [SHC_KEY_DTYPE] = "\"fp32\", \"fp16\" or \"bf16\"",
        [SHC_KEY_OP] = "\"mean\" or \"sum\"",
        [SHC_KEY_DEVICE] = "\"none\", \"cpu\" or \"nvme\"",
    };
    char range[48] = "";
    if (key->type == SHC_KEY_WHOLE) {
        snprintf(range, sizeof range, " from %d to %d", key->least, key->most);
    }
    return shc_fail(SHC_ERR_ARGUMENT, "line %d: \"%s\" must be %s%s, not %.60s", member->line,
                    shc_member_path(member).text, wanted[key->type], range, show_value(member));
}

static shc_status read_value(const shc_key *key, const shc_member *member, shc_key_value *value)
{
    bool is_section = key->type == SHC_KEY_SECTION || key->type == SHC_KEY_SECTION_OR_FLAG;
    *value = (shc_key_value){.line = member->line};
    if (member->type == json_type_null && key->may_be_null) {
        value->presence = SHC_KEY_ABSENT;
    } else if (is_word(member, "auto") && !is_section) {
        value->presence = SHC_KEY_AUTO;
    } else if (convert(key, member, &value->number)) {
        value->presence = SHC_KEY_GIVEN;
        value->size = key->type == SHC_KEY_SIZE ? size_of(member) : 0;
    } else {
        return refuse_value(key, member);
    }
    return SHC_OK;
}

static void note_unsupported(shc_reading *reading, const shc_member *member)
{
    size_t used = strlen(reading->unsupported);
    snprintf(reading->unsupported + used, sizeof reading->unsupported - used, "%s%s",
             used > 0 ? ", " : "", shc_member_path(member).text);
}

/* An unknown key is never an error, even where today's DeepSpeed makes it one. Its older releases
 * ran files with misspelt keys, which people still have, and newer ones keep adding keys. */
static void note_stray(shc_reading *reading, const shc_key *section, const shc_member *member)
{
    const shc_key *home =
        section->is_open && section != shc_key_root() ? NULL : shc_key_home(member->name);
    const char *nearest = shc_key_suggest(section, member->name);
    char advice[96] = "";
    if (home == shc_key_root()) {
        snprintf(advice, sizeof advice, ": it belongs at the top level");
    } else if (home != NULL) {
        snprintf(advice, sizeof advice, ": it belongs in \"%s\"", home->name);
    } else if (nearest != NULL) {
        snprintf(advice, sizeof advice, ": did you mean \"%s\"?", nearest);
    } else if (section->is_open) {
        return;
    }
    if (reading->stray_count < SHC_MAX_STRAYS) {
        snprintf(reading->strays[reading->stray_count], sizeof reading->strays[0],
                 "line %d: unknown key \"%s\" is ignored%s", member->line,
                 shc_member_path(member).text, advice);
    }
    reading->stray_count++;
}

static shc_status visit(void *context, shc_member *member)
{
    shc_reading *reading = context;
    const shc_key *section = member->parent->meaning;
    const shc_key *key = shc_key_find(section, member->name);
    if (key == NULL) {
        note_stray(reading, section, member);
        return SHC_OK;
    }
    member->identity = key->name;
    shc_key_value value;
    SHC_TRY(read_value(key, member, &value));
    if (member->type == json_type_object && key->members != NULL) {
        member->meaning = key;
    } else if (key->use != SHC_USE_UNSUPPORTED) {
        reading->values[key->use] = value;
    } else if (value.number > (key->type == SHC_KEY_SIZE ? 1 : 0)) { /* one rank is no partition */
        note_unsupported(reading, member);
    }
    return SHC_OK;
}

shc_status shc_reading_take(shc_reading *reading, const char *text, size_t bytes)
{
    *reading = (shc_reading){0};
    return shc_config_walk(text, bytes, shc_key_root(), visit, reading);
}
