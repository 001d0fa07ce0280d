/* Parses a copy of a record. */
#include "diag/recorder/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/check.h"
#include "diag/recorder/process.h"

#define HEAD_BYTES offsetof(shc_record, comms)
#define RETRY_NS (2 * SHC_MILLISECOND)

enum {
    MOST_TRIES = 8
};

typedef struct reader {
    const shc_record *record;
    bool writing;
    bool lacks_a_stall;  /* that was being written */
    const char *damaged; /* the first part that was, or NULL */
} reader;

static bool is_unwritten(uint64_t seal)
{
    return seal == SHC_SEAL_EMPTY || seal == SHC_SEAL_WRITING;
}

static void note_damage(reader *r, const char *what)
{
    r->damaged = r->damaged != NULL || r->writing ? r->damaged : what;
}

/* Copies a part if it is whole, and otherwise zeroes the copy. */
static bool take(reader *r, void *copy, const void *part, size_t bytes, const char *what)
{
    uint64_t seal;
    memcpy(&seal, part, sizeof seal);
    if (!is_unwritten(seal) && seal == shc_seal_of(part, bytes)) {
        memcpy(copy, part, bytes);
        return true;
    }
    if (!is_unwritten(seal)) {
        note_damage(r, what);
    }
    memset(copy, 0, bytes);
    return false;
}

#define TAKE(r, copy, part, what) take(r, &(copy), &(part), sizeof(part), what)

/* `bytes` is the size of the whole file, of which at least the head, or all, has been read. */
static shc_status check_label(const shc_record *record, size_t bytes)
{
    size_t magic_bytes = shc_min(bytes, sizeof record->magic);
    if (bytes > 0 && memcmp(record->magic, SHC_RECORD_MAGIC, magic_bytes) != 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is not a shardcoll record");
    }
    if (bytes >= offsetof(shc_record, identity) && record->version != SHC_RECORD_VERSION) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "it has format version %u, and shardcoll %s reads version %d",
                        record->version, shc_version(), SHC_RECORD_VERSION);
    }
    if (bytes < sizeof *record) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is truncated: it has %zu of %zu bytes", bytes,
                        sizeof *record);
    }
    if (bytes > sizeof *record || record->bytes != sizeof *record) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is corrupt: its size should be %zu bytes",
                        sizeof *record);
    }
    return SHC_OK;
}

static shc_status take_head(reader *r, shc_state_head *head)
{
    const shc_record *record = r->record;
    *head = (shc_state_head){.source = SHC_SOURCE_FILE, .leader = -1};
    if (!TAKE(r, head->identity, record->identity, NULL)) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is corrupt: its rank and host fail their checksum");
    }
    TAKE(r, head->pulse, record->pulse, "its clock");
    TAKE(r, head->presence, record->presence, "the state of its process");
    TAKE(r, head->phase, record->phase, "its phase");
    TAKE(r, head->losses, record->losses, "its list of lost ranks");
    TAKE(r, head->silences, record->silences, "its list of silent ranks");
    TAKE(r, head->stragglers, record->stragglers, "its list of stragglers");
    TAKE(r, head->failure, record->failure, "its error");
    return SHC_OK;
}

static void take_comms(reader *r, shc_state *state)
{
    for (int i = 0; i < SHC_RECORD_COMMS; i++) {
        const shc_comm_entry *entry = &r->record->comms[i];
        shc_comm_entry *copy = &state->comms[state->comm_count];
        if (TAKE(r, copy->facts, entry->facts, "a communicator")) {
            copy->tally = entry->tally;
            r->lacks_a_stall |= !TAKE(r, copy->stall, entry->stall, "a wait") &&
                                entry->stall.seal != SHC_SEAL_EMPTY;
            state->comm_count++;
            const shc_tally *tally = &copy->tally;
            bool is_posting = tally->check == SHC_SEAL_WRITING;
            if (tally->ended > tally->posted ||
                (tally->check != shc_tally_check(tally->posted, tally->digest) && !is_posting)) {
                note_damage(r, "a communicator's count of calls");
            }
        }
    }
}

static bool is_whole_call(reader *r, size_t place)
{
    const shc_call_entry *call = &r->record->calls[place];
    if (is_unwritten(call->digest)) {
        return false;
    }
    bool whole = call->number % SHC_RECORD_CALLS == place &&
                 call->sum == shc_call_sum(call, call->digest) &&
                 call->digest == shc_signature_digest(&call->signature);
    if (!whole) {
        note_damage(r, "a call");
    }
    return whole;
}

