/* The body of a report: a row for each party, then links and stacks, as far as the screen goes. */
#include <stdlib.h>

#include "diag/analysis/advice.h"
#include "diag/analysis/page.h"
#include "diag/analysis/report.h"
#include "diag/analysis/threads.h"

enum {
    MOST_ROWS = 12,
    MOST_LINKS = 4,
    RANK_COLUMNS = 24,
    WHO_COLUMNS = 36,
    ENDING_LINES = 5,
    STACK_LINES = 18, /* kept free if there are stacks */
    LEAST_FRAMES = 4,
    USUAL_ROW_LINES = 3,
    LEAST_LINES = 2,    /* that a row or a stack needs to be worth starting */
    SILENCE_SECONDS = 2 /* four pulses */
};

/* The cells in which the sides of a mismatch are lined up. */
enum {
    CELL_OPERATION,
    CELL_DATA,
    CELL_LABEL,
    CELL_END
};

typedef struct writer {
    const shc_survey *survey;
    const shc_finding *finding;
    const shc_party *rows[MOST_ROWS];
    size_t row_count;
    size_t indent;
    size_t cell_columns[CELL_END];
    bool shows_operator;
    shc_line head; /* goes before the next line that is written */
    shc_line line;
    shc_page page;
} writer;

static void clear(shc_line *line)
{
    line->length = 0;
    line->text[0] = '\0';
}

static void write_line(writer *out, size_t indent, size_t most_lines)
{
    shc_page_write(&out->page, out->head.text, indent, out->line.text, most_lines);
    if (out->line.length > 0) {
        clear(&out->head);
    }
    clear(&out->line);
}

/* ---- Rows ---- */

static void say_row_head(writer *out, const shc_party *party)
{
    shc_say(&out->head, "  %s ", shc_one_or_more(&party->ranks, "rank ", "ranks"));
    shc_say_numbers(&out->head, &party->ranks, RANK_COLUMNS);
    size_t without_host = out->head.length;
    shc_say_hosts(&out->head, out->survey, &party->ranks, 1);
    if (shc_text_columns(out->head.text) > WHO_COLUMNS + 2) {
        out->head.text[out->head.length = without_host] = '\0';
    }
}

static void say_at_site(shc_line *line, const shc_party *party)
{
    if (shc_party_site(party) != NULL) {
        shc_say(line, "%sat ", line->length > 0 ? "  " : "");
        shc_say_site(line, shc_party_site(party));
    }
}

static void say_cell(writer *out, const shc_signature *call, int cell)
{
    char data[SHC_SIGNATURE_TEXT_BYTES];
    if (cell == CELL_OPERATION) {
        shc_say_operation(&out->line, call);
        if (call->op != 0 && !call->is_internal && out->shows_operator) {
            shc_say(&out->line, " %s", shc_operator_name(call->op));
        }
    } else if (cell == CELL_DATA && !call->is_internal) {
        shc_signature_describe_data(call, data);
        shc_say(&out->line, "%s", data);
    } else if (cell == CELL_LABEL && !shc_signature_is_named(call) && call->label[0] != '\0') {
        shc_say(&out->line, "\"%.*s\"", (int)sizeof call->label, call->label);
    }
}

static void write_side(writer *out, const shc_party *party)
{
    shc_line *line = &out->line;
    size_t column = 0;
    for (int cell = 0; party->call != NULL && cell < CELL_END; cell++) {
        if (out->cell_columns[cell] > 0) {
            shc_say(line, "%*s", (int)(column - shc_text_columns(line->text)), "");
            say_cell(out, party->call, cell);
            column += out->cell_columns[cell] + 2;
        }
    }
    if (party->call == NULL) {
        shc_say(line, "made calls of %s own, which have left the records",
                shc_one_or_more(&party->ranks, "its", "their"));
    } else if (shc_party_site(party) != NULL) {
        shc_say(line, "%*s", (int)(column - 2 - shc_text_columns(line->text)), "");
    }
    while (shc_party_site(party) == NULL && line->length > 0 &&
           line->text[line->length - 1] == ' ') {
        line->text[--line->length] = '\0';
    }
    say_at_site(line, party);
    write_line(out, out->indent, 3);
}

