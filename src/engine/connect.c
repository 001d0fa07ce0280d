/* Tries UCX on the nearest NICs, then on all, and then the network that the program has brought. */
#include "engine/connect.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "engine/greeting.h"
#include "transport/ucx.h"

/* How many cards have set the flag that `own_flag` is on the caller's. */
static int count_saying(const shc_opener *o, const bool *own_flag)
{
    ptrdiff_t offset = (const char *)own_flag - (const char *)&o->own;
    int count = 0;
    for (int rank = 0; rank < o->comm->ranks; rank++) {
        count += *(const bool *)((const char *)&o->cards[rank] + offset);
    }
    return count;
}

static bool any_says(const shc_opener *o, const bool *own_flag)
{
    return count_saying(o, own_flag) > 0;
}

static bool all_say(const shc_opener *o, const bool *own_flag)
{
    return count_saying(o, own_flag) == o->comm->ranks;
}

/* The engine's lock is held. */
static shc_status take_tags(shc_network *network, int *first_tag)
{
    if (network->next_tag > network->most_tag - SHC_TAGS) {
        return shc_fail(SHC_ERR_SYSTEM,
                        "the network has no tags left after %d splits: create a new communicator",
                        network->next_tag / SHC_TAGS);
    }
    *first_tag = network->next_tag;
    network->next_tag += SHC_TAGS;
    return SHC_OK;
}

static bool would_go_direct(const shc_comm *comm, const shc_network *network)
{
    return network->takes_gpu_memory && comm->settings.cuda_direct;
}

shc_status shc_connect_introduce(shc_opener *o)
{
    shc_comm *comm = o->comm;
    shc_status status = SHC_OK;
    shc_engine_enter(comm->engine);
    o->own.ucx.has_needed_any_nic = comm->engine->has_needed_any_nic;
    if (comm->network != NULL) {
        o->own.has_network = true;
        o->own.any_thread = comm->network->any_thread;
        o->own.goes_direct = would_go_direct(comm, comm->network);
        o->own.address.peer =
            o->parent != NULL ? o->parent->addresses[o->parent->rank].peer : comm->rank;
        status = take_tags(comm->network, &o->own.address.first_tag);
    }
    shc_engine_leave(comm->engine);
    return status;
}

static shc_segment *scratch_of(const shc_comm *comm)
{
    return comm->shm.mates[comm->shm.self].segment;
}

/* The engine's lock is held. */
static shc_status share_ucx(shc_opener *o, shc_nic_choice nics)
{
    shc_engine *engine = o->comm->engine;
    shc_ucx_config config = {.library = o->comm->settings.ucx_library,
                             .nic_name = nics == SHC_NIC_NEAREST ? o->own.location.nic_name : "",
                             .job_rank = engine->job_rank,
                             .bell = engine->bell};
    SHC_TRY(engine->ucx[nics] == NULL ? shc_ucx_open(&config, &engine->ucx[nics]) : SHC_OK);
    o->ucx = engine->ucx[nics];
    o->ucx->users++;
    o->own.ucx.address_bytes = (uint32_t)o->ucx->address_bytes;
    o->own.ucx.has_spare_devices = o->ucx->has_spare_devices;
    o->own.ucx.goes_direct = would_go_direct(o->comm, o->ucx);
    memcpy(o->own.ucx.devices, o->ucx->devices, sizeof o->own.ucx.devices);
    SHC_TRY(o->ucx->ops->register_segment(o->ucx, scratch_of(o->comm)));
    return take_tags(o->ucx, &o->own.ucx.first_tag);
}

/* Puts the outcome on the card. */
static void open_ucx(shc_opener *o, shc_nic_choice nics)
{
    shc_engine_enter(o->comm->engine);
    o->own.ucx.status = (int32_t)share_ucx(o, nics);
    shc_engine_leave(o->comm->engine);
    shc_copy_text(o->own.network_error, sizeof o->own.network_error, shc_last_error());
}

void shc_connect_leave_spare(shc_opener *o)
{
    if (o->ucx != NULL) {
        shc_engine_enter(o->comm->engine);
        shc_network_unregister(o->ucx, scratch_of(o->comm));
        shc_engine_leave(o->comm->engine);
    }
    shc_comm_leave_network(o->comm, o->ucx);
    o->ucx = NULL;
}

/* Trying the nearest again could take SHC_CONNECT_TIMEOUT each time. */
static shc_nic_choice first_choice(const shc_opener *o)
{
    return any_says(o, &o->own.ucx.has_needed_any_nic) ? SHC_NIC_ANY : SHC_NIC_NEAREST;
}

