/* Searches folders for records, and sorts them into jobs. Folders' names play no part: ranks that
 * first met in different groups use different ones, and people rename what they copy. */
#include "records.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/analysis/ranks.h"
#include "diag/recorder/reader.h"

/* A record names a job or a communicator. Records that name the same one are of one job. */
typedef struct mention {
    uint64_t id;
    size_t record;
} mention;

typedef struct search {
    catalog *found;
    mention *mentions;
    size_t mention_count;
    size_t mention_capacity;
} search;

/* ---- Reading ---- */

static shc_status copy_text(const char *text, char **copy)
{
    *copy = strdup(text);
    return *copy != NULL ? SHC_OK : shc_fail(SHC_ERR_MEMORY, "out of memory for the records");
}

/* Warns of the last error, and keeps it. */
static shc_status note_unreadable(catalog *found)
{
    shc_warn("%s", shc_last_error());
    SHC_TRY(shc_reserve(&found->unreadable, &found->unreadable_capacity,
                        found->unreadable_count + 1, sizeof *found->unreadable));
    SHC_TRY(copy_text(shc_last_error(), &found->unreadable[found->unreadable_count]));
    found->unreadable_count++;
    return SHC_OK;
}

/* For the record that was added last. */
static shc_status note_mention(search *seeker, uint64_t id)
{
    size_t record = seeker->found->record_count - 1;
    for (size_t i = seeker->mention_count; i > 0 && seeker->mentions[i - 1].record == record; i--) {
        if (seeker->mentions[i - 1].id == id) {
            return SHC_OK;
        }
    }
    if (id != 0) {
        SHC_TRY(shc_reserve(&seeker->mentions, &seeker->mention_capacity, seeker->mention_count + 1,
                            sizeof *seeker->mentions));
        seeker->mentions[seeker->mention_count++] = (mention){id, record};
    }
    return SHC_OK;
}

static void note_time(found_record *record, uint64_t unix_ns)
{
    if (unix_ns != 0) {
        record->first_ns = unix_ns < record->first_ns ? unix_ns : record->first_ns;
        record->last_ns = unix_ns > record->last_ns ? unix_ns : record->last_ns;
    }
}

static found_record summarise(const shc_state *state, const shc_door *door)
{
    const shc_state_head *head = &state->head;
    bool exists = head->process == SHC_PROCESS_ALIVE || head->process == SHC_PROCESS_STOPPED;
    found_record record = {
        .identity = head->identity,
        .door = *door,
        .first_ns = UINT64_MAX,
        .is_running = exists && head->presence.life < SHC_LIFE_LEFT,
        .is_stopped = head->process == SHC_PROCESS_STOPPED,
        .has_failed = head->failure.status != SHC_OK,
    };
    note_time(&record, head->pulse.unix_ns);
    note_time(&record, shc_state_unix_ns(state, head->phase.since_ticks));
    for (const shc_call_entry *call = state->calls; call < state->calls + state->call_count;
         call++) {
        note_time(&record, shc_state_unix_ns(state, call->enqueued));
        note_time(&record, shc_state_unix_ns(state, call->started));
        note_time(&record, shc_state_unix_ns(state, call->ended));
    }
    return record;
}

static shc_status note_record(search *seeker, const char *path, const shc_state *state,
                              const shc_door *door)
{
    catalog *found = seeker->found;
    SHC_TRY(shc_reserve(&found->records, &found->record_capacity, found->record_count + 1,
                        sizeof *found->records));
    found_record record = summarise(state, door);
    record.job = found->record_count;
    SHC_TRY(copy_text(path, &record.path));
    found->records[found->record_count++] = record;

    SHC_TRY(note_mention(seeker, record.identity.job));
    for (size_t i = 0; i < state->comm_count; i++) {
        SHC_TRY(note_mention(seeker, state->comms[i].facts.id));
    }
    /* Only its calls tell of the communicators that it has destroyed. */
    for (size_t i = 0; i < state->call_count; i++) {
        SHC_TRY(note_mention(seeker, state->calls[i].comm));
    }
    return SHC_OK;
}

static shc_status read_record(search *seeker, const char *path)
{
    shc_state state;
    shc_door door;
    if (shc_record_load(path, SHC_RECORD_CALLS, &state, &door) != SHC_OK) {
        return note_unreadable(seeker->found);
    }
    shc_status status = note_record(seeker, path, &state, &door);
    shc_state_free(&state);
    return status;
}

static bool is_named_as_record(const FTSENT *entry)
{
    size_t length = strlen(SHC_RECORD_SUFFIX);
    return entry->fts_namelen > length &&
           strcmp(entry->fts_name + entry->fts_namelen - length, SHC_RECORD_SUFFIX) == 0;
}

static shc_status visit(search *seeker, FTS *tree, FTSENT *entry)
{
    bool was_given = entry->fts_level == FTS_ROOTLEVEL;
    switch (entry->fts_info) {
    case FTS_D:
        if (entry->fts_level > SEARCH_LEVELS) {
            fts_set(tree, entry, FTS_SKIP);
        }
        return SHC_OK;
    case FTS_DP:
    case FTS_DC:
        return SHC_OK;
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        if (!was_given && entry->fts_errno == ENOENT) {
            return SHC_OK; /* a job has just ended well, and tidied up */
        }
        shc_set_error("cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        return was_given ? SHC_ERR_ARGUMENT : note_unreadable(seeker->found);
    default:
        return was_given || is_named_as_record(entry) ? read_record(seeker, entry->fts_path)
                                                      : SHC_OK;
    }
}

static int by_name(const FTSENT **left, const FTSENT **right)
{
    return strverscmp((*left)->fts_name, (*right)->fts_name);
}

/* Links to folders are followed only at the top, so none can lead in a circle. */
static shc_status walk(search *seeker, const char *place)
{
    char *const tops[] = {(char *)place, NULL};
    FTS *tree = fts_open(tops, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
    if (tree == NULL) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot read \"%s\": %s", place, strerror(errno));
    }
    shc_status status = SHC_OK;
    for (FTSENT *entry; status == SHC_OK && (entry = fts_read(tree)) != NULL;) {
        status = visit(seeker, tree, entry);
    }
    fts_close(tree);
    return status;
}

