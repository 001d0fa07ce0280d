/* Makes up the survey of a job, and judges it. */
#include "diag/analysis/mock.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

struct mock_job job;

enum {
    SCREEN_LINES = 40,
    SCREEN_COLUMNS = 100
};

/* Unlike Check's assertions, it costs nothing when it holds. */
#define require(condition, ...) ((condition) ? (void)0 : (void)ck_abort_msg(__VA_ARGS__))

/* Returns the new last element, which is all zeros. */
static void *append(void *array, size_t *count, size_t element_bytes)
{
    char *elements;
    memcpy(&elements, array, sizeof elements);
    elements = reallocarray(elements, *count + 1, element_bytes);
    require(elements != NULL, "out of memory");
    memcpy(array, &elements, sizeof elements);
    return memset(elements + (*count)++ * element_bytes, 0, element_bytes);
}

static void forget_judgement(void)
{
    shc_finding_free(&job.finding);
    free(job.details);
    free(job.dot);
    json_object_put(job.json);
}

void start_job(int ranks, int ranks_per_host)
{
    forget_judgement();
    shc_survey_free(&job.survey);
    job = (struct mock_job){0};
    for (int rank = 0; rank < ranks; rank++) {
        int host = rank / ranks_per_host;
        shc_state state = {.head = {.process = SHC_PROCESS_ALIVE,
                                    .identity = {.rank = rank, .host = 100 + (uint64_t)host},
                                    .pulse = {1, NOW_NS, NOW_NS, 1}}};
        shc_identity *identity = &state.head.identity;
        snprintf(identity->host_name, sizeof identity->host_name, "node%d", host);
        snprintf(identity->address, sizeof identity->address, "198.18.%d.%d", host / 200,
                 host % 200 + 1);
        require(shc_survey_add(&job.survey, &state) == SHC_OK, "out of memory");
    }
    add_comm("world", 0, 1, ranks);
}

shc_state *state_of(int rank)
{
    shc_state *state = shc_survey_find(&job.survey, rank);
    require(state != NULL, "there is no rank %d", rank);
    return state;
}

shc_state_head *head_of(int rank)
{
    return &state_of(rank)->head;
}

shc_comm_entry *entry_of(int rank, uint64_t comm)
{
    const shc_comm_entry *entry = shc_state_comm(state_of(rank), comm);
    require(entry != NULL, "rank %d is no member", rank);
    return (shc_comm_entry *)entry;
}

static shc_comm_facts new_facts(const char *name, int size)
{
    shc_comm_facts facts = {.id = ++job.comm_count,
                            .warn_after_ns = 10 * SECOND_NS,
                            .timeout_ns = 60 * SECOND_NS,
                            .size = size};
    shc_copy_text(facts.name, sizeof facts.name, name);
    return facts;
}

static void join(int rank, const shc_comm_facts *facts)
{
    shc_state *state = state_of(rank);
    shc_comm_entry *entry = append(&state->comms, &state->comm_count, sizeof *entry);
    entry->facts = *facts;
}

uint64_t add_comm(const char *name, int first, int stride, int count)
{
    shc_comm_facts facts = new_facts(name, count);
    facts.runs[facts.run_count++] = (shc_run){first, stride, count};
    for (int i = 0; i < count; i++) {
        join(first + i * stride, &facts);
    }
    return facts.id;
}

uint64_t add_comm_of(const char *name, const int *ranks, int count)
{
    shc_comm_facts facts = new_facts(name, count);
    for (int i = 0; count <= SHC_RECORD_RUNS && i < count; i++) {
        facts.runs[facts.run_count++] = (shc_run){ranks[i], 1, 1};
    }
    for (int i = 0; i < count; i++) {
        join(ranks[i], &facts);
    }
    return facts.id;
}

static bool is_member(size_t place, uint64_t comm)
{
    return shc_state_comm(&job.survey.states[place], comm) != NULL;
}

static int rank_at(size_t place)
{
    return shc_state_rank(&job.survey.states[place]);
}

void set_flags(uint64_t comm, unsigned flags)
{
    for (size_t i = 0; i < job.survey.count; i++) {
        if (is_member(i, comm)) {
            entry_of(rank_at(i), comm)->facts.flags = (uint16_t)flags;
        }
    }
}

