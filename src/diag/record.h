/* The file in which a rank records what it does. shardcoll-records(5) is its manual.
 *
 * The rank writes through a mapping and never waits for a reader. A reader copies the file at any
 * moment, even after SIGKILL in the middle of a store. So each part has one writer and begins with
 * a seal, a hash of the rest, by which a reader tells a whole part from a torn or damaged one.
 *
 * Numbers are little-endian, ranks are those of the whole job, and no struct has hidden padding.
 * Any change here needs a new SHC_RECORD_VERSION, and a reader for the old one. */
#ifndef SHC_DIAG_RECORD_H
#define SHC_DIAG_RECORD_H

#include "base/hash.h"
#include "diag/signature.h"

#define SHC_RECORD_MAGIC "shcrec\r\n"

enum {
    SHC_RECORD_VERSION = 1,
    SHC_RECORD_COMMS = 128,
    SHC_RECORD_CALLS = 1024,
    SHC_RECORD_SITES = 256,
    SHC_RECORD_THREADS = 16,
    SHC_RECORD_FRAMES = 8, /* of each thread */
    SHC_RECORD_RUNS = 8,
    SHC_RECORD_FLOWS = 256,
    SHC_FLOW_BINS = 32,
    SHC_TAGGED_BINS = 29, /* a prime, so that round tags differ. The other bins are NCCL's. */
    SHC_MOST_WANTS = 8,
    SHC_FEW_RANKS = 4,
    SHC_SUMMARY_BYTES = 512,
    SHC_MOST_RANKS = 1 << 20
};

enum {
    SHC_SEAL_EMPTY,
    SHC_SEAL_WRITING
};

/* The seal that a part of `bytes` should have. It is neither of the above. */
static inline uint64_t shc_seal_of(const void *part, size_t bytes)
{
    uint64_t seal = bytes;
    for (size_t at = sizeof seal; at < bytes; at += sizeof seal) {
        uint64_t word;
        memcpy(&word, (const char *)part + at, sizeof word);
        seal = shc_hash_word(seal, word);
    }
    return seal | 2;
}

typedef enum shc_verdict {
    SHC_VERDICT_NONE,
    SHC_VERDICT_MISMATCH,
    SHC_VERDICT_DEADLOCK,
    SHC_VERDICT_SUSPECTED_DEADLOCK,
    SHC_VERDICT_DEAD_RANK,
    SHC_VERDICT_STRAGGLER,
    SHC_VERDICT_NETWORK,
    SHC_VERDICT_END
} shc_verdict;

/* ---- The rank ---- */

typedef struct shc_identity {
    uint64_t seal;
    uint64_t job;   /* names its folder. Ranks that first met in different groups have several. */
    uint64_t token; /* random: this rank, in this run */
    uint64_t host;  /* equal where ranks see the same processes and have the same host name */
    uint64_t processes;     /* equal where `pid` names the same process */
    uint64_t process_start; /* as /proc gives it, against a reused pid */
    int32_t pid;
    int32_t rank;
    char host_name[72];
    char address[48]; /* the first at which other hosts may reach it, or "" */
} shc_identity;

/* How `shardcoll status` reaches the rank's watchdog. It never leaves the file. */
typedef struct shc_door {
    uint64_t seal;
    uint64_t secret[2];
    uint64_t port; /* on loopback */
} shc_door;

/* Turns ticks into the time of day. The watchdog renews it twice a second, so it is also the last
 * time at which the process is known to have run. */
typedef struct shc_pulse {
    uint64_t seal;
    uint64_t ticks;
    uint64_t unix_ns;
    double ns_per_tick;
} shc_pulse;

typedef enum shc_life {
    SHC_LIFE_IN_JOB,
    SHC_LIFE_FINALIZED, /* it has called MPI_Finalize with communicators open */
    SHC_LIFE_LEFT,      /* it has destroyed them all */
    SHC_LIFE_EXITED,    /* it has called exit() while still in the job */
    SHC_LIFE_END
} shc_life;

typedef struct shc_presence {
    uint64_t seal;
    uint32_t life;
    int32_t exit_status;
} shc_presence;

typedef struct shc_phase {
    uint64_t seal;
    uint64_t since_ticks;
    char name[64];
} shc_phase;

typedef struct shc_few_ranks {
    uint64_t seal;
    uint64_t count;
    int32_t ranks[SHC_FEW_RANKS];
} shc_few_ranks;

/* The latest failure of any of its communicators. */
typedef struct shc_failure {
    uint64_t seal;
    uint64_t status; /* shc_status */
    char error[SHC_SUMMARY_BYTES];
} shc_failure;

/* ---- Places in the program ---- */

typedef enum shc_site_kind {
    SHC_SITE_ADDRESS, /* `offset` in the ELF file `file`; `function` may be known */
    SHC_SITE_SOURCE,  /* an address that has been turned into function, file and line */
    SHC_SITE_PROGRAM, /* the same, as given to shc_set_frames() */
    SHC_SITE_END
} shc_site_kind;