static void take_calls(reader *r, size_t depth, shc_state *state)
{
    const shc_call_entry *ring = r->record->calls;
    uint64_t newest = 0;
    for (size_t place = 0; place < SHC_RECORD_CALLS; place++) {
        if (is_whole_call(r, place) && ring[place].number > newest) {
            newest = ring[place].number;
        }
    }
    state->head.calls = newest;
    for (uint64_t age = shc_min(depth, newest); age-- > 0;) {
        size_t place = (newest - age) % SHC_RECORD_CALLS;
        if (ring[place].number == newest - age && is_whole_call(r, place)) {
            state->calls[state->call_count++] = ring[place];
        }
    }
}

static void take_sites(reader *r, shc_state *state)
{
    for (int i = 0; i < SHC_RECORD_SITES; i++) {
        state->site_count +=
            TAKE(r, state->sites[state->site_count], r->record->sites[i], "a call site");
    }
}

static void take_frames(reader *r, const shc_thread_frames *thread, shc_state *state)
{
    shc_thread_frames copy;
    if (!TAKE(r, copy.head, thread->head, "a thread's frames")) {
        return;
    }
    shc_stack stack = {.state = SHC_THREAD_UNKNOWN,
                       .threads = 1,
                       .thread = copy.head.thread,
                       .first_frame = (uint32_t)state->frame_count};
    for (size_t i = 0; i < shc_min(copy.head.count, SHC_RECORD_FRAMES); i++) {
        state->frame_count +=
            TAKE(r, state->frames[state->frame_count], thread->frames[i], "a thread's frames");
    }
    stack.frame_count = (uint32_t)state->frame_count - stack.first_frame;
    state->stacks[state->stack_count++] = stack;
}

static void take_flows(const shc_record *record, shc_state *state)
{
    state->head.lacks_flows = record->lacks_flows != 0;
    for (int i = 0; i < SHC_RECORD_FLOWS; i++) {
        if (record->flows[i].key != 0) {
            state->flows[state->flow_count++] = record->flows[i];
        }
    }
}

/* Gives back the room that an array turned out not to need. */
static void *shrink(void *array, size_t count, size_t element_bytes)
{
    void *smaller = realloc(array, shc_max(count, 1) * element_bytes);
    return smaller != NULL ? smaller : array;
}

static shc_status take_body(reader *r, size_t depth, shc_state *state)
{
    state->comms = malloc(SHC_RECORD_COMMS * sizeof *state->comms);
    state->calls = malloc((depth + 1) * sizeof *state->calls);
    state->sites = malloc(SHC_RECORD_SITES * sizeof *state->sites);
    state->stacks = malloc(SHC_RECORD_THREADS * sizeof *state->stacks);
    state->frames = malloc(SHC_RECORD_THREADS * SHC_RECORD_FRAMES * sizeof *state->frames);
    state->flows = malloc(SHC_RECORD_FLOWS * sizeof *state->flows);
    if (state->flows == NULL || state->comms == NULL || state->calls == NULL ||
        state->sites == NULL || state->stacks == NULL || state->frames == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a record");
    }
    take_comms(r, state);
    take_calls(r, depth, state);
    take_sites(r, state);
    take_flows(r->record, state);
    for (int i = 0; i < SHC_RECORD_THREADS; i++) {
        take_frames(r, &r->record->threads[i], state);
    }
    state->comms = shrink(state->comms, state->comm_count, sizeof *state->comms);
    state->calls = shrink(state->calls, state->call_count, sizeof *state->calls);
    state->sites = shrink(state->sites, state->site_count, sizeof *state->sites);
    state->stacks = shrink(state->stacks, state->stack_count, sizeof *state->stacks);
    state->frames = shrink(state->frames, state->frame_count, sizeof *state->frames);
    state->flows = shrink(state->flows, state->flow_count, sizeof *state->flows);
    return SHC_OK;
}