static void write_call(writer *out, const shc_party *party)
{
    if (party->call != NULL) {
        shc_say_call(&out->line, party->call);
    }
    say_at_site(&out->line, party);
    write_line(out, out->indent, 2);
}

static void write_waiters(writer *out, const shc_party *party)
{
    shc_say_role(&out->line, out->survey, party);
    if (party->awaited.count > 0) {
        shc_say(&out->line, " for ");
        shc_say_ranks(&out->line, &party->awaited, RANK_COLUMNS);
    }
    shc_say(&out->line, " in ");
    shc_say_place(&out->line, party);
    if (party->cycle == 0 && out->finding->parties[0].cycle != 0) {
        shc_say(&out->line, ", behind the cycle");
    }
    write_line(out, out->indent, 2);
    write_call(out, party);
}

static void write_signs_of_life(writer *out, const shc_party *party)
{
    const shc_state_head *head = &party->speaker->head;
    bool has_ended = party->role == SHC_ROLE_KILLED || party->role == SHC_ROLE_EXITED;
    if (head->phase.name[0] != '\0') {
        shc_say(&out->line, "in phase \"%s\"", head->phase.name);
        if (!has_ended) {
            shc_say(&out->line, " for ");
            shc_say_seconds(&out->line,
                            shc_ns_since(out->survey, party->speaker, head->phase.since_ticks));
        }
        write_line(out, out->indent, 2);
    }
    uint64_t silence_ns = shc_host_now_unix_ns(out->survey, party->speaker) - head->pulse.unix_ns;
    if (head->pulse.unix_ns != 0 && silence_ns >= SILENCE_SECONDS * UINT64_C(1000000000)) {
        shc_say(&out->line, "last ran ");
        shc_say_seconds(&out->line, silence_ns);
        shc_say(&out->line, " before the other ranks on its host");
        if (out->survey->is_past && !has_ended && party->role != SHC_ROLE_STOPPED) {
            shc_say(&out->line, ": it was stopped, frozen or killed");
        }
        write_line(out, out->indent, 2);
    }
    if (head->failure.status != SHC_OK && party->role != SHC_ROLE_CUT_OFF) {
        shc_say(&out->line, "had failed: %s", head->failure.error);
        write_line(out, out->indent, 3);
    }
}

static void write_own_wait(writer *out, const shc_party *party)
{
    write_waiters(out, party);
    write_signs_of_life(out, party);
}

static void write_others(writer *out, const shc_party *party)
{
    shc_say_role(&out->line, out->survey, party);
    bool tells_more =
        party->is_culprit && party->speaker != NULL && party->role != SHC_ROLE_CUT_OFF;
    if (tells_more && party->role == SHC_ROLE_ABSENT &&
        party->speaker->head.process == SHC_PROCESS_ALIVE) {
        shc_say(&out->line, ", and %s alive", shc_one_or_more(&party->ranks, "is", "are"));
    }
    if (party->is_culprit && strchr(out->head.text, '(') == NULL) {
        shc_say_hosts(&out->line, out->survey, &party->ranks, 3);
    }
    write_line(out, out->indent, 2);
    if (!tells_more) {
        return;
    }
    write_signs_of_life(out, party);
    if (party->call != NULL) {
        shc_say(&out->line, "last made ");
        shc_say_place(&out->line, party);
        shc_say(&out->line, ": ");
        write_call(out, party);
    }
}

static bool is_near_cause(const shc_party *party)
{
    return party->role != SHC_ROLE_WAITING || party->is_culprit || party->waits_for_culprit;
}

static int by_place(const void *left, const void *right)
{
    SHC_ORDER_BY(*(const shc_party *const *)left, *(const shc_party *const *)right);
    return 0;
}