typedef struct shc_site {
    uint64_t seal;
    uint64_t key;    /* by which calls refer to it; never 0 */
    uint64_t offset; /* inside the instruction, less the file's load bias */
    uint64_t build;  /* the first 8 bytes of the file's GNU build id, or 0 */
    uint32_t kind;
    int32_t line;
    char function[96];
    char file[256];
} shc_site;

/* What one thread last gave to shc_set_frames(), innermost first. */
typedef struct shc_thread_frames {
    struct {
        uint64_t seal;
        int32_t thread;
        uint32_t count;
    } head;
    shc_site frames[SHC_RECORD_FRAMES];
} shc_thread_frames;

/* ---- Calls ---- */

/* A seal would double the cost of recording. So the signature is checked by its digest, which the
 * caller has anyway, and the rest by a sum. Times are in ticks, and 0 until they have come. */
typedef struct shc_call_entry {
    uint64_t digest; /* or as a seal, empty or being written */
    uint64_t sum;    /* shc_call_sum() */
    uint64_t number; /* counts the rank's calls from 1, and gives the place in the ring */
    uint64_t comm;   /* its id */
    uint64_t site;   /* a key, or 0 */
    uint64_t enqueued;
    uint64_t started;
    uint64_t ended;
    int64_t thread;
    shc_signature signature;
} shc_call_entry;

/* Of all that the digest leaves out, but for the two times that come later. */
static inline uint64_t shc_call_sum(const shc_call_entry *call, uint64_t digest)
{
    uint64_t sum =
        digest + call->number + call->comm + call->site + call->enqueued + (uint64_t)call->thread;
#pragma GCC unroll 8
    for (size_t at = offsetof(shc_signature, is_internal); at < sizeof call->signature;
         at += sizeof sum) {
        uint64_t word;
        memcpy(&word, (const char *)&call->signature + at, sizeof word);
        sum += word;
    }
    return sum;
}

/* ---- Communicators ---- */

/* The ranks first, first + stride, and so on. Each run starts after the one before has ended. */
typedef struct shc_run {
    int32_t first;
    int32_t stride;
    int32_t count;
} shc_run;

enum {
    SHC_COMM_THREADED = 1,     /* another thread may yet call while one waits */
    SHC_COMM_NEEDS_CALLER = 2, /* its calls advance only while a thread is in the library */
    SHC_COMM_POSTS_ITSELF = 4, /* the library posts further calls as pending ones end */
    /* It stands for a creation, which is its one call. Its id comes from its members, and those
     * that have not come have no entry. */
    SHC_COMM_FORMING = 8,
    SHC_COMM_OF_MPI = 16,
    SHC_COMM_OF_NCCL = 32, /* a call releases others only once its stream has started it */
    SHC_COMM_UNTYPED = 64, /* this rank has passed packed data, so its digests match no other's */
    SHC_COMM_DISPUTE =
        128,              /* it stands for one thing that two ranks disagree about, and names it */
    SHC_COMM_FREED = 256, /* this rank is done with it. It stays for others to compare with. */
    SHC_COMM_ALL_FLAGS = 511
};

typedef struct shc_comm_facts {
    uint64_t seal;
    uint64_t id; /* random, and the same on all its ranks */
    uint64_t warn_after_ns;
    uint64_t timeout_ns;
    int32_t size;
    uint16_t flags;
    uint16_t run_count; /* 0 if its members need more runs than there is room for */
    shc_run runs[SHC_RECORD_RUNS];
    char name[64];
} shc_comm_facts;

static inline bool shc_comm_is_forming(const shc_comm_facts *facts)
{
    return (facts->flags & SHC_COMM_FORMING) != 0;
}

/* False too if its members are not listed. */
static inline bool shc_facts_have_member(const shc_comm_facts *facts, int rank)
{
    for (const shc_run *run = facts->runs; run < facts->runs + facts->run_count; run++) {
        int offset = rank - run->first;
        if (offset >= 0 && offset % run->stride == 0 && offset / run->stride < run->count) {
            return true;
        }
    }
    return false;
}

/* Changes with every call. Each count is one store, and only `digest` can be out of step. */
typedef struct shc_tally {
    uint64_t posted;
    uint64_t digest;    /* of call `posted`, and so of all before it */
    uint64_t check;     /* shc_tally_check(), or SHC_SEAL_WRITING */
    uint64_t ended;     /* calls that have ended well; they end in order */
    uint64_t started;   /* only with SHC_COMM_OF_NCCL */
    uint64_t open_bins; /* a bit for each in which a receive from any rank is pending */
    uint64_t failed;    /* 1 once it has. Then nothing changes any more, its stall included. */
} shc_tally;

static inline uint64_t shc_tally_check(uint64_t posted, uint64_t digest)
{
    return digest ^ (posted * UINT64_C(0x9e3779b97f4a7c15));
}

