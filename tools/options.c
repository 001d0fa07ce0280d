/* The parser of command lines, and of the values that options take. */
#include "options.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/dtype.h"
#include "base/error.h"
#include "command.h"
#include "output.h"

/* Up to here a double holds every whole number. */
#define LARGEST_NUMBER ((size_t)1 << 53)

enum {
    HELP_COLUMN = 24
};

typedef struct unit {
    const char *suffix;
    double factor;
} unit;

static shc_status refuse(const option_row *row, const char *text, const char *wanted)
{
    return shc_fail(SHC_ERR_ARGUMENT, "%s is \"%.80s\": it must be %s", row->name, text, wanted);
}

/* Reads a decimal number and one of `units`. The command never leaves the C locale. */
static bool parse_quantity(const char *text, const unit *units, double *quantity)
{
    if (!isdigit((unsigned char)text[0]) || strpbrk(text, "xX") != NULL) {
        return false;
    }
    char *suffix;
    double number = strtod(text, &suffix);
    for (; units->suffix != NULL; units++) {
        if (strcasecmp(suffix, units->suffix) == 0) {
            *quantity = number * units->factor;
            return true;
        }
    }
    return false;
}

static shc_status parse_whole(const option_row *row, const char *text, const unit *units,
                              const char *wanted)
{
    double quantity;
    if (!parse_quantity(text, units, &quantity)) {
        return refuse(row, text, wanted);
    }
    size_t most = row->most != 0 ? row->most : LARGEST_NUMBER;
    if (quantity < (double)row->least || quantity > (double)most) {
        char range[64];
        snprintf(range, sizeof range, "from %zu to %zu", row->least, most);
        return refuse(row, text, range);
    }
    /* The tolerance is for decimal fractions such as 8.2MB, which a double holds only nearly. */
    size_t whole = (size_t)quantity;
    whole += quantity - (double)whole > 0.5;
    double error = quantity - (double)whole;
    if (error > quantity * 1e-15 || error < -quantity * 1e-15) {
        return refuse(row, text, wanted);
    }
    *(size_t *)row->target = whole;
    return SHC_OK;
}

shc_status option_number(const option_row *row, const char *text)
{
    static const unit none[] = {{"", 1}, {NULL, 0}};
    return parse_whole(row, text, none, "a whole number");
}

shc_status option_size(const option_row *row, const char *text)
{
    static const unit units[] = {{"", 1},       {"B", 1},        {"K", 0x1p10},   {"KiB", 0x1p10},
                                 {"KB", 1e3},   {"M", 0x1p20},   {"MiB", 0x1p20}, {"MB", 1e6},
                                 {"G", 0x1p30}, {"GiB", 0x1p30}, {"GB", 1e9},     {NULL, 0}};
    return parse_whole(row, text, units, "a whole number of bytes, such as 512, 16K, 4M or 25MB");
}

shc_status option_rate(const option_row *row, const char *text)
{
    static const unit units[] = {{"kbit", 1e3}, {"mbit", 1e6}, {"gbit", 1e9}, {NULL, 0}};
    double bits_per_s;
    if (!parse_quantity(text, units, &bits_per_s) || bits_per_s < 1e3 || bits_per_s > 1e15) {
        return refuse(row, text, "a rate from 1kbit to 1e6gbit, such as 100mbit or 25gbit");
    }
    *(double *)row->target = bits_per_s / 8;
    return SHC_OK;
}

shc_status option_flag(const option_row *row, const char *text)
{
    (void)text;
    *(bool *)row->target = true;
    return SHC_OK;
}

shc_status option_text(const option_row *row, const char *text)
{
    *(const char **)row->target = text;
    return SHC_OK;
}

static shc_status find_choice(const option_row *row, const char *const *choices, const char *text,
                              int *index)
{
    char wanted[256] = "one of ";
    for (int i = 0; choices[i] != NULL; i++) {
        if (strcasecmp(text, choices[i]) == 0) {
            *index = i;
            return SHC_OK;
        }
        size_t used = strlen(wanted);
        snprintf(wanted + used, sizeof wanted - used, "%s%s", i > 0 ? ", " : "", choices[i]);
    }
    return refuse(row, text, wanted);
}

shc_status option_choice(const option_row *row, const char *text)
{
    return find_choice(row, row->choices, text, row->target);
}

shc_status option_dtype(const option_row *row, const char *text)
{
    const char *names[SHC_I64 - SHC_F32 + 2] = {NULL};
    for (int dtype = SHC_F32; dtype <= SHC_I64; dtype++) {
        names[dtype - SHC_F32] = shc_dtype_name((shc_dtype)dtype);
    }
    int index = 0;
    SHC_TRY(find_choice(row, names, text, &index));
    *(shc_dtype *)row->target = (shc_dtype)(SHC_F32 + index);
    return SHC_OK;
}

shc_status option_op(const option_row *row, const char *text)
{
    const char *names[SHC_PROD - SHC_SUM + 2] = {NULL};
    for (int op = SHC_SUM; op <= SHC_PROD; op++) {
        names[op - SHC_SUM] = shc_op_name((shc_op)op);
    }
    int index = 0;
    SHC_TRY(find_choice(row, names, text, &index));
    *(shc_op *)row->target = (shc_op)(SHC_SUM + index);
    return SHC_OK;
}

static void print_row(const char *name, const char *value, const char *help)
{
    int used = printf("  %s %s", name, value != NULL ? value : "");
    print_wrapped(help, used, HELP_COLUMN);
}

static void print_help(const option_table *table)
{
    printf("usage: shardcoll %s %s\n\n", table->command, table->synopsis);
    print_wrapped(table->description, 0, 0);
    printf("\nOptions:\n");
    for (size_t i = 0; i < table->row_count; i++) {
        print_row(table->rows[i].name, table->rows[i].value, table->rows[i].help);
    }
    print_row("--help", NULL, "show this text");
}

static const option_row *find_row(const option_table *table, const char *argument)
{
    size_t length = strcspn(argument, "=");
    for (size_t i = 0; i < table->row_count; i++) {
        const char *name = table->rows[i].name;
        if (strlen(name) == length && strncmp(name, argument, length) == 0) {
            return &table->rows[i];
        }
    }
    return NULL;
}

/* Parses argv[*at], and moves *at onto its value if that is the next argument. */
static shc_status parse_argument(const option_table *table, int argc, char **argv, int *at)
{
    const char *argument = argv[*at];
    if (argument[0] != '-' && table->operand != NULL) {
        return table->operand->parse(table->operand, argument);
    }
    const option_row *row = find_row(table, argument);
    if (row == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "\"%.80s\" is not an option: `shardcoll %s --help` lists them", argument,
                        table->command);
    }
    const char *equals = strchr(argument, '=');
    if (row->value == NULL) {
        return equals == NULL ? row->parse(row, NULL)
                              : shc_fail(SHC_ERR_ARGUMENT, "%s takes no value", row->name);
    }
    if (equals != NULL) {
        return row->parse(row, equals + 1);
    }
    if (*at + 1 == argc) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s needs a value: %s %s", row->name, row->name,
                        row->value);
    }
    return row->parse(row, argv[++*at]);
}

bool options_parse(const option_table *table, int argc, char **argv, int *exit_status)
{
    *exit_status = EXIT_SUCCESS;
    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            if (shc_speaks_for_job()) {
                print_help(table);
            }
            return false;
        }
        if (parse_argument(table, argc, argv, &at) != SHC_OK) {
            *exit_status = command_fail(EXIT_USAGE);
            return false;
        }
    }
    return true;
}
