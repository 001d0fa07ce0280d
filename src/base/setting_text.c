/* Reads and writes the value of one setting, as a user would write it. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/settings.h"

#define BILLION UINT64_C(1000000000)

typedef struct unit {
    const char *name;
    uint64_t worth;
} unit;

/* A number with a unit. It is rounded down to a multiple of `least`, which is one of the units. */
typedef struct measure {
    uint64_t least;
    uint64_t most;
    unit units[6]; /* those that are printed come first, in descending order */
} measure;

static const measure rates = {1000,
                              100000 * BILLION,
                              {{"gbit", BILLION},
                               {"mbit", 1000000},
                               {"kbit", 1000},
                               {"GB/s", 8 * BILLION},
                               {"MB/s", 8000000}}};
static const measure delays = {
    1,
    10 * SHC_SECOND,
    {{"s", SHC_SECOND}, {"ms", SHC_MILLISECOND}, {"us", SHC_MICROSECOND}, {"ns", 1}}};

static bool parse_choice(const char *const *choices, const char *text, uint64_t *value)
{
    for (*value = 0; choices[*value] != NULL; ++*value) {
        if (strcasecmp(text, choices[*value]) == 0) {
            return true;
        }
    }
    return false;
}

static bool parse_flag(const char *text, uint64_t *value)
{
    static const char *const words[] = {"0", "1", "no", "yes", "off", "on", "false", "true", NULL};
    bool known = parse_choice(words, text, value);
    *value %= 2;
    return known;
}

/* Reads up to nine digits, and returns how many there were. */
static int parse_digits(const char **text, uint64_t *value)
{
    int digits = 0;
    for (*value = 0; digits < 9 && isdigit((unsigned char)**text); digits++) {
        *value = *value * 10 + (uint64_t)(*(*text)++ - '0');
    }
    return digits;
}

/* Not strtod(), whose decimal point follows the program's locale. */
static bool parse_decimal(const char **text, uint64_t *billionths)
{
    uint64_t whole;
    uint64_t fraction = 0;
    int digits = parse_digits(text, &whole);
    if (**text == '.') {
        ++*text;
        int places = parse_digits(text, &fraction);
        digits += places;
        for (; places < 9; places++) {
            fraction *= 10;
        }
    }
    *billionths = whole * BILLION + fraction;
    return digits > 0;
}

static bool parse_seconds(const char *text, uint64_t *ns)
{
    return parse_decimal(&text, ns) && *text == '\0';
}

static bool parse_measure(const measure *kind, const char *text, uint64_t *value)
{
    *value = 0;
    if (strcasecmp(text, "auto") == 0) {
        return true;
    }
    uint64_t billionths;
    if (!parse_decimal(&text, &billionths)) {
        return false;
    }
    for (const unit *each = kind->units; each->name != NULL; each++) {
        uint64_t whole = billionths / BILLION;
        if (strcasecmp(text, each->name) == 0 && whole <= kind->most / each->worth) {
            *value = whole * each->worth + billionths % BILLION * each->worth / BILLION;
            *value -= *value % kind->least;
            return *value >= kind->least && *value <= kind->most;
        }
    }
    return false;
}

/* Exact, and short enough for a card, since ranks compare these texts. */
static void format_measure(const measure *kind, uint64_t value, char *text, size_t capacity)
{
    const unit *largest = kind->units;
    while (value % largest->worth != 0) {
        largest++;
    }
    if (value == 0) {
        shc_copy_text(text, capacity, "auto");
    } else {
        snprintf(text, capacity, "%" PRIu64 "%s", value / largest->worth, largest->name);
    }
}

static bool parse_bytes(const char *text, uint64_t *bytes)
{
    static const char *const units[] = {"", "k", "m", "g", NULL};
    uint64_t power;
    if (parse_digits(&text, bytes) == 0 || !parse_choice(units, text, &power)) {
        return false;
    }
    *bytes <<= 10 * power;
    return true;
}

static shc_status refuse_choice(const shc_setting *setting, const char *text)
{
    char list[128] = "";
    for (const char *const *choice = setting->choices; *choice != NULL; choice++) {
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used > 0 ? ", " : "", *choice);
    }
    return shc_fail(SHC_ERR_ARGUMENT, "%s is \"%.80s\": it must be one of %s", setting->name, text,
                    list);
}

shc_status shc_setting_parse(const shc_setting *setting, const char *text, shc_settings *settings)
{
    char *field = (char *)settings + setting->offset;
    const char *wanted = NULL;
    uint64_t value = 0;
    switch (setting->type) {
    case SHC_SETTING_TEXT:
        if (strlen(text) >= setting->bytes) {
            return shc_fail(SHC_ERR_ARGUMENT, "%s is longer than %zu bytes", setting->name,
                            setting->bytes - 1);
        }
        shc_copy_text(field, setting->bytes, text);
        return SHC_OK;
    case SHC_SETTING_CHOICE:
        if (!parse_choice(setting->choices, text, &value)) {
            return refuse_choice(setting, text);
        }
        break;
    case SHC_SETTING_FLAG:
        wanted = parse_flag(text, &value) ? NULL : "0 or 1";
        break;
    case SHC_SETTING_SECONDS:
        wanted =
            parse_seconds(text, &value) ? NULL : "seconds of up to 9 digits, such as 30 or 0.5";
        break;
    case SHC_SETTING_BYTES:
        wanted = parse_bytes(text, &value) ? NULL : "a size of up to 9 digits, such as 512K or 16M";
        break;
    case SHC_SETTING_RATE:
        wanted = parse_measure(&rates, text, &value)
                     ? NULL
                     : "auto, or a rate from 1kbit to 100000gbit, such as 2.5gbit or 20GB/s";
        break;
    case SHC_SETTING_DELAY:
        wanted = parse_measure(&delays, text, &value)
                     ? NULL
                     : "auto, or a time from 1ns to 10s, such as 1.5us or 2ms";
        break;
    }
    if (wanted != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is \"%.80s\": it must be %s", setting->name, text,
                        wanted);
    }
    if (setting->type == SHC_SETTING_BYTES && (value < setting->least || value > setting->most)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "%s is \"%s\": it must be from %" PRIu64 "M to %" PRIu64 "M", setting->name,
                        text, setting->least >> 20, setting->most >> 20);
    }
    memcpy(field, &value, sizeof value);
    return SHC_OK;
}

void shc_setting_format(const shc_setting *setting, const shc_settings *settings, char *text,
                        size_t capacity)
{
    const char *field = (const char *)settings + setting->offset;
    if (setting->type == SHC_SETTING_TEXT) {
        shc_copy_text(text, capacity, field);
        return;
    }
    uint64_t value;
    memcpy(&value, field, sizeof value);
    if (setting->type == SHC_SETTING_CHOICE) {
        shc_copy_text(text, capacity, setting->choices[value]);
    } else if (setting->type == SHC_SETTING_SECONDS) {
        snprintf(text, capacity, "%.9g", shc_seconds(value));
    } else if (setting->type == SHC_SETTING_RATE || setting->type == SHC_SETTING_DELAY) {
        format_measure(setting->type == SHC_SETTING_RATE ? &rates : &delays, value, text, capacity);
    } else if (setting->type == SHC_SETTING_BYTES && value != 0 && value % (1 << 20) == 0) {
        snprintf(text, capacity, "%" PRIu64 "M", value >> 20);
    } else {
        snprintf(text, capacity, "%" PRIu64, value);
    }
}
