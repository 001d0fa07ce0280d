/* The phrases that reports are made of. */
#include "diag/analysis/words.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    LEAST_STRIDED_RANKS = 4,
    MOST_HOSTS = 3,
    WHO_COLUMNS = 40
};

void shc_say(shc_line *line, const char *format, ...)
{
    char text[sizeof line->text + 1]; /* one byte more shows where a character was cut */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *end = line->text + line->length;
    shc_copy_text(end, sizeof line->text - line->length, text);
    shc_make_printable(end);
    line->length += strlen(end);
}

/* How many ranks from `first` on can be said as one run. */
static size_t run_length(const int *first, size_t count)
{
    size_t length = shc_min(count, 2);
    while (length < count && first[length] - first[length - 1] == first[1] - first[0]) {
        length++;
    }
    return length >= LEAST_STRIDED_RANKS || (length > 1 && first[1] - first[0] == 1) ? length : 1;
}

void shc_say_numbers(shc_line *line, const shc_ranks *ranks, size_t columns)
{
    size_t start = line->length;
    for (size_t done = 0; done < ranks->count;) {
        const int *first = ranks->items + done;
        size_t length = run_length(first, ranks->count - done);
        char run[48];
        int used = snprintf(run, sizeof run, "%s%d", done > 0 ? "," : "", first[0]);
        if (length > 1) {
            used += snprintf(run + used, sizeof run - (size_t)used, "-%d", first[length - 1]);
        }
        if (length > 1 && first[1] - first[0] > 1) {
            used += snprintf(run + used, sizeof run - (size_t)used, " by %d", first[1] - first[0]);
        }
        size_t for_the_rest = done + length < ranks->count ? strlen(" and 9 more") : 0;
        if (done > 0 && line->length - start + (size_t)used + for_the_rest > columns) {
            shc_say(line, " and %zu more", ranks->count - done);
            return;
        }
        shc_say(line, "%s", run);
        done += length;
    }
}

void shc_say_ranks(shc_line *line, const shc_ranks *ranks, size_t columns)
{
    shc_say(line, "%s ", shc_one_or_more(ranks, "rank", "ranks"));
    shc_say_numbers(line, ranks, columns);
}

const char *shc_host_of_rank(const shc_survey *survey, int rank)
{
    const shc_state *state = shc_survey_find(survey, rank);
    return state != NULL ? state->head.identity.host_name : "";
}

void shc_say_hosts(shc_line *line, const shc_survey *survey, const shc_ranks *ranks,
                   size_t most_hosts)
{
    const char *hosts[MOST_HOSTS];
    size_t count = 0;
    bool has_others = false;
    for (size_t r = 0; r < ranks->count; r++) {
        const char *host = shc_host_of_rank(survey, ranks->items[r]);
        size_t i = 0;
        while (i < count && strcmp(hosts[i], host) != 0) {
            i++;
        }
        if (i == count && host[0] != '\0' && count < shc_min(most_hosts, MOST_HOSTS)) {
            hosts[count++] = host;
        } else if (i == count) {
            has_others = true;
        }
    }
    if (count == 0 || (has_others && most_hosts == 1)) {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        shc_say(line, "%s%s", i == 0 ? " (" : ", ", hosts[i]);
    }
    shc_say(line, "%s)", has_others ? " and other hosts" : "");
}

void shc_say_who(shc_line *line, const shc_survey *survey, const shc_ranks *ranks)
{
    shc_say_ranks(line, ranks, WHO_COLUMNS);
    shc_say_hosts(line, survey, ranks, 2);
}

uint64_t shc_host_now_unix_ns(const shc_survey *survey, const shc_state *state)
{
    uint64_t now_ns = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const shc_state_head *head = &survey->states[i].head;
        if (head->identity.host == state->head.identity.host) {
            now_ns = shc_max(now_ns, head->pulse.unix_ns);
        }
    }
    return now_ns;
}

uint64_t shc_ns_since(const shc_survey *survey, const shc_state *state, uint64_t ticks)
{
    uint64_t now_ns = shc_host_now_unix_ns(survey, state);
    uint64_t then_ns = shc_state_unix_ns(state, ticks);
    return then_ns != 0 && then_ns < now_ns ? now_ns - then_ns : 0;
}

void shc_say_seconds(shc_line *line, uint64_t ns)
{
    uint64_t ms = ns / 1000000;
    if (ms > 0 && ms < 100) {
        shc_say(line, "%" PRIu64 " ms", ms);
    } else if (ms >= 10000 || ms % 1000 < 100) {
        shc_say(line, "%" PRIu64 " s", ms / 1000);
    } else {
        shc_say(line, "%" PRIu64 ".%" PRIu64 " s", ms / 1000, ms % 1000 / 100);
    }
}

void shc_say_site(shc_line *line, const shc_site *site)
{
    const char *slash = strrchr(site->file, '/');
    const char *file = slash != NULL ? slash + 1 : site->file;
    bool has_function = site->function[0] != '\0';
    shc_say(line, "%s%s%s", site->function, has_function ? " (" : "", file);
    if (site->kind == SHC_SITE_ADDRESS) {
        shc_say(line, "%s0x%" PRIx64, file[0] != '\0' ? "+" : "", site->offset);
    } else if (site->line > 0) {
        shc_say(line, ":%d", site->line);
    }
    shc_say(line, "%s", has_function ? ")" : "");
}

const shc_site *shc_party_site(const shc_party *party)
{
    return party->speaker != NULL ? shc_state_site(party->speaker, party->site) : NULL;
}