static bool tries_ucx(const shc_opener *o)
{
    return o->parent == NULL && o->comm->settings.transport != SHC_TRANSPORT_MPI;
}

shc_status shc_connect_prepare(shc_opener *o)
{
    shc_comm *comm = o->comm;
    comm->spans_hosts = comm->placement->host_count > 1;
    shc_status status = SHC_OK;
    if (comm->spans_hosts && tries_ucx(o)) {
        open_ucx(o, first_choice(o));
    } else if (comm->spans_hosts && comm->network != NULL) {
        shc_engine_enter(comm->engine);
        status = shc_network_register(comm->network, scratch_of(comm));
        shc_engine_leave(comm->engine);
    }
    return status;
}

/* ---- UCX ---- */

/* SHC_ERR_UNSUPPORTED means that no rank has it. */
static shc_status check_all_have_ucx(const shc_opener *o)
{
    const shc_card *first = NULL;
    int without = 0;
    int absent = 0;
    for (const shc_card *card = o->cards; card < o->cards + o->comm->ranks; card++) {
        first = first == NULL && card->ucx.status != SHC_OK ? card : first;
        without += card->ucx.status != SHC_OK;
        absent += card->ucx.status == SHC_ERR_UNSUPPORTED;
    }
    if (first == NULL) {
        return SHC_OK;
    }
    return shc_fail(absent == o->comm->ranks ? SHC_ERR_UNSUPPORTED : SHC_ERR_SYSTEM,
                    "UCX does not work on %d of %d ranks, such as rank %d (%s): %s", without,
                    o->comm->ranks, first->job_rank, first->location.host_name,
                    first->network_error);
}

/* Host-mates are learnt too, for a split that gives them different hosts. */
static shc_status take_up_ucx(shc_opener *o, const char *addresses, size_t stride)
{
    shc_comm *comm = o->comm;
    comm->gpu.goes_direct = all_say(o, &o->own.ucx.goes_direct);
    for (int rank = 0; rank < comm->ranks; rank++) {
        const shc_card *card = &o->cards[rank];
        comm->addresses[rank] = (shc_address){card->job_rank, card->ucx.first_tag};
        SHC_TRY(comm->network->ops->learn(comm->network, card->job_rank,
                                          addresses + (size_t)rank * stride,
                                          card->ucx.address_bytes));
    }
    return SHC_OK;
}

static void swap_networks(shc_opener *o)
{
    shc_network *network = o->comm->network;
    o->comm->network = o->ucx;
    o->ucx = network;
}

static shc_status trade_through(shc_opener *o, char *addresses, size_t stride, shc_status *outcome)
{
    const shc_network *ucx = o->comm->network;
    char *own = addresses + (size_t)o->comm->ranks * stride;
    memcpy(own, ucx->address, ucx->address_bytes);
    SHC_TRY(shc_opener_gather(o, own, addresses, stride));
    shc_engine_enter(o->comm->engine);
    *outcome = take_up_ucx(o, addresses, stride);
    shc_engine_leave(o->comm->engine);
    return SHC_OK;
}

/* A rank that has no room for the addresses cannot join their gather, so a round comes first in
 * which it can say so. */
static shc_status trade_addresses(shc_opener *o, shc_status *outcome)
{
    size_t ranks = (size_t)o->comm->ranks;
    size_t stride = 1;
    for (size_t rank = 0; rank < ranks; rank++) {
        stride = shc_max(stride, o->cards[rank].ucx.address_bytes);
    }
    char *addresses = calloc(ranks + 1, stride);
    shc_status status = shc_opener_gather_cards(
        o, addresses != NULL
               ? SHC_OK
               : shc_fail(SHC_ERR_MEMORY, "out of memory for the addresses of %zu ranks", ranks));
    if (status == SHC_OK && addresses != NULL) {
        status = trade_through(o, addresses, stride, outcome);
    }
    free(addresses);
    return status;
}

/* hwloc knows only the NIC's bus, and UCX its port. */
static void take_link_speeds(const shc_opener *o)
{
    shc_placement *placement = o->comm->placement;
    for (int rank = 0; rank < placement->ranks; rank++) {
        double *speed = &placement->locations[rank].nic_bytes_per_s;
        double told = o->cards[rank].link_bytes_per_s;
        *speed = told > 0 && (*speed == 0 || told < *speed) ? told : *speed;
        if (rank == 0 || *speed < placement->nic_bytes_per_s) {
            placement->nic_bytes_per_s = *speed;
        }
    }
}