/* Where not all parties fit, each role gets its share, and gives it to those near the cause. */
static void choose_rows(writer *out)
{
    const shc_finding *finding = out->finding;
    size_t of_role[SHC_ROLE_END] = {0};
    size_t roles = 0;
    for (size_t i = 0; i < finding->party_count; i++) {
        roles += of_role[finding->parties[i].role]++ == 0;
    }
    size_t rows = shc_min(shc_page_room(&out->page) / USUAL_ROW_LINES, MOST_ROWS);
    size_t share = finding->party_count <= rows ? rows : shc_max(rows / roles, 2);
    memset(of_role, 0, sizeof of_role);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < finding->party_count && out->row_count < MOST_ROWS; i++) {
            const shc_party *party = &finding->parties[i];
            if (is_near_cause(party) == (pass == 0) && of_role[party->role]++ < share) {
                out->rows[out->row_count++] = party;
            }
        }
    }
    shc_sort(out->rows, out->row_count, sizeof *out->rows, by_place);
}

static void measure_rows(writer *out)
{
    for (size_t i = 0; i < out->row_count; i++) {
        const shc_signature *call = out->rows[i]->call;
        out->shows_operator |= call != NULL && call->op != 0 && call->op != SHC_SUM;
    }
    for (size_t i = 0; i < out->row_count; i++) {
        const shc_party *party = out->rows[i];
        say_row_head(out, party);
        out->indent = shc_max(out->indent, shc_text_columns(out->head.text) + 2);
        clear(&out->head);
        for (int cell = 0; party->role == SHC_ROLE_CALLED && party->call != NULL && cell < CELL_END;
             cell++) {
            say_cell(out, party->call, cell);
            out->cell_columns[cell] =
                shc_max(out->cell_columns[cell], shc_text_columns(out->line.text));
            clear(&out->line);
        }
    }
    out->indent = shc_min(out->indent, SHC_PAGE_COLUMNS / 2);
}

static void write_rows(writer *out)
{
    choose_rows(out);
    measure_rows(out);
    size_t written = 0;
    out->page.most_lines--;
    for (; written < out->row_count && shc_page_room(&out->page) >= LEAST_LINES; written++) {
        const shc_party *party = out->rows[written];
        say_row_head(out, party);
        if (party->role == SHC_ROLE_CALLED) {
            write_side(out, party);
        } else if (party->role == SHC_ROLE_WAITING) {
            write_waiters(out, party);
        } else if (party->stall != NULL) {
            write_own_wait(out, party);
        } else {
            write_others(out, party);
        }
    }
    out->page.most_lines++;
    if (written < out->finding->party_count) {
        size_t left = out->finding->party_count - written;
        shc_say(&out->line, "... and %zu more %s of ranks", left, left == 1 ? "group" : "groups");
        write_line(out, 2, 1);
    }
}

static void write_links(writer *out)
{
    size_t count = out->finding->link_count;
    for (size_t i = 0; i < shc_min(count, MOST_LINKS); i++) {
        shc_say_link(&out->line, &out->finding->links[i]);
        if (i + 1 == MOST_LINKS && count > MOST_LINKS) {
            shc_say(&out->line, ", and %zu more pairs of hosts", count - MOST_LINKS);
        }
        write_line(out, 2, 2);
    }
}

/* Without a verdict, what ranks have said themselves is all there is. */
static void write_failures(writer *out)
{
    const char *last = "";
    for (size_t i = 0; i < out->survey->count; i++) {
        const shc_state_head *head = &out->survey->states[i].head;
        if (head->failure.status != SHC_OK && strcmp(head->failure.error, last) != 0) {
            last = head->failure.error;
            shc_say(&out->line, "rank %d (%s) has failed: %s", head->identity.rank,
                    head->identity.host_name, last);
            write_line(out, 2, 4);
        }
    }
}

/* ---- Stacks ---- */

