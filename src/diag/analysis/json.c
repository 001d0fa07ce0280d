/* A finding as JSON, with nothing cut. Its names are a contract, and all its numbers are whole. */
#include <json.h>
#include <stdlib.h>

#include "diag/analysis/report.h"
#include "diag/analysis/threads.h"
#include "diag/analysis/words.h"

enum {
    FORMAT = 1
};

typedef struct writer {
    const shc_survey *survey;
    bool is_out_of_memory;
} writer;

/* Adds to an object, or with no name to an array. Returns `value`, or NULL if it is not there. */
static json_object *add(writer *out, json_object *parent, const char *name, json_object *value)
{
    unsigned flags = JSON_C_OBJECT_ADD_KEY_IS_NEW | JSON_C_OBJECT_KEY_IS_CONSTANT;
    if (parent == NULL || value == NULL ||
        (name != NULL ? json_object_object_add_ex(parent, name, value, flags)
                      : json_object_array_add(parent, value)) != 0) {
        json_object_put(value);
        out->is_out_of_memory = true;
        return NULL;
    }
    return value;
}

/* What is not known is left out. */
static void add_text(writer *out, json_object *parent, const char *name, const char *text)
{
    if (text[0] != '\0') {
        add(out, parent, name, json_object_new_string(text));
    }
}

static void add_number(writer *out, json_object *parent, const char *name, uint64_t number)
{
    add(out, parent, name, json_object_new_uint64(number));
}

static json_object *add_array(writer *out, json_object *parent, const char *name, size_t count)
{
    return add(out, parent, name, json_object_new_array_ext((int)shc_max(count, 1)));
}

static void add_ranks(writer *out, json_object *parent, const char *name, const shc_ranks *ranks)
{
    json_object *array = add_array(out, parent, name, ranks->count);
    for (size_t i = 0; i < ranks->count; i++) {
        add(out, array, NULL, json_object_new_int(ranks->items[i]));
    }
}

static int by_name(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void add_hosts(writer *out, json_object *parent, const shc_ranks *ranks)
{
    const char **hosts = calloc(ranks->count, sizeof *hosts);
    size_t count = hosts != NULL ? ranks->count : 0;
    out->is_out_of_memory |= hosts == NULL;
    for (size_t i = 0; i < count; i++) {
        hosts[i] = shc_host_of_rank(out->survey, ranks->items[i]);
    }
    shc_sort(hosts, count, sizeof *hosts, by_name);
    json_object *array = add_array(out, parent, "hosts", 1);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || strcmp(hosts[i], hosts[i - 1]) != 0) {
            add_text(out, array, NULL, hosts[i]);
        }
    }
    free(hosts);
}

static void add_site(writer *out, json_object *parent, const char *name, const shc_site *site)
{
    json_object *object = add(out, parent, name, json_object_new_object());
    add_text(out, object, "function", site->function);
    add_text(out, object, "file", site->file);
    if (site->kind == SHC_SITE_ADDRESS) {
        add_number(out, object, "offset", site->offset);
    } else {
        add(out, object, "line", json_object_new_int(site->line));
    }
}

static void add_call(writer *out, json_object *parent, const shc_signature *call)
{
    json_object *object = add(out, parent, "call", json_object_new_object());
    shc_line words = {0};
    shc_say_operation(&words, call);
    add_text(out, object, "operation", words.text);
    if (shc_signature_has_data(call) && call->dtype != 0) {
        add_text(out, object, "dtype", shc_element_name(call->dtype));
    }
    if (shc_signature_has_data(call) && call->dtype != 0 && call->kind != SHC_CALL_ALL_TO_ALL_V) {
        add_number(out, object, "count", call->count);
    }
    if (!shc_signature_is_named(call)) {
        words = (shc_line){0};
        shc_say(&words, "%.*s", (int)sizeof call->label, call->label);
        add_text(out, object, "label", words.text);
    }
    words = (shc_line){0};
    shc_say_call(&words, call);
    add_text(out, object, "text", words.text);
}

static void add_wait(writer *out, json_object *object, const shc_party *party)
{
    static const char *const ways[SHC_WAITING_END] = {[SHC_WAITING_NOBODY] = "background",
                                                      [SHC_WAITING_POLLED] = "polling",
                                                      [SHC_WAITING_BLOCKED] = "blocked"};
    add_text(out, object, "activity", party->stall->activity);
    add_text(out, object, "waiting", ways[party->stall->waiting]);
    add_number(out, object, "waited_ns", party->waited_ns);
    add_ranks(out, object, "waits_for", &party->waits_for);
    add(out, object, "in_cycle", json_object_new_boolean(party->cycle != 0));
}

