/* Opens a communicator, in three rounds. Each rank fills in more of its card, and all cards are
 * gathered. A rank that fails says so on its card, so that all give up together and know why.
 *
 *   1. who it is, and its settings
 *   2. where it sits, whether it can attach to its neighbours' memory, and its watchdog's port
 *   3. that it is ready, and whether it has UCX
 *
 * Several hosts then take more rounds to choose a network, unless they have their parent's. */
#include "engine/open.h"

#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "engine/connect.h"
#include "engine/introduction.h"
#include "engine/neighbours.h"

size_t shc_open_card_bytes(void)
{
    return sizeof(shc_card);
}

static shc_status read_bootstrap(const shc_bootstrap *given, shc_bootstrap *peers)
{
    if (given == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "shc_comm_create: peers is NULL");
    }
    SHC_TRY(shc_sized_read(peers, sizeof *peers, given, "peers"));
    if (peers->ranks < 1 || peers->ranks > SHC_MOST_RANKS) {
        return shc_fail(SHC_ERR_ARGUMENT, "peers->ranks is %d: it must be from 1 to %d",
                        peers->ranks, SHC_MOST_RANKS);
    }
    if (peers->rank < 0 || peers->rank >= peers->ranks) {
        return shc_fail(SHC_ERR_ARGUMENT, "peers->rank is %d, but the ranks are 0 to %d",
                        peers->rank, peers->ranks - 1);
    }
    if (peers->job_rank < 0 || peers->job_rank >= SHC_MOST_RANKS) {
        return shc_fail(SHC_ERR_ARGUMENT, "peers->job_rank is %d: it must be from 0 to %d",
                        peers->job_rank, SHC_MOST_RANKS - 1);
    }
    if (peers->all_gather == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "peers->all_gather is NULL");
    }
    for (int rank = 0; peers->job_ranks != NULL && rank < peers->ranks; rank++) {
        int job_rank = peers->job_ranks[rank];
        if (job_rank < 0 || job_rank >= SHC_MOST_RANKS ||
            (rank == peers->rank) != (job_rank == peers->job_rank)) {
            return shc_fail(
                SHC_ERR_ARGUMENT,
                "peers->job_ranks[%d] is %d, and the caller is rank %d with peers->job_rank %d",
                rank, job_rank, peers->rank, peers->job_rank);
        }
    }
    return SHC_OK;
}

