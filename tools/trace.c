/* Writes the timeline, holding one rank's record at a time.
 *
 * A rank is a process and each of its tracks a thread. Viewers require the events of a track to
 * nest, which non-blocking calls do not, so a communicator gets as many tracks as it has calls
 * running at once. */
#include "trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "diag/analysis/words.h"
#include "diag/recorder/reader.h"
#include "diagnosis.h"
#include "job_choice.h"

typedef struct track {
    uint64_t comm;
    uint64_t busy_until_ns;
    int id;
} track;

typedef struct timeline {
    FILE *file;
    /* Viewers read times as doubles, which cannot hold the nanoseconds since 1970. */
    uint64_t origin_ns;
    const char *separator;
    int last_id; /* processes and threads draw from one series, as on Linux */

    /* The rank that is being written. */
    const shc_state *state;
    uint64_t last_ns;
    int process;
    size_t track_count;
    track tracks[SHC_RECORD_CALLS];
} timeline;

/* The text is printable, as all are that come from a state. */
static void write_text(timeline *trace, const char *key, const char *text)
{
    fprintf(trace->file, "\"%s\":\"", key);
    for (const char *at = text; *at != '\0'; at++) {
        if (*at == '"' || *at == '\\') {
            putc('\\', trace->file);
        }
        putc(*at, trace->file);
    }
    putc('"', trace->file);
}

/* Writes the microseconds from one time to another, or 0 if they are out of order. */
static void write_interval(timeline *trace, const char *key, uint64_t from_ns, uint64_t to_ns)
{
    uint64_t ns = to_ns > from_ns ? to_ns - from_ns : 0;
    fprintf(trace->file, "\"%s\":%" PRIu64 ".%03" PRIu64 ",", key, ns / SHC_MICROSECOND,
            ns % SHC_MICROSECOND);
}

static void open_event(timeline *trace, char type, int thread, const char *name)
{
    fprintf(trace->file, "%s\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,", trace->separator, type,
            trace->process, thread);
    trace->separator = ",";
    write_text(trace, "name", name);
    putc(',', trace->file);
}

static void write_name(timeline *trace, int thread, const char *of_what, const char *name)
{
    open_event(trace, 'M', thread, of_what);
    fputs("\"args\":{", trace->file);
    write_text(trace, "name", name);
    fputs("}}", trace->file);
}

static int add_thread(timeline *trace, const char *name)
{
    write_name(trace, ++trace->last_id, "thread_name", name);
    return trace->last_id;
}

/* The caller goes on with the arguments, and closes two objects. */
static void open_slice(timeline *trace, int thread, const char *name, uint64_t begin_ns,
                       uint64_t end_ns)
{
    open_event(trace, 'X', thread, name);
    write_interval(trace, "ts", trace->origin_ns, begin_ns);
    write_interval(trace, "dur", begin_ns, end_ns);
    fputs("\"args\":{", trace->file);
}

/* The first of the communicator's tracks that is free at `begin_ns`, or a new one. */
static track *find_track(timeline *trace, uint64_t comm, uint64_t begin_ns)
{
    int busy = 0;
    for (track *lane = trace->tracks; lane < trace->tracks + trace->track_count; lane++) {
        if (lane->comm == comm && lane->busy_until_ns < begin_ns) {
            return lane;
        }
        busy += lane->comm == comm;
    }
    const shc_comm_entry *entry = shc_state_comm(trace->state, comm);
    shc_line name = {0};
    if (entry != NULL) {
        shc_say(&name, "%s", entry->facts.name);
    } else {
        shc_say(&name, "destroyed %016" PRIx64, comm);
    }
    if (busy > 0) {
        shc_say(&name, " +%d", busy);
    }
    track *lane = &trace->tracks[trace->track_count++];
    *lane = (track){.comm = comm, .id = add_thread(trace, name.text)};
    return lane;
}

static const char *outcome_of(const shc_state *state, const shc_call_entry *call)
{
    const shc_comm_entry *entry = shc_state_comm(state, call->comm);
    if (entry != NULL && entry->tally.failed && call->signature.sequence > entry->tally.ended) {
        return "failed";
    }
    return call->ended != 0 ? "ended" : call->started != 0 ? "never ended" : "never started";
}