void shc_say_operation(shc_line *line, const shc_signature *call)
{
    shc_say(line, "%.*s", (int)sizeof call->label,
            shc_signature_is_named(call) ? call->label : shc_call_name(call->kind));
}

void shc_say_call(shc_line *line, const shc_signature *call)
{
    char text[SHC_SIGNATURE_TEXT_BYTES];
    shc_signature_describe(call, text);
    shc_say(line, "%s", text);
}

void shc_say_place(shc_line *line, const shc_party *party)
{
    if (party->stall != NULL && party->stall->activity[0] != '\0') {
        shc_say(line, "%s", party->stall->activity);
    } else if (party->sequence != 0) {
        shc_say(line, "call %" PRIu64, party->sequence);
    } else {
        shc_say(line, party->call != NULL ? "a call" : "the library");
    }
    if (party->comm != NULL) {
        shc_say(line, " on \"%s\"", party->comm->name);
    }
}

unsigned shc_party_flags(const shc_party *party)
{
    if (party->comm != NULL) {
        return party->comm->flags;
    }
    return party->speaker != NULL && party->speaker->comm_count > 0
               ? party->speaker->comms->facts.flags
               : 0;
}

const char *shc_party_farewell(const shc_party *party)
{
    unsigned flags = shc_party_flags(party);
    return flags & SHC_COMM_OF_MPI    ? "MPI_Finalize"
           : flags & SHC_COMM_OF_NCCL ? "ncclCommDestroy"
                                      : "shc_comm_destroy";
}

void shc_say_role(shc_line *line, const shc_survey *survey, const shc_party *party)
{
    static const char *const phrases[SHC_ROLE_END][2] = {
        [SHC_ROLE_CALLED] = {"has made the call", "have made the call"},
        [SHC_ROLE_AHEAD] = {"is past the call, which has left its record",
                            "are past the call, which has left their records"},
        [SHC_ROLE_KILLED] = {"was killed or has crashed", "were killed or have crashed"},
        [SHC_ROLE_EXITED] = {"exited", "exited"},
        [SHC_ROLE_FINISHED] = {"has called MPI_Finalize", "have called MPI_Finalize"},
        [SHC_ROLE_STOPPED] = {"is stopped by a signal or a debugger",
                              "are stopped by a signal or a debugger"},
        [SHC_ROLE_FROZEN] = {"is frozen: its host answers, but it does not",
                             "are frozen: connections are taken, but not answered"},
        [SHC_ROLE_ABSENT] = {"has not made the call", "have not made the call"},
        [SHC_ROLE_OUTSIDE] = {"has made the call, but no thread is in the library to advance it",
                              "have made the call, but no thread is in the library to advance it"},
        [SHC_ROLE_STREAM] = {"waits for its own CUDA stream", "wait for their own CUDA streams"},
        [SHC_ROLE_GPU] = {"waits for its own GPU", "wait for their own GPUs"},
        [SHC_ROLE_SLOW] = {"has not done its part", "have not done their part"},
        [SHC_ROLE_CUT_OFF] = {"is at one end of the broken link",
                              "are at one end of the broken link"},
        [SHC_ROLE_REFUSED] = {"refuses connections: its process may have ended",
                              "refuse connections: their processes may have ended"},
        [SHC_ROLE_UNREACHABLE] = {"cannot be reached", "cannot be reached"},
        [SHC_ROLE_UNKNOWN] = {"has not been heard from", "have not been heard from"},
        [SHC_ROLE_WAITING] = {"waits", "wait"},
    };
    const shc_ranks *ranks = &party->ranks;
    if (party->role == SHC_ROLE_UNKNOWN && party->speaker == NULL && survey->is_past) {
        shc_say(line, "%s",
                shc_one_or_more(ranks, "cannot be judged, since its record is missing",
                                "cannot be judged, since their records are missing"));
    } else if (party->role == SHC_ROLE_OUTSIDE && (shc_party_flags(party) & SHC_COMM_OF_NCCL)) {
        shc_say(line, "%s",
                shc_one_or_more(ranks, "has enqueued the call, but its stream has not come to it",
                                "have enqueued the call, but their streams have not come to it"));
    } else if (party->role == SHC_ROLE_WAITING && party->stall->waiting == SHC_WAITING_POLLED) {
        shc_say(line, "%s", shc_one_or_more(ranks, "polls", "poll"));
    } else if (party->role == SHC_ROLE_WAITING && party->stall->waiting == SHC_WAITING_NOBODY) {
        shc_say(line, "%s in the background", phrases[party->role][ranks->count > 1]);
    } else {
        shc_say(line, "%s", phrases[party->role][ranks->count > 1]);
    }
    if (party->role == SHC_ROLE_EXITED) {
        shc_say(line, " with status %d without %s", party->speaker->head.presence.exit_status,
                shc_party_farewell(party));
    }
}

static void say_end(shc_line *line, const char *host, const char *address)
{
    shc_say(line, "%s%s%s", host[0] != '\0' ? host : "a host", address[0] != '\0' ? " at " : "",
            address);
}

void shc_say_link(shc_line *line, const shc_broken_link *link)
{
    shc_say(line, "%s", link->was_tried ? "" : "no data comes from ");
    say_end(line, link->from, link->from_address);
    shc_say(line, "%s", link->was_tried ? " cannot reach " : " to ");
    say_end(line, link->to, link->to_address);
}
