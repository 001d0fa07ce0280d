/* Uses what has parsed as a watchdog does, and checks that users' texts stay text. */
#include "diag/fuzz/feed.h"

#include <json.h>

#include "diag/analysis/report.h"
#include "diag/watchdog/dial.h"

/* Only our own line breaks may be there. */
static bool is_plain(const char *text, bool has_lines)
{
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        bool is_control = at[0] < 0x20 || at[0] == 0x7f || (at[0] == 0xc2 && at[1] < 0xa0);
        if (is_control && !(has_lines && at[0] == '\n')) {
            return false;
        }
    }
    return true;
}

static bool is_json(const char *text)
{
    json_tokener *tokener = json_tokener_new();
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    json_object *document = json_tokener_parse_ex(tokener, text, -1);
    bool is_valid = document != NULL;
    json_object_put(document);
    json_tokener_free(tokener);
    return is_valid;
}

/* A report looks at few of the stacks and sites, but could look at any. */
static void read_places(const shc_state *state)
{
    for (size_t i = 0; i < state->stack_count; i++) {
        const shc_stack *stack = &state->stacks[i];
        for (size_t depth = 0; depth < stack->frame_count; depth++) {
            DEMAND(stack->first_frame + depth < state->frame_count);
            DEMAND(is_plain(state->frames[stack->first_frame + depth].function, false));
        }
    }
    for (size_t i = 0; i < state->site_count; i++) {
        DEMAND(is_plain(state->sites[i].function, false) && is_plain(state->sites[i].file, false));
    }
}

static void report(const shc_survey *survey)
{
    shc_finding finding;
    char summary[SHC_SUMMARY_BYTES];
    DEMAND(shc_analyse(survey, &finding) == SHC_OK);
    shc_report_summary(survey, &finding, summary);
    char *details = shc_report_details(survey, &finding);
    char *json = shc_report_json(survey, &finding);
    char *dot = shc_report_dot(survey, &finding);
    DEMAND(is_plain(summary, false));
    DEMAND(details != NULL && is_plain(details, true));
    DEMAND(json != NULL && is_json(json));
    DEMAND(dot != NULL && is_plain(dot, true));
    free(details);
    free(json);
    free(dot);
    shc_finding_free(&finding);
}

void feed_survey(shc_survey *survey)
{
    shc_survey_sort(survey);
    for (size_t i = 0; i < survey->count; i++) {
        read_places(&survey->states[i]);
    }
    for (int is_past = 0; is_past < 2; is_past++) {
        survey->is_past = is_past;
        report(survey);
    }
    shc_survey_free(survey);
}

static void use_contacts(shc_contact *contacts, size_t count)
{
    shc_directory directory = {0};
    DEMAND(shc_directory_add(&directory, contacts, count, true) == SHC_OK);
    for (size_t i = 0; i < count; i++) {
        char addresses[96];
        shc_dial_describe(contacts, &contacts[i], addresses, sizeof addresses);
        DEMAND(is_plain(addresses, false) && is_plain(contacts[i].host_name, false));
        DEMAND(shc_directory_find(&directory, contacts[i].rank) != NULL);
    }
    free(directory.contacts);
    free(contacts);
}

void feed_message(const shc_bytes *message)
{
    shc_order order;
    shc_contact *contacts;
    size_t count;
    if (shc_wire_get_contacts(message, &contacts, &count) == SHC_OK) {
        use_contacts(contacts, count);
    }
    if (shc_wire_get_visit(message, &order, &contacts, &count) == SHC_OK) {
        DEMAND(is_plain(order.notice.summary, false));
        use_contacts(contacts, count);
    }
    shc_survey survey = {0};
    (void)shc_wire_get_states(message, &survey); /* those before a bad one are used */
    feed_survey(&survey);
}
