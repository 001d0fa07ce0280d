/* Wraps text to a screen. */
#include "diag/analysis/page.h"

#include <string.h>

static bool starts_character(char byte)
{
    return ((unsigned char)byte & 0xc0) != 0x80;
}

size_t shc_text_columns(const char *text)
{
    size_t columns = 0;
    for (; *text != '\0'; text++) {
        columns += starts_character(*text);
    }
    return columns;
}

static size_t bytes_within(const char *text, size_t columns)
{
    size_t bytes = 0;
    for (; text[bytes] != '\0' && (columns > 0 || !starts_character(text[bytes])); bytes++) {
        columns -= starts_character(text[bytes]);
    }
    return bytes;
}

/* Breaks between columns if it can, else between words, else anywhere. */
static size_t bytes_before_break(const char *text, size_t columns)
{
    size_t most = bytes_within(text, columns);
    for (int spaces = 2; text[most] != '\0' && spaces > 0; spaces--) {
        for (size_t at = most; at > most / 3; at--) {
            if (strncmp(text + at, "  ", (size_t)spaces) == 0 && text[at - 1] != ' ') {
                return at;
            }
        }
    }
    return most;
}

static void put(shc_page *page, const char *text, size_t bytes)
{
    bytes = shc_min(bytes, sizeof page->text - 1 - page->length);
    memcpy(page->text + page->length, text, bytes);
    page->length += bytes;
    page->text[page->length] = '\0';
}

void shc_page_write(shc_page *page, const char *head, size_t indent, const char *text,
                    size_t most_lines)
{
    size_t columns = SHC_PAGE_COLUMNS - indent;
    for (size_t left = shc_min(most_lines, shc_page_room(page)); left > 0 && *text != '\0';
         left--) {
        put(page, head, bytes_within(head, indent));
        for (size_t at = shc_text_columns(head); at < indent; at++) {
            put(page, " ", 1);
        }
        bool is_cut = left == 1 && shc_text_columns(text) > columns;
        size_t bytes = is_cut ? bytes_within(text, columns - 3) : bytes_before_break(text, columns);
        put(page, text, bytes);
        put(page, is_cut ? "...\n" : "\n", is_cut ? 4 : 1);
        page->lines++;
        head = "";
        text += bytes + strspn(text + bytes, " ");
    }
}
