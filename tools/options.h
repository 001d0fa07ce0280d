/* Command lines. A subcommand describes its options in one table, which gives both the parser and
 * --help. A value follows as the next argument or after "=", and the last one given wins. */
#ifndef SHC_TOOLS_OPTIONS_H
#define SHC_TOOLS_OPTIONS_H

#include "base/util.h"

typedef struct option_row {
    const char *name;  /* such as "--min" */
    const char *value; /* what --help calls its value; NULL if it takes none */
    const char *help;
    /* Stores `text` in `target`, which holds the default until then. */
    shc_status (*parse)(const struct option_row *row, const char *text);
    void *target;
    size_t least; /* the range of a number or a size; `most` is 0 for no limit */
    size_t most;
    const char *const *choices; /* NULL-terminated */
} option_row;

typedef struct option_table {
    const char *command;  /* such as "bench step" */
    const char *synopsis; /* what follows the command in the usage line */
    const char *description;
    const option_row *rows;
    size_t row_count;
    const option_row *operand; /* parses each argument that is not an option; may be NULL */
} option_table;

/* Returns true if the subcommand should go on. Otherwise it has printed the help or an error, and
 * has set the exit status. argv[0] is skipped. */
bool options_parse(const option_table *table, int argc, char **argv, int *exit_status);

/* Parsers for a row, with the type of their target. */
shc_status option_flag(const option_row *row, const char *text);   /* bool */
shc_status option_text(const option_row *row, const char *text);   /* const char * */
shc_status option_choice(const option_row *row, const char *text); /* int: index in `choices` */
shc_status option_dtype(const option_row *row, const char *text);  /* shc_dtype */
shc_status option_op(const option_row *row, const char *text);     /* shc_op */
/* size_t: 100000 or 1e5 */
shc_status option_number(const option_row *row, const char *text);
/* size_t: 512, 16K, 1.5M or 2GiB, in powers of 1024; 25MB, in powers of 1000 */
shc_status option_size(const option_row *row, const char *text);
/* double, in bytes a second: 100mbit or 2.5gbit, in powers of 1000 as tc(8) reads them */
shc_status option_rate(const option_row *row, const char *text);

#endif