static void write_stack(writer *out, const shc_shared_stack *shared, size_t most_frames)
{
    const shc_stack *stack = shared->stack;
    shc_say_ranks(&out->line, &shared->ranks, RANK_COLUMNS);
    if (shared->threads > 1) {
        shc_say(&out->line, ", %zu threads", shared->threads);
    } else {
        shc_say(&out->line, ", thread %d", stack->thread);
    }
    if (stack->thread_name[0] != '\0') {
        shc_say(&out->line, " %s\"%s\"", shared->threads > 1 ? "such as " : "", stack->thread_name);
    }
    if (stack->state != SHC_THREAD_UNKNOWN) {
        shc_say(&out->line, ": %s%s%s", shc_thread_state_name(stack->state),
                stack->blocked_in[0] != '\0' ? " in " : "", stack->blocked_in);
    }
    if (stack->problem[0] != '\0') {
        shc_say(&out->line, " (%s)", stack->problem);
    }
    write_line(out, 2, 2);
    size_t shown = shc_min(stack->frame_count, shc_min(most_frames, shc_page_room(&out->page)));
    for (size_t i = 0; i < shown; i++) {
        shc_say_site(&out->line, &shared->frames[i]);
        if (i + 1 == shown && shown < stack->frame_count) {
            shc_say(&out->line, ", and %zu more", stack->frame_count - shown);
        }
        write_line(out, 6, 1);
    }
}

/* The most frames of each stack with which all of them still fit. */
static size_t frames_that_fit(const shc_shared_stacks *stacks, size_t room)
{
    size_t frames = SHC_PAGE_LINES;
    for (; frames > LEAST_FRAMES; frames--) {
        size_t lines = 0;
        for (size_t i = 0; i < stacks->count && lines <= room; i++) {
            lines += 1 + shc_min(frames, stacks->items[i].stack->frame_count);
        }
        if (lines <= room) {
            break;
        }
    }
    return frames;
}

static void write_stacks(writer *out, const shc_shared_stacks *stacks)
{
    size_t written = 0;
    out->page.most_lines--;
    size_t frames = frames_that_fit(stacks, shc_page_room(&out->page));
    for (; written < stacks->count && shc_page_room(&out->page) >= LEAST_LINES; written++) {
        /* If stacks must be left out anyway, the first is the most likely to matter. */
        size_t more = written == 0 && frames == LEAST_FRAMES ? LEAST_FRAMES : 0;
        write_stack(out, &stacks->items[written], frames + more);
    }
    out->page.most_lines++;
    if (written < stacks->count) {
        size_t left = stacks->count - written;
        shc_say(&out->line, "... and %zu more %s", left, left == 1 ? "stack" : "stacks");
        write_line(out, 2, 1);
    }
}

static void write_report(writer *out, const shc_shared_stacks *stacks)
{
    size_t body_lines = SHC_PAGE_LINES - ENDING_LINES;
    size_t link_lines = 2 * shc_min(out->finding->link_count, MOST_LINKS);
    out->page.most_lines = body_lines - shc_max(link_lines, stacks->count > 0 ? STACK_LINES : 0);
    write_rows(out);
    out->page.most_lines = body_lines;
    write_links(out);
    write_stacks(out, stacks);
    if (out->finding->verdict == SHC_VERDICT_NONE) {
        write_failures(out);
    }
    out->page.most_lines = SHC_PAGE_LINES;
    shc_say_what_is_missing(&out->line, out->survey, out->finding);
    write_line(out, 2, 2);
    shc_say_what_to_do(&out->line, out->survey, out->finding);
    write_line(out, 2, ENDING_LINES - 2);
}

char *shc_report_details(const shc_survey *survey, const shc_finding *finding)
{
    shc_shared_stacks stacks;
    writer *out = calloc(1, sizeof *out);
    char *text = NULL;
    if (shc_merge_stacks(survey, finding, &stacks) == SHC_OK && out != NULL) {
        out->survey = survey;
        out->finding = finding;
        write_report(out, &stacks);
        text = strdup(out->page.text);
    }
    shc_shared_stacks_free(&stacks);
    free(out);
    return text;
}