/* The folder is missing until the first job has made it. */
static shc_status walk_default(search *seeker)
{
    shc_settings settings;
    SHC_TRY(shc_settings_load(&settings));
    shc_path *root = &seeker->found->where;
    *root = shc_folder_root(settings.dir);
    return access(root->text, F_OK) != 0 && errno == ENOENT ? SHC_OK : walk(seeker, root->text);
}

/* ---- Sorting into jobs ---- */

static int by_id(const void *left, const void *right)
{
    SHC_ORDER_BY(((const mention *)left)->id, ((const mention *)right)->id);
    return 0;
}

static int by_job_and_rank(const void *left, const void *right)
{
    const found_record *a = left;
    const found_record *b = right;
    SHC_ORDER_BY(a->job, b->job);
    SHC_ORDER_BY(a->identity.rank, b->identity.rank);
    SHC_ORDER_BY(b->last_ns, a->last_ns);
    return 0;
}

static int by_recency(const void *left, const void *right)
{
    const found_job *a = left;
    const found_job *b = right;
    SHC_ORDER_BY(b->is_running, a->is_running);
    SHC_ORDER_BY(b->start, a->start); /* a running job's last time is always now */
    SHC_ORDER_BY(b->last_ns, a->last_ns);
    SHC_ORDER_BY(a->id, b->id);
    return 0;
}

/* Union-find: each record's `job` leads to another of its job, and at last to itself. */
static size_t first_of_job(found_record *records, size_t record)
{
    while (records[record].job != record) {
        records[record].job = records[records[record].job].job;
        record = records[record].job;
    }
    return record;
}

static void join_records(search *seeker)
{
    found_record *records = seeker->found->records;
    mention *mentions = seeker->mentions;
    shc_sort(mentions, seeker->mention_count, sizeof *mentions, by_id);
    for (size_t i = 1; i < seeker->mention_count; i++) {
        if (mentions[i].id == mentions[i - 1].id) {
            size_t first = first_of_job(records, mentions[i - 1].record);
            records[first_of_job(records, mentions[i].record)].job = first;
        }
    }
    for (size_t i = 0; i < seeker->found->record_count; i++) {
        records[i].job = first_of_job(records, i);
    }
}

/* Of several copies of one rank's record, the latest stays. */
static void sort_records(catalog *found)
{
    qsort(found->records, found->record_count, sizeof *found->records, by_job_and_rank);
    found_record *kept = found->records;
    for (found_record *record = kept + 1; record < found->records + found->record_count; record++) {
        if (record->job == kept->job && record->identity.rank == kept->identity.rank) {
            free(record->path);
        } else {
            *++kept = *record;
        }
    }
    found->record_count = (size_t)(kept + 1 - found->records);
}

static void add_to_job(found_job *job, const found_record *record)
{
    if (job->count++ == 0) {
        job->id = record->identity.job;
        job->records = record;
        job->first_ns = UINT64_MAX;
    }
    job->first_ns = record->first_ns < job->first_ns ? record->first_ns : job->first_ns;
    job->last_ns = record->last_ns > job->last_ns ? record->last_ns : job->last_ns;
    job->has_failed |= record->has_failed;
    if (record->is_running) {
        job->is_running = true;
        job->start = record->identity.process_start;
    }
}

static shc_status list_jobs(catalog *found)
{
    size_t capacity = 0;
    for (size_t i = 0; i < found->record_count; i++) {
        if (i == 0 || found->records[i].job != found->records[i - 1].job) {
            SHC_TRY(
                shc_reserve(&found->jobs, &capacity, found->job_count + 1, sizeof *found->jobs));
            found->jobs[found->job_count++] = (found_job){0};
        }
        add_to_job(&found->jobs[found->job_count - 1], &found->records[i]);
    }
    qsort(found->jobs, found->job_count, sizeof *found->jobs, by_recency);
    return SHC_OK;
}

shc_status catalog_search(catalog *found, const char *const *places, size_t place_count)
{
    *found = (catalog){0};
    search seeker = {.found = found};
    shc_copy_text(found->where.text, sizeof found->where.text,
                  place_count == 1 ? places[0] : "these places");
    shc_status status = place_count == 0 ? walk_default(&seeker) : SHC_OK;
    for (size_t i = 0; status == SHC_OK && i < place_count; i++) {
        status = walk(&seeker, places[i]);
    }
    if (status == SHC_OK && found->record_count > 0) {
        join_records(&seeker);
        sort_records(found);
        status = list_jobs(found);
    }
    free(seeker.mentions);
    return status;
}

void catalog_keep_running(catalog *found)
{
    while (found->job_count > 0 && !found->jobs[found->job_count - 1].is_running) {
        found->job_count--;
    }
}

void catalog_free(catalog *found)
{
    for (size_t i = 0; i < found->record_count; i++) {
        free(found->records[i].path);
    }
    for (size_t i = 0; i < found->unreadable_count; i++) {
        free(found->unreadable[i]);
    }
    free(found->records);
    free(found->jobs);
    free(found->unreadable);
    *found = (catalog){0};
}
