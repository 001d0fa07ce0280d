/* Text and JSON on stdout. Whatever came from a user stays plain text in both. */
#ifndef SHC_TOOLS_OUTPUT_H
#define SHC_TOOLS_OUTPUT_H

#include <json.h>
#include <stdint.h>

#include "base/util.h"

/* Returned by value, so that `format_bytes(n).text` can be an argument of printf(). */
typedef struct short_text {
    char text[96];
} short_text;

short_text format_bytes(double bytes);     /* "512 B", "16 KiB", "23.8 MiB" */
short_text format_count(uint64_t count);   /* "124,439,808" */
short_text format_seconds(double seconds); /* "1.52 us", "340 ms", "12.1 s" */
short_text format_name(const char *name);  /* printable, and cut short with "..." if need be */

/* Ends the line, of which `used` columns are taken, with `text` wrapped between column `indent`
 * and column 80. A newline in `text` starts a new paragraph. */
void print_wrapped(const char *text, int used, int indent);

/* An object that holds "format": 1. These functions end the process if memory runs out. */
json_object *document_create(void);

/* Prints the document and frees it. */
void document_print(json_object *document);

/* Each adds a value under `key`, or with a NULL key appends it to the array `parent`. */
json_object *put_object(json_object *parent, const char *key);
json_object *put_array(json_object *parent, const char *key);
void put_text(json_object *parent, const char *key, const char *text); /* null for NULL */
void put_integer(json_object *parent, const char *key, int64_t value);
void put_real(json_object *parent, const char *key, double value); /* null unless finite */
void put_flag(json_object *parent, const char *key, bool value);

#endif