shc_signature call_of(shc_call_kind kind, uint64_t count, const char *label)
{
    bool reduces = kind <= SHC_CALL_REDUCE_SCATTER_MANY || kind == SHC_CALL_ALL_REDUCE;
    shc_signature call = {.count = count,
                          .label_hash = shc_hash_text(0, label),
                          .scale = 1,
                          .kind = (uint8_t)kind,
                          .dtype = SHC_F32,
                          .output_dtype = SHC_F32,
                          .op = reduces ? SHC_SUM : 0};
    shc_copy_text(call.label, sizeof call.label, label);
    return call;
}

shc_signature usual_call(void)
{
    return call_of(SHC_CALL_ALL_REDUCE, 100, "");
}

shc_call_entry *post(int rank, uint64_t comm, shc_signature call)
{
    shc_state *state = state_of(rank);
    shc_tally *tally = &entry_of(rank, comm)->tally;
    call.past = tally->digest;
    call.sequence = ++tally->posted;
    tally->digest = shc_signature_digest(&call);
    tally->check = shc_tally_check(tally->posted, tally->digest);
    shc_call_entry *entry = append(&state->calls, &state->call_count, sizeof *entry);
    *entry = (shc_call_entry){.digest = tally->digest,
                              .number = ++state->head.calls,
                              .comm = comm,
                              .enqueued = NOW_NS - 12 * SECOND_NS / 10,
                              .signature = call};
    return entry;
}

void end_calls(int rank, uint64_t comm)
{
    shc_comm_entry *entry = entry_of(rank, comm);
    entry->tally.ended = entry->tally.posted;
    entry->stall = (shc_stall){0};
}

void agree(uint64_t comm, int calls)
{
    for (size_t i = 0; i < job.survey.count; i++) {
        for (int call = 0; call < calls && is_member(i, comm); call++) {
            post(rank_at(i), comm, usual_call());
            end_calls(rank_at(i), comm);
        }
    }
}

shc_stall *block(int rank, uint64_t comm)
{
    const shc_state *state = state_of(rank);
    shc_comm_entry *entry = entry_of(rank, comm);
    entry->stall = (shc_stall){.seal = 2,
                               .epoch = 1,
                               .stalled_ns = 2 * SECOND_NS,
                               .waited_ns = 2 * SECOND_NS,
                               .needs = entry->tally.posted,
                               .waiting = SHC_WAITING_BLOCKED,
                               .awaited = -1,
                               .stranger_rank = -1};
    for (size_t i = 0; i < state->call_count; i++) {
        const shc_call_entry *call = &state->calls[i];
        if (call->comm == comm && call->signature.sequence == entry->tally.ended + 1) {
            entry->stall.call = *call;
        }
    }
    return &entry->stall;
}

shc_stall *enter(int rank, uint64_t comm)
{
    post(rank, comm, usual_call());
    return block(rank, comm);
}

void enter_all_but(int absent, uint64_t comm)
{
    for (size_t i = 0; i < job.survey.count; i++) {
        if (rank_at(i) != absent && is_member(i, comm)) {
            enter(rank_at(i), comm);
        }
    }
}

void keep_calls(int rank, size_t count)
{
    shc_state *state = state_of(rank);
    if (count < state->call_count) {
        memmove(state->calls, state->calls + state->call_count - count,
                count * sizeof *state->calls);
        state->call_count = count;
    }
}

static void fill_site(shc_site *site, const char *function, const char *file, int line)
{
    site->kind = SHC_SITE_SOURCE;
    site->line = line;
    shc_copy_text(site->function, sizeof site->function, function);
    shc_copy_text(site->file, sizeof site->file, file);
}

uint64_t add_site(int rank, const char *function, const char *file, int line)
{
    shc_state *state = state_of(rank);
    shc_site *site = append(&state->sites, &state->site_count, sizeof *site);
    fill_site(site, function, file, line);
    return site->key = state->site_count;
}