static void add_party(writer *out, json_object *parties, const shc_party *party)
{
    static const char *const roles[SHC_ROLE_END] = {
        [SHC_ROLE_CALLED] = "called",           [SHC_ROLE_AHEAD] = "ahead",
        [SHC_ROLE_KILLED] = "killed",           [SHC_ROLE_EXITED] = "exited",
        [SHC_ROLE_FINISHED] = "finished",       [SHC_ROLE_STOPPED] = "stopped",
        [SHC_ROLE_FROZEN] = "frozen",           [SHC_ROLE_ABSENT] = "absent",
        [SHC_ROLE_OUTSIDE] = "outside",         [SHC_ROLE_SLOW] = "slow",
        [SHC_ROLE_CUT_OFF] = "cut_off",         [SHC_ROLE_REFUSED] = "refused",
        [SHC_ROLE_UNREACHABLE] = "unreachable", [SHC_ROLE_UNKNOWN] = "unknown",
        [SHC_ROLE_STREAM] = "stream",           [SHC_ROLE_GPU] = "gpu",
        [SHC_ROLE_WAITING] = "waiting",
    };
    json_object *object = add(out, parties, NULL, json_object_new_object());
    add_text(out, object, "role", roles[party->role]);
    add(out, object, "culprit", json_object_new_boolean(party->is_culprit));
    add_ranks(out, object, "ranks", &party->ranks);
    add_hosts(out, object, &party->ranks);
    add_text(out, object, "comm", party->comm != NULL ? party->comm->name : "");
    if (party->sequence != 0) {
        add_number(out, object, "sequence", party->sequence);
    }
    if (party->call != NULL) {
        add_call(out, object, party->call);
    }
    if (shc_party_site(party) != NULL) {
        add_site(out, object, "site", shc_party_site(party));
    }
    add_text(out, object, "phase", party->speaker != NULL ? party->speaker->head.phase.name : "");
    if (party->role == SHC_ROLE_EXITED && party->speaker != NULL) {
        add(out, object, "exit_status",
            json_object_new_int(party->speaker->head.presence.exit_status));
    }
    if (party->stall != NULL) {
        add_wait(out, object, party);
    }
}

static void add_stacks(writer *out, json_object *root, const shc_finding *finding)
{
    shc_shared_stacks stacks;
    out->is_out_of_memory |= shc_merge_stacks(out->survey, finding, &stacks) != SHC_OK;
    json_object *array = add_array(out, root, "stacks", stacks.count);
    for (size_t i = 0; i < stacks.count; i++) {
        const shc_shared_stack *shared = &stacks.items[i];
        json_object *object = add(out, array, NULL, json_object_new_object());
        add_ranks(out, object, "ranks", &shared->ranks);
        add_number(out, object, "threads", shared->threads);
        add_text(out, object, "thread_name", shared->stack->thread_name);
        add_text(out, object, "state", shc_thread_state_name(shared->stack->state));
        add_text(out, object, "blocked_in", shared->stack->blocked_in);
        add_text(out, object, "problem", shared->stack->problem);
        json_object *frames = add_array(out, object, "frames", shared->stack->frame_count);
        for (size_t f = 0; f < shared->stack->frame_count; f++) {
            add_site(out, frames, NULL, &shared->frames[f]);
        }
    }
    shc_shared_stacks_free(&stacks);
}

static void add_links(writer *out, json_object *root, const shc_finding *finding)
{
    json_object *array = add_array(out, root, "links", finding->link_count);
    for (size_t i = 0; i < finding->link_count; i++) {
        const shc_broken_link *link = &finding->links[i];
        json_object *object = add(out, array, NULL, json_object_new_object());
        add_text(out, object, "from", link->from);
        add_text(out, object, "from_address", link->from_address);
        add_text(out, object, "to", link->to);
        add_text(out, object, "to_address", link->to_address);
    }
}

char *shc_report_json(const shc_survey *survey, const shc_finding *finding)
{
    writer out = {.survey = survey};
    char summary[SHC_SUMMARY_BYTES];
    shc_report_summary(survey, finding, summary);
    json_object *root = json_object_new_object();
    add_number(&out, root, "format", FORMAT);
    add_text(&out, root, "verdict", shc_verdict_name(finding->verdict));
    add_ranks(&out, root, "culprits", &finding->culprits);
    add_text(&out, root, "summary", summary);
    add(&out, root, "timed_out", json_object_new_boolean(finding->is_overdue));
    json_object *parties = add_array(&out, root, "parties", finding->party_count);
    for (size_t i = 0; i < finding->party_count; i++) {
        add_party(&out, parties, &finding->parties[i]);
    }
    add_stacks(&out, root, finding);
    add_links(&out, root, finding);
    add_ranks(&out, root, "missing", &finding->missing);
    add(&out, root, "abridged", json_object_new_boolean(finding->is_abridged));

    int style = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = out.is_out_of_memory ? NULL : json_object_to_json_string_ext(root, style);
    size_t length = text != NULL ? strlen(text) : 0;
    char *copy = text != NULL ? malloc(length + 2) : NULL;
    if (copy != NULL) {
        memcpy(mempcpy(copy, text, length), "\n", 2);
    }
    json_object_put(root);
    return copy;
}