/* `obstacle` is the same on all ranks. If it is not SHC_OK, the error text says why UCX will not
 * do, and the communicator is as it was. */
static shc_status try_ucx(shc_opener *o, shc_status *obstacle)
{
    *obstacle = check_all_have_ucx(o);
    if (*obstacle != SHC_OK) {
        return SHC_OK;
    }
    swap_networks(o);
    shc_status outcome = SHC_OK;
    SHC_TRY(trade_addresses(o, &outcome));
    SHC_TRY(shc_greet_hosts(o, outcome, obstacle));
    if (*obstacle == SHC_OK) {
        take_link_speeds(o);
        return SHC_OK;
    }
    swap_networks(o);
    return SHC_OK;
}

/* Once in a process, since the next communicator will meet the same. */
static void warn_of_fallback(const shc_comm *comm, const char *means, const char *why)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (comm->rank == 0 && !atomic_flag_test_and_set(&has_warned)) {
        shc_warn("warning: \"%s\" joins its hosts with %s. %s", comm->name, means, why);
    }
}

/* The nearest NIC may have no route to the other rails. If this fails too, the first error stands,
 * since that names the devices. */
static shc_status try_ucx_on_every_nic(shc_opener *o, shc_status *obstacle)
{
    char why[SHC_ERROR_BYTES];
    shc_copy_text(why, sizeof why, shc_last_error());
    shc_connect_leave_spare(o);
    open_ucx(o, SHC_NIC_ANY);
    SHC_TRY(shc_opener_gather_cards(o, SHC_OK));
    SHC_TRY(try_ucx(o, obstacle));
    if (*obstacle == SHC_OK) {
        shc_engine_enter(o->comm->engine);
        o->comm->engine->has_needed_any_nic = true;
        shc_engine_leave(o->comm->engine);
        warn_of_fallback(o->comm, "any NIC, and not each rank's nearest", why);
    } else {
        *obstacle = shc_fail(SHC_ERR_PEER, "%s", why);
    }
    return SHC_OK;
}

/* ---- The network that it came with ---- */

static shc_status refuse(const shc_opener *o, shc_status status, const char *why)
{
    const shc_comm *comm = o->comm;
    int stranger = comm->placement->hosts[1].ranks[0];
    return shc_fail(status, "rank %d (%s) and rank %d (%s) share no memory, and %s",
                    comm->job_ranks[0], shc_comm_host_name(comm, 0), comm->job_ranks[stranger],
                    shc_comm_host_name(comm, stranger), why);
}

static shc_status keep_network(shc_opener *o)
{
    shc_comm *comm = o->comm;
    comm->gpu.goes_direct = all_say(o, &o->own.goes_direct);
    comm->all_progress = !comm->spans_hosts || all_say(o, &o->own.any_thread);
    for (int rank = 0; rank < comm->ranks; rank++) {
        comm->addresses[rank] = o->cards[rank].address;
    }
    if (!comm->spans_hosts) {
        return SHC_OK;
    }
    if (!all_say(o, &o->own.has_network)) {
        return refuse(o, SHC_ERR_UNSUPPORTED,
                      o->parent != NULL ? "their parent, on one host, has no network"
                                        : "SHC_TRANSPORT=mpi needs shc_comm_create_mpi()");
    }
    shc_status obstacle = SHC_OK;
    SHC_TRY(o->parent == NULL ? shc_greet_hosts(o, SHC_OK, &obstacle) : SHC_OK);
    return obstacle;
}

shc_status shc_connect_hosts(shc_opener *o)
{
    shc_comm *comm = o->comm;
    comm->all_progress = true;
    if (!comm->spans_hosts || !tries_ucx(o)) {
        return keep_network(o);
    }
    shc_status obstacle;
    SHC_TRY(try_ucx(o, &obstacle));
    if (obstacle == SHC_ERR_PEER && any_says(o, &o->own.ucx.has_spare_devices)) {
        SHC_TRY(try_ucx_on_every_nic(o, &obstacle));
    }
    if (obstacle == SHC_OK) {
        return SHC_OK;
    }
    if (comm->settings.transport == SHC_TRANSPORT_UCX || !all_say(o, &o->own.has_network)) {
        return obstacle == SHC_ERR_PEER ? obstacle : refuse(o, obstacle, shc_last_error());
    }
    if (obstacle != SHC_ERR_UNSUPPORTED) {
        warn_of_fallback(comm, "MPI", shc_last_error());
    }
    return keep_network(o);
}
