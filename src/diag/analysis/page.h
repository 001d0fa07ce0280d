/* One screen of text. Nothing that is put on it can make it wider or longer. */
#ifndef SHC_DIAG_PAGE_H
#define SHC_DIAG_PAGE_H

#include "base/util.h"

enum {
    SHC_PAGE_LINES = 38, /* the summary goes above them */
    SHC_PAGE_COLUMNS = 100
};

typedef struct shc_page {
    size_t lines;
    size_t most_lines; /* the writer's to set. Further lines are dropped. */
    size_t length;
    char text[SHC_PAGE_LINES * (4 * SHC_PAGE_COLUMNS + 1) + 1];
} shc_page;

static inline size_t shc_page_room(const shc_page *page)
{
    return page->most_lines > page->lines ? page->most_lines - page->lines : 0;
}

/* In characters. */
size_t shc_text_columns(const char *text);

/* Writes `head` and then, from column `indent` on, `text`, wrapped to `most_lines` at most. */
void shc_page_write(shc_page *page, const char *head, size_t indent, const char *text,
                    size_t most_lines);

#endif