static shc_status parse(reader *r, size_t bytes, size_t depth, shc_state *state, shc_door *door)
{
    SHC_TRY(check_label(r->record, bytes));
    SHC_TRY(take_head(r, &state->head));
    SHC_TRY(take_body(r, shc_min(depth, SHC_RECORD_CALLS), state));
    if (door != NULL) {
        TAKE(r, *door, r->record->door, "its port");
    }
    if (r->damaged != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is corrupt: %s fails its checksum", r->damaged);
    }
    shc_status status = shc_state_check(state);
    return status == SHC_OK ? SHC_OK : shc_fail(status, "it is corrupt: %s", shc_last_error());
}

static shc_status parse_or_free(reader *r, size_t bytes, size_t depth, shc_state *state,
                                shc_door *door)
{
    *state = (shc_state){0};
    shc_status status = parse(r, bytes, depth, state, door);
    if (status != SHC_OK) {
        shc_state_free(state);
    }
    return status;
}

shc_status shc_record_parse(const void *data, size_t bytes, bool writing, size_t depth,
                            shc_state *state, shc_door *door)
{
    return parse_or_free(&(reader){.record = data, .writing = writing}, bytes, depth, state, door);
}

/* Reads up to `wanted` bytes, and gives the size of the whole. Unlike a mapping, this cannot raise
 * SIGBUS if the file shrinks. */
static shc_status copy_file(int fd, shc_record *record, size_t wanted, size_t *bytes)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode)) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is not a regular file");
    }
    size_t copied = 0;
    for (ssize_t got = 1; copied < wanted && got != 0; copied += got > 0 ? (size_t)got : 0) {
        got = pread(fd, (char *)record + copied, wanted - copied, (off_t)copied);
        if (got < 0 && errno != EINTR) {
            return shc_fail(SHC_ERR_SYSTEM, "%s", strerror(errno));
        }
    }
    *bytes = copied < wanted ? copied : shc_max((size_t)file.st_size, copied);
    return SHC_OK;
}

static shc_status read_head(int fd, shc_record *record, shc_state_head *head)
{
    size_t bytes;
    SHC_TRY(copy_file(fd, record, HEAD_BYTES, &bytes));
    SHC_TRY(check_label(record, bytes));
    SHC_TRY(take_head(&(reader){.record = record, .writing = true}, head));
    head->process = shc_process_find(&head->identity);
    return SHC_OK;
}

shc_status shc_record_read_head(int fd, shc_state_head *head)
{
    shc_record *record = malloc(sizeof *record);
    shc_status status = record != NULL ? read_head(fd, record, head)
                                       : shc_fail(SHC_ERR_MEMORY, "out of memory for a record");
    free(record);
    return status;
}

static shc_status read_whole(int fd, shc_record *record, size_t depth, shc_state *state,
                             shc_door *door)
{
    /* The process comes first: if it was gone then, what is read next is its last word. */
    shc_state_head head;
    size_t bytes;
    SHC_TRY(read_head(fd, record, &head));
    bool writing = head.process == SHC_PROCESS_ALIVE || head.process == SHC_PROCESS_STOPPED;
    for (int tries = 1;; tries++) {
        reader r = {.record = record, .writing = writing};
        SHC_TRY(copy_file(fd, record, sizeof *record, &bytes));
        SHC_TRY(parse_or_free(&r, bytes, depth, state, door));
        /* Without its stall, a rank that waits would seem to be the one that keeps others waiting.
         */
        if (!r.lacks_a_stall || head.process != SHC_PROCESS_ALIVE || tries == MOST_TRIES) {
            state->head.process = head.process;
            return SHC_OK;
        }
        shc_state_free(state);
        struct timespec nap = shc_timespec(RETRY_NS);
        nanosleep(&nap, NULL);
    }
}

shc_status shc_record_read(int fd, size_t depth, shc_state *state, shc_door *door)
{
    *state = (shc_state){0};
    shc_record *record = malloc(sizeof *record);
    shc_status status = record != NULL ? read_whole(fd, record, depth, state, door)
                                       : shc_fail(SHC_ERR_MEMORY, "out of memory for a record");
    free(record);
    return status;
}

shc_status shc_record_load(const char *path, size_t depth, shc_state *state, shc_door *door)
{
    *state = (shc_state){0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    shc_status status = fd >= 0 ? shc_record_read(fd, depth, state, door)
                                : shc_fail(SHC_ERR_SYSTEM, "%s", strerror(errno));
    if (fd >= 0) {
        close(fd);
    }
    return status == SHC_OK ? SHC_OK
                            : shc_fail(status, "cannot read %s: %s", path, shc_last_error());
}