static int ascending(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

/* Returns one that is there twice, or -1. */
static int sort_members(shc_opener *o, const int *job_ranks)
{
    size_t count = (size_t)o->comm->ranks;
    qsort(memcpy(o->members, job_ranks, count * sizeof *job_ranks), count, sizeof *job_ranks,
          ascending);
    for (size_t i = 1; i < count; i++) {
        if (o->members[i] == o->members[i - 1]) {
            return o->members[i];
        }
    }
    return -1;
}

static shc_status list_members(shc_opener *o)
{
    for (int rank = 0; rank < o->comm->ranks; rank++) {
        o->comm->job_ranks[rank] = o->cards[rank].job_rank;
    }
    int twin = sort_members(o, o->comm->job_ranks);
    return twin < 0 ? SHC_OK
                    : shc_fail(SHC_ERR_ARGUMENT,
                               "peers->job_rank is %d on two ranks: each needs its own", twin);
}

/* A split waits in calls of its parent, which are watched already. */
static void enter_lobby(shc_opener *o)
{
    if (o->parent == NULL && o->comm->engine != NULL) {
        bool knows_members = o->peers.job_ranks != NULL && sort_members(o, o->peers.job_ranks) < 0;
        shc_lobby_open(&o->lobby, o->comm, knows_members ? o->members : NULL);
    }
}

/* A rank that is new to the diagnostics takes the folder of one that is not. */
static shc_status start_watchdog(shc_opener *o)
{
    shc_watchdog_config config = {.settings = &o->comm->settings,
                                  .job = o->cards[0].random,
                                  .host_name = o->own.location.host_name};
    for (int rank = o->comm->ranks - 1; rank >= 0; rank--) {
        const shc_card *theirs = &o->cards[rank];
        config.job = theirs->recorded_job != 0 ? theirs->recorded_job : config.job;
        config.spans_networks |= theirs->domain.kernel != o->own.domain.kernel ||
                                 theirs->domain.network != o->own.domain.network;
    }
    return shc_engine_watch(o->comm->engine, config, &o->own.contact);
}

static void introduce_watchdogs(shc_opener *o)
{
    size_t ranks = (size_t)o->comm->ranks;
    shc_contact *contacts = calloc(ranks, sizeof *contacts);
    for (size_t rank = 0; contacts != NULL && rank < ranks; rank++) {
        contacts[rank] = o->cards[rank].contact;
    }
    shc_status status = contacts != NULL
                            ? shc_watchdog_join(o->comm->engine->watchdog, contacts, ranks,
                                                ((size_t)o->comm->rank + 1) % ranks)
                            : shc_fail(SHC_ERR_MEMORY, "out of memory for its watchdog");
    o->own.is_impaired = status != SHC_OK;
    shc_copy_text(o->own.error, sizeof o->own.error, o->own.is_impaired ? shc_last_error() : "");
}

/* The first rank that is speaks for all, and only once. The engine's lock is held. */
static void warn_if_impaired(const shc_opener *o)
{
    shc_engine *engine = o->comm->engine;
    for (int rank = 0; rank < o->comm->ranks && !engine->has_warned; rank++) {
        engine->has_warned = o->cards[rank].is_impaired;
        if (engine->has_warned && rank == o->comm->rank) {
            shc_warn("warning: the job runs on with fewer diagnostics. Rank %d (%s): %s.",
                     engine->job_rank, o->own.location.host_name, o->own.error);
        }
    }
}

static void choose_slices(const shc_opener *o)
{
    bool all_have_gpus = true;
    for (int rank = 0; rank < o->comm->ranks; rank++) {
        all_have_gpus &= o->cards[rank].gpu[0] != '\0';
    }
    if (o->comm->settings.slices == SHC_SLICES_AUTO) {
        o->comm->settings.slices = all_have_gpus ? SHC_SLICES_GPU : SHC_SLICES_HOST;
    }
}

static shc_status settle(shc_opener *o)
{
    shc_comm *comm = o->comm;
    shc_card *own = &o->own;
    shc_company company = shc_neighbours_count(o);
    SHC_TRY(shc_neighbours_try_attaching(o));
    shc_location location;
    SHC_TRY(shc_engine_locate(comm->engine, comm->settings.topology, &company, &location));
    memcpy(location.host_name, own->location.host_name, sizeof location.host_name);
    if (o->parent != NULL) { /* whose transport may have known better than hwloc */
        location.nic_bytes_per_s = o->parent->placement->locations[o->parent->rank].nic_bytes_per_s;
    }
    own->location = location;
    choose_slices(o);
    comm->lane_bytes = shc_lane_bytes(comm->ranks, &comm->settings);
    SHC_TRY(shc_shm_create_segment(company.local_ranks,
                                   shc_scratch_bytes(comm->ranks, &comm->settings),
                                   location.memory_node, &o->segment));
    own->segment = o->segment->key;
    return start_watchdog(o);
}

static shc_status connect_mates(shc_opener *o)
{
    shc_comm *comm = o->comm;
    const shc_host *host = &comm->placement->hosts[comm->placement->seats[comm->rank].host];
    SHC_TRY(shc_shm_init(&comm->shm, host->size, shc_comm_mate(comm, comm->rank)));
    for (int i = 0; i < host->size; i++) {
        int mate = (comm->shm.self + i) % host->size;
        const shc_card *theirs = &o->cards[host->ranks[mate]];
        SHC_TRY(shc_shm_attach(&comm->shm, mate, &theirs->segment, &theirs->bell,
                               shc_scratch_bytes(comm->ranks, &comm->settings)));
    }
    for (int i = 0; i < SHC_LANES; i++) {
        shc_lane *lane = &comm->lanes[i];
        lane->index = lane->channel = i;
        lane->scratch_offset = (size_t)i * comm->lane_bytes;
        lane->slice.ends = calloc((size_t)comm->ranks + 1, sizeof *lane->slice.ends);
        if (lane->slice.ends == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for the lanes of %d ranks", comm->ranks);
        }
    }
    return SHC_OK;
}

static shc_status connect_all(shc_opener *o)
{
    SHC_TRY(shc_neighbours_place(o));
    SHC_TRY(connect_mates(o));
    SHC_TRY(shc_connect_prepare(o));
    introduce_watchdogs(o);
    shc_engine_enter(o->comm->engine);
    shc_status status = shc_fault_open(o->comm);
    shc_engine_leave(o->comm->engine);
    return status;
}

static void join_engine(shc_opener *o)
{
    shc_comm *comm = o->comm;
    shc_engine_enter(comm->engine);
    comm->engine->crowded |= shc_neighbours_are_crowded(o);
    comm->engine->stager.is_crowded = comm->engine->crowded;
    warn_if_impaired(o);
    shc_watch_open(comm, o->cards[0].random, o->members);
    comm->next = comm->engine->comms;
    comm->engine->comms = comm;
    shc_fault_connect(comm);
    shc_engine_leave(comm->engine);
}

static shc_status meet(shc_opener *o, const shc_config *config)
{
    if (o->cards == NULL || o->members == NULL || o->comm->addresses == NULL ||
        o->comm->job_ranks == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a communicator of %d ranks",
                        o->comm->ranks);
    }
    shc_status introduced = shc_introduce(o, config);
    enter_lobby(o);
    SHC_TRY(shc_opener_gather_cards(o, introduced));
    SHC_TRY(shc_introductions_compare(o));
    SHC_TRY(list_members(o));
    SHC_TRY(shc_opener_gather_cards(o, settle(o)));
    SHC_TRY(shc_opener_gather_cards(o, connect_all(o)));
    shc_segment_seal(o->segment);
    SHC_TRY(shc_connect_hosts(o));
    join_engine(o);
    return SHC_OK;
}

