/* Formats figures and names for people, and builds JSON for programs. */
#include "output.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum {
    LINE_COLUMNS = 80
};

/* Three significant digits, or more if the whole part has more. */
static int decimals_for(double value)
{
    return value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
}

short_text format_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < SHC_COUNT_OF(units); unit++) {
        bytes /= 1024;
    }
    short_text result;
    int decimals = bytes == floor(bytes) ? 0 : decimals_for(bytes);
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals, bytes, units[unit]);
    return result;
}

short_text format_count(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    short_text result = {""};
    char *to = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0) {
            *to++ = ',';
        }
        *to++ = digits[i];
    }
    return result;
}

short_text format_seconds(double seconds)
{
    static const char *const units[] = {"s", "ms", "us"};
    size_t unit = 0;
    for (; seconds < 0.9995 && unit + 1 < SHC_COUNT_OF(units); unit++) {
        seconds *= 1000;
    }
    short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals_for(seconds), seconds,
             units[unit]);
    return result;
}

short_text format_name(const char *name)
{
    short_text result;
    shc_abridge_text(result.text, sizeof result.text, name);
    shc_make_printable(result.text);
    return result;
}

void print_wrapped(const char *text, int used, int indent)
{
    if (used >= indent && used > 0) {
        putchar('\n');
        used = 0;
    }
    while (*text != '\0') {
        int length = (int)strcspn(text, " \n");
        if (used > indent && used + 1 + length > LINE_COLUMNS) {
            putchar('\n');
            used = 0;
        }
        used += printf("%*s%.*s", used <= indent ? indent - used : 1, "", length, text);
        text += length;
        if (*text == '\n') {
            printf("\n\n");
            used = 0;
        }
        text += *text != '\0';
    }
    putchar('\n');
}

static void require_memory(bool granted)
{
    if (!granted) {
        shc_warn("out of memory for the JSON output");
        exit(EXIT_FAILURE);
    }
}

/* json-c's null is NULL. */
static void attach(json_object *parent, const char *key, json_object *value)
{
    require_memory((key != NULL ? json_object_object_add(parent, key, value)
                                : json_object_array_add(parent, value)) == 0);
}

static json_object *put(json_object *parent, const char *key, json_object *made)
{
    require_memory(made != NULL);
    attach(parent, key, made);
    return made;
}

json_object *document_create(void)
{
    json_object *document = json_object_new_object();
    require_memory(document != NULL);
    put_integer(document, "format", 1);
    return document;
}

void document_print(json_object *document)
{
    const char *text =
        json_object_to_json_string_ext(document, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                     JSON_C_TO_STRING_NOSLASHESCAPE);
    require_memory(text != NULL);
    puts(text);
    json_object_put(document);
}

json_object *put_object(json_object *parent, const char *key)
{
    return put(parent, key, json_object_new_object());
}

json_object *put_array(json_object *parent, const char *key)
{
    return put(parent, key, json_object_new_array());
}

void put_text(json_object *parent, const char *key, const char *text)
{
    if (text == NULL) {
        attach(parent, key, NULL);
        return;
    }
    char *plain = strdup(text);
    require_memory(plain != NULL);
    shc_make_printable(plain);
    put(parent, key, json_object_new_string(plain));
    free(plain);
}

void put_integer(json_object *parent, const char *key, int64_t value)
{
    put(parent, key, json_object_new_int64(value));
}

void put_real(json_object *parent, const char *key, double value)
{
    if (!isfinite(value)) {
        attach(parent, key, NULL);
        return;
    }
    char text[32];
    snprintf(text, sizeof text, "%.9g", value);
    put(parent, key, json_object_new_double_s(value, text));
}

void put_flag(json_object *parent, const char *key, bool value)
{
    put(parent, key, json_object_new_boolean(value));
}
