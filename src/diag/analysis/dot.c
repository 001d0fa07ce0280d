/* A finding as a graph for Graphviz: a box for each party, and an arrow for each wait. */
#include <stdio.h>
#include <stdlib.h>

#include "diag/analysis/report.h"
#include "diag/analysis/words.h"

/* Inside quotes, a backslash starts an escape such as \N, and an ampersand an entity. */
static void put_line(FILE *out, const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '&') {
            fputs("&amp;", out);
            continue;
        }
        if (*text == '"' || *text == '\\') {
            fputc('\\', out);
        }
        fputc(*text, out);
    }
    fputs("\\l", out);
}

static void put_party(FILE *out, const shc_survey *survey, const shc_party *party)
{
    shc_line line = {0};
    shc_say_who(&line, survey, &party->ranks);
    shc_say(&line, " ");
    shc_say_role(&line, survey, party);
    put_line(out, line.text);
    if (party->stall != NULL || party->sequence != 0) {
        line = (shc_line){0};
        shc_say(&line, "%s ",
                party->stall != NULL || party->role == SHC_ROLE_CALLED ? "in" : "after");
        shc_say_place(&line, party);
        if (party->call != NULL) {
            shc_say(&line, ": ");
            shc_say_call(&line, party->call);
        }
        put_line(out, line.text);
    }
    if (shc_party_site(party) != NULL) {
        line = (shc_line){0};
        shc_say(&line, "at ");
        shc_say_site(&line, shc_party_site(party));
        put_line(out, line.text);
    }
    if (party->speaker != NULL && party->speaker->head.phase.name[0] != '\0') {
        line = (shc_line){0};
        shc_say(&line, "in phase \"%s\"", party->speaker->head.phase.name);
        put_line(out, line.text);
    }
}

char *shc_report_dot(const shc_survey *survey, const shc_finding *finding)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out == NULL) {
        return NULL;
    }
    char summary[SHC_SUMMARY_BYTES];
    shc_report_summary(survey, finding, summary);
    fputs("digraph waits {\n    labelloc=t;\n    node [shape=box];\n    label=\"", out);
    put_line(out, summary);
    fputs("\";\n", out);
    for (size_t i = 0; i < finding->party_count; i++) {
        const shc_party *party = &finding->parties[i];
        fprintf(out, "    party%zu [%slabel=\"", i,
                party->is_culprit ? "color=red, penwidth=2, " : "");
        put_party(out, survey, party);
        fputs("\"];\n", out);
        for (size_t w = 0; w < party->waits_for.count; w++) {
            fprintf(out, "    party%zu -> party%d;\n", i, party->waits_for.items[w]);
        }
    }
    fputs("}\n", out);
    bool has_failed = ferror(out) != 0;
    if (fclose(out) != 0 || has_failed) {
        free(text);
        return NULL;
    }
    return text;
}