/* `comm` has its name, and its share of a network and perhaps of an engine. */
static shc_status open_comm(shc_comm *comm, shc_comm *parent, const shc_bootstrap *peers,
                            const shc_config *config, shc_comm **result)
{
    shc_opener o = {.peers = SHC_BOOTSTRAP_INIT, .comm = comm, .parent = parent};
    shc_status status = result == NULL ? shc_fail(SHC_ERR_ARGUMENT, "shc_comm_create: comm is NULL")
                                       : read_bootstrap(peers, &o.peers);
    if (status == SHC_OK) {
        comm->rank = o.peers.rank;
        comm->ranks = o.peers.ranks;
        comm->addresses = calloc((size_t)comm->ranks, sizeof *comm->addresses);
        comm->job_ranks = calloc((size_t)comm->ranks, sizeof *comm->job_ranks);
        o.members = calloc((size_t)comm->ranks, sizeof *o.members);
        o.cards = calloc((size_t)comm->ranks, sizeof *o.cards);
        status = meet(&o, config);
    }
    shc_lobby_close(&o.lobby);
    shc_connect_leave_spare(&o);
    shc_segment_release(o.segment);
    free(o.cards);
    free(o.members);
    if (status != SHC_OK) {
        shc_comm_free(comm);
    }
    if (result != NULL) {
        *result = status == SHC_OK ? comm : NULL;
    }
    return status;
}

static void share_networks(shc_comm *comm, shc_network *network, shc_network *brought)
{
    comm->network = network;
    comm->brought = brought;
    if (network != NULL) {
        network->users++;
    }
    if (brought != NULL) {
        brought->users++;
    }
}

shc_status shc_comm_open(const shc_bootstrap *peers, const shc_config *config, shc_network *network,
                         shc_comm **result)
{
    shc_comm *comm = calloc(1, sizeof *comm);
    if (comm == NULL) {
        if (network != NULL) {
            network->ops->close(network);
        }
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a communicator");
    }
    shc_copy_text(comm->name, sizeof comm->name, "world");
    share_networks(comm, network, network);
    return open_comm(comm, NULL, peers, config, result);
}

shc_status shc_comm_create(const shc_bootstrap *peers, const shc_config *config, shc_comm **comm)
{
    SHC_NOTE_CALLER();
    return shc_comm_open(peers, config, NULL, comm);
}

shc_status shc_comm_open_child(shc_comm *parent, const shc_bootstrap *peers,
                               const shc_config *config, const char *default_name,
                               shc_comm **result)
{
    shc_comm *comm = calloc(1, sizeof *comm);
    if (comm == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a communicator");
    }
    shc_copy_text(comm->name, sizeof comm->name, default_name);
    /* The parent holds the engine, so this finds it. */
    (void)shc_engine_acquire(parent->engine->job_id, parent->engine->job_rank, &comm->engine);
    shc_engine_enter(parent->engine);
    share_networks(comm, parent->network, parent->brought);
    shc_engine_leave(parent->engine);
    return open_comm(comm, parent, peers, config, result);
}