shc_stack *add_stack(int rank, shc_thread_state thread_state, const char *const *functions)
{
    shc_state *state = state_of(rank);
    shc_stack *stack = append(&state->stacks, &state->stack_count, sizeof *stack);
    *stack = (shc_stack){.state = thread_state,
                         .threads = 1,
                         .thread = 7000 + (int)state->stack_count,
                         .first_frame = (uint32_t)state->frame_count};
    for (; functions[stack->frame_count] != NULL; stack->frame_count++) {
        shc_site *frame = append(&state->frames, &state->frame_count, sizeof *frame);
        fill_site(frame, functions[stack->frame_count], "/src/train.c",
                  10 + (int)stack->frame_count);
        frame->key = frame->offset = 1 + (uint64_t)rank; /* these differ between processes */
    }
    return stack;
}

void silence(int rank, shc_source source)
{
    shc_state *state = state_of(rank);
    shc_state_head head = {
        .source = source, .identity = state->head.identity, .tried_from = "node0"};
    snprintf(head.tried_at, sizeof head.tried_at, "%s:40211", head.identity.address);
    head.identity.address[0] = '\0';
    shc_state_free(state);
    state->head = head;
}

void drop(int rank)
{
    shc_state *state = state_of(rank);
    shc_state_free(state);
    job.survey.count--;
    memmove(state, state + 1,
            (size_t)(job.survey.states + job.survey.count - state) * sizeof *state);
}

static void check_fits_screen(const char *text)
{
    size_t lines = 1; /* the summary */
    size_t columns = 0;
    for (const char *at = text; *at != '\0'; at++) {
        lines += *at == '\n';
        columns = *at == '\n' ? 0 : columns + ((*at & 0xc0) != 0x80);
        require(columns <= SCREEN_COLUMNS && lines <= SCREEN_LINES, "too large: %.3000s", text);
    }
    require(columns == 0, "the last line has no end: %.3000s", text);
}

static json_object *parse_strictly(const char *text)
{
    json_tokener *tokener = json_tokener_new();
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    json_object *parsed = json_tokener_parse_ex(tokener, text, -1);
    json_tokener_free(tokener);
    require(parsed != NULL, "not JSON: %.3000s", text);
    return parsed;
}

shc_verdict judge(void)
{
    forget_judgement();
    require(shc_analyse(&job.survey, &job.finding) == SHC_OK, "%s", shc_last_error());
    shc_report_summary(&job.survey, &job.finding, job.summary);
    job.details = shc_report_details(&job.survey, &job.finding);
    job.dot = shc_report_dot(&job.survey, &job.finding);
    char *json = shc_report_json(&job.survey, &job.finding);
    require(job.details != NULL && job.dot != NULL && json != NULL, "out of memory");
    job.json = parse_strictly(json);
    free(json);

    const char *verdict = shc_verdict_name(job.finding.verdict);
    check_fits_screen(job.details);
    require(strncmp(job.summary, verdict, strlen(verdict)) == 0, "it says: %s", job.summary);
    require(strcmp(json_at("/verdict"), verdict) == 0, "the JSON has another verdict");
    require(strcmp(json_at("/summary"), job.summary) == 0, "the JSON has another summary");
    require(json_object_array_length(json_object_object_get(job.json, "culprits")) ==
                job.finding.culprits.count,
            "the JSON lacks culprits");
    require(!job.finding.is_overdue || job.finding.verdict != SHC_VERDICT_NONE,
            "a timeout has no verdict");
    return job.finding.verdict;
}

bool has_words(const char *text, const char *words)
{
    size_t length = strlen(words);
    for (const char *at = strstr(text, words); at != NULL; at = strstr(at + 1, words)) {
        if ((at == text || !isalnum((unsigned char)at[-1])) &&
            !isalnum((unsigned char)at[length])) {
            return true;
        }
    }
    return false;
}

const char *json_at(const char *pointer)
{
    json_object *value = NULL;
    if (json_pointer_get(job.json, pointer, &value) != 0) {
        return "absent";
    }
    return json_object_is_type(value, json_type_string)
               ? json_object_get_string(value)
               : json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
}

const char *list_of(const shc_ranks *ranks)
{
    static char text[256];
    size_t length = 0;
    text[0] = '\0';
    for (size_t i = 0; i < ranks->count && length < sizeof text; i++) {
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%d", i > 0 ? " " : "",
                                   ranks->items[i]);
    }
    return text;
}