static void write_call(timeline *trace, const shc_call_entry *call)
{
    const shc_state *state = trace->state;
    const shc_signature *signature = &call->signature;
    uint64_t enqueued_ns = shc_state_unix_ns(state, call->enqueued);
    uint64_t started_ns = shc_state_unix_ns(state, call->started);
    uint64_t begin_ns = started_ns != 0 ? started_ns : enqueued_ns;
    uint64_t end_ns = call->ended != 0 ? shc_state_unix_ns(state, call->ended) : trace->last_ns;
    track *lane = find_track(trace, call->comm, begin_ns);
    lane->busy_until_ns = end_ns > begin_ns ? end_ns : begin_ns;

    const char *outcome = outcome_of(state, call);
    shc_line name = {0};
    shc_say_call(&name, signature);
    if (strcmp(outcome, "ended") != 0) {
        shc_say(&name, " (%s)", outcome);
    }
    open_slice(trace, lane->id, name.text, begin_ns, end_ns);
    fprintf(trace->file, "\"sequence\":%" PRIu64 ",\"thread\":%" PRId64 ",", signature->sequence,
            call->thread);
    write_interval(trace, "queued_us", enqueued_ns, started_ns != 0 ? started_ns : end_ns);
    const shc_site *site = shc_state_site(state, call->site);
    if (site != NULL) {
        shc_line place = {0};
        shc_say_site(&place, site);
        write_text(trace, "site", place.text);
        putc(',', trace->file);
    }
    write_text(trace, "label", signature->label);
    putc(',', trace->file);
    write_text(trace, "outcome", outcome);
    fputs("}}", trace->file);
}

static void write_rank(timeline *trace, const shc_state *state, uint64_t last_ns)
{
    const shc_state_head *head = &state->head;
    trace->state = state;
    trace->last_ns = last_ns;
    trace->process = ++trace->last_id;
    trace->track_count = 0;

    char name[sizeof head->identity.host_name + 32];
    snprintf(name, sizeof name, "rank %d (%s)", head->identity.rank, head->identity.host_name);
    write_name(trace, trace->process, "process_name", name);
    open_event(trace, 'M', trace->process, "process_sort_index");
    fprintf(trace->file, "\"args\":{\"sort_index\":%d}}", head->identity.rank);

    if (head->phase.name[0] != '\0') {
        open_slice(trace, add_thread(trace, "phase"), head->phase.name,
                   shc_state_unix_ns(state, head->phase.since_ticks), last_ns);
        fputs("}}", trace->file);
    }
    for (size_t i = 0; i < state->call_count; i++) {
        write_call(trace, &state->calls[i]);
    }
}

static void write_job(timeline *trace, const found_job *job, shc_symbols **symbols)
{
    fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", trace->file);
    for (size_t i = 0; i < job->count && !ferror(trace->file); i++) {
        shc_state state;
        if (shc_record_load(job->records[i].path, SHC_RECORD_CALLS, &state, NULL) != SHC_OK) {
            shc_warn("the trace lacks a rank: %s", shc_last_error());
            continue;
        }
        resolve_sites(symbols, &state);
        write_rank(trace, &state, job->records[i].last_ns);
        shc_state_free(&state);
    }
    fprintf(trace->file, "\n],\"otherData\":{\"job\":\"%s\",\"origin_unix_ns\":\"%" PRIu64 "\"}}\n",
            job_id(job).text, trace->origin_ns);
}

shc_status trace_write(const found_job *job, shc_symbols **symbols, const char *path)
{
    timeline trace = {.file = fopen(path, "we"), .origin_ns = job->first_ns, .separator = ""};
    if (trace.file != NULL) {
        write_job(&trace, job, symbols);
        bool is_whole = !ferror(trace.file);
        if (fclose(trace.file) == 0 && is_whole) {
            return SHC_OK;
        }
    }
    return shc_fail(SHC_ERR_SYSTEM, "cannot write the trace to %s: %s", path, strerror(errno));
}