typedef enum shc_waiting {
    SHC_WAITING_NOBODY,  /* work is pending in the background */
    SHC_WAITING_POLLED,  /* a thread has tested it in vain, and may do anything next */
    SHC_WAITING_BLOCKED, /* a thread can do nothing until it moves */
    SHC_WAITING_END
} shc_waiting;

/* What it takes to end a stall. Those with wants or flows are waits for messages. */
typedef enum shc_manner {
    SHC_WAITS_FOR_CALL,     /* as `needs` says */
    SHC_MAY_WAIT_FOR_CALL,  /* the same, but only `awaited` is certain to be needed */
    SHC_WAITS_FOR_ANY_WANT, /* with no wants, it is not known */
    /* All its wants. If the first has no peer: whatever the rank has pending in that one's bins. */
    SHC_WAITS_FOR_ALL_FLOWS,
    SHC_WAITS_FOR_ALL_WANTS, /* each of which names a peer */
    /* The first of these is for the program's own work, which comes before the call in its stream.
     * The second is for the library's, which waits for nothing but a turn on the GPU. */
    SHC_WAITS_FOR_STREAM,
    SHC_WAITS_FOR_GPU,
    SHC_MANNER_END
} shc_manner;

/* Whether no other rank can end it. Its `needs` count only once it has. */
static inline bool shc_manner_is_own(uint32_t manner)
{
    return manner == SHC_WAITS_FOR_STREAM || manner == SHC_WAITS_FOR_GPU;
}

/* A message that is to come, or to be taken. */
typedef struct shc_want {
    int32_t peer;  /* -1: any member */
    uint32_t bins; /* a bit for each that it may be counted in */
    uint32_t is_send;
} shc_want;

/* There while a communicator has work and nothing has moved for some tens of milliseconds. */
typedef struct shc_stall {
    uint64_t seal;
    uint64_t epoch; /* counts the rank's stalls: while it is the same, nothing has moved */
    uint64_t stalled_ns;
    uint64_t waited_ns; /* the part of that in which a thread was blocked or polling */
    /* It cannot end before every member has posted this call. If 0, as in a broadcast, only
     * `awaited` is known to be needed. */
    uint64_t needs;
    uint64_t site;    /* where the thread waits, or 0 */
    uint64_t advance; /* how far it has come. Of the ranks in one call, the least is the first. */
    uint32_t waiting;
    int32_t thread;
    int32_t awaited; /* the rank whose data, or whose receipt, it needs next; or -1 */
    /* Data has come from this rank, unless -1, under `stranger`, which is not this rank's call. */
    int32_t stranger_rank;
    uint32_t manner;
    uint32_t want_count;
    shc_want wants[SHC_MOST_WANTS];
    shc_call_entry call; /* the oldest that is pending; all zeros if none is */
    shc_signature stranger;
    char activity[128]; /* what it waits in, if not in `call`: the gather of "h.7" at version 3 */
} shc_stall;

typedef struct shc_comm_entry {
    shc_comm_facts facts;
    shc_tally tally;
    shc_stall stall;
} shc_comm_entry;

/* ---- Messages ---- */

/* The messages between this rank and one other. Both put a message in the same bin, by its
 * communicator and tag. The counts wrap round, and each is one store. */
typedef struct shc_flow {
    uint64_t key; /* the peer's rank plus 1, or 0 in a free place */
    uint16_t sent[SHC_FLOW_BINS];
    uint16_t received[SHC_FLOW_BINS];
    uint16_t expected[SHC_FLOW_BINS]; /* receives that are pending, and name this peer */
} shc_flow;

static inline int shc_flow_peer(const shc_flow *flow)
{
    return (int)(flow->key - 1);
}

/* ---- The file ---- */

typedef struct shc_record {
    char magic[8];
    uint32_t version;
    uint32_t bytes;
    shc_identity identity;
    shc_door door;
    shc_pulse pulse;
    shc_presence presence;
    shc_phase phase;
    shc_few_ranks losses;   /* that it saw die, or was told had died */
    shc_few_ranks silences; /* one of each host that it could not reach, for its latest report */
    shc_few_ranks
        stragglers; /* that the latest timeout was blamed on. They may move on after it. */
    shc_failure failure;
    shc_comm_entry
        comms[SHC_RECORD_COMMS]; /* one that has failed stays until its place is needed */
    shc_site sites[SHC_RECORD_SITES];
    shc_thread_frames threads[SHC_RECORD_THREADS];
    shc_call_entry calls[SHC_RECORD_CALLS]; /* a ring */
    uint64_t lacks_flows;                   /* not 0 if there was no room for some peer's */
    shc_flow flows[SHC_RECORD_FLOWS];
} shc_record;

_Static_assert(sizeof(shc_record) <= 1 << 20, "a record may take 1 MiB at most");

#endif
