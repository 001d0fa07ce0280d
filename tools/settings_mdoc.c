/* Prints the table of settings as the items of an mdoc list, for shardcoll-settings(7). */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"

enum {
    LINE_BYTES = 78
};

/* mdoc wants short lines, and each sentence on a new one. */
static void print_prose(const char *text)
{
    size_t used = 0;
    while (*text != '\0') {
        size_t length = strcspn(text, " ");
        if (used > 0) {
            bool breaks = text[-2] == '.' || used + 1 + length > LINE_BYTES;
            putchar(breaks ? '\n' : ' ');
            used = breaks ? 0 : used + 1;
        }
        if (used == 0 && (*text == '.' || *text == '\'')) {
            fputs("\\&", stdout);
        }
        for (size_t i = 0; i < length; i++) {
            printf(text[i] == '\\' ? "\\e" : "%c", text[i]);
        }
        used += length;
        text += length + (text[length] != '\0');
    }
    putchar('\n');
}

static void print_item(const shc_setting *setting)
{
    static const char *const value_names[] = {
        [SHC_SETTING_FLAG] = "Cm 0 | 1", [SHC_SETTING_SECONDS] = "Ar seconds",
        [SHC_SETTING_BYTES] = "Ar size", [SHC_SETTING_RATE] = "Ar rate",
        [SHC_SETTING_DELAY] = "Ar time", [SHC_SETTING_TEXT] = "Ar text",
    };
    printf(".It Ev %s Ns = Ns", setting->name);
    if (setting->type == SHC_SETTING_CHOICE) {
        for (int i = 0; setting->choices[i] != NULL; i++) {
            printf(" %s %s", i == 0 ? "Cm" : "|", setting->choices[i]);
        }
        putchar('\n');
    } else {
        printf(" %s\n", value_names[setting->type]);
    }
    print_prose(setting->help);
    if (setting->fallback[0] != '\0') {
        printf("The default is\n.Cm %s .\n", setting->fallback);
    }
    if (setting->must_match) {
        printf("All ranks must have the same value.\n");
    }
}

int main(void)
{
    for (int i = 0; i < SHC_SETTING_COUNT; i++) {
        print_item(&shc_settings_table()[i]);
    }
    return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}
