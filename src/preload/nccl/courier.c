/* The thread that finds out who is in each new communicator, so that no creation waits for us. */
#include <stdlib.h>

#include "base/thread.h"
#include "preload/nccl/parts.h"

#define FIRST_GAP_NS (2 * SHC_MILLISECOND)
#define LONGEST_GAP_NS SHC_SECOND
#define PATIENCE_NS (20 * SHC_SECOND) /* once NCCL is done with the creation */
#define AWAIT_NS (5 * SHC_SECOND)

typedef struct shc_errand {
    shc_ticket ticket;
    shc_nccl_comm *parent;
    uint64_t split; /* the parent's latest */
    uint64_t due_ns;
    uint64_t gap_ns;
    uint64_t deadline_ns; /* 0 until it is hurried */
    char trouble[SHC_SUMMARY_BYTES];
    int excluded_count;
    int excluded[];
} shc_errand;

static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_cond_t done = PTHREAD_COND_INITIALIZER;

shc_status shc_courier_send(shc_nccl_comm *comm, const shc_errand_config *config)
{
    size_t bytes = (size_t)config->excluded_count * sizeof *config->excluded;
    shc_errand *errand = malloc(sizeof *errand + bytes);
    if (errand == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory");
    }
    *errand = (shc_errand){.ticket = config->ticket,
                           .parent = config->parent,
                           .gap_ns = FIRST_GAP_NS,
                           .trouble = "the meeting point has not answered",
                           .excluded_count = config->excluded_count};
    if (bytes > 0) {
        memcpy(errand->excluded, config->excluded, bytes);
    }
    if (config->parent != NULL) {
        errand->split = config->parent->splits;
        config->parent->keepers++;
    }
    comm->errand = errand;
    comm->keepers++;
    pthread_cond_signal(&work);
    return SHC_OK;
}

void shc_courier_hurry(shc_nccl_comm *comm)
{
    shc_errand *errand = comm->errand;
    if (errand != NULL && errand->deadline_ns == 0) {
        errand->deadline_ns = shc_now_ns() + PATIENCE_NS;
        errand->due_ns = 0;
        errand->gap_ns = FIRST_GAP_NS;
        pthread_cond_signal(&work);
    }
}

static bool is_awaited(const shc_nccl_comm *comm)
{
    return comm->errand != NULL && comm->errand->deadline_ns != 0;
}

static void give_up(shc_nccl_comm *comm)
{
    shc_set_error("%s", comm->errand->trouble);
    shc_nccl_give_up(comm);
}

void shc_courier_await(void)
{
    static bool has_waited_in_vain; /* which is to cost time only once */
    uint64_t deadline_ns = shc_now_ns() + (has_waited_in_vain ? 0 : AWAIT_NS);
    shc_nccl_comm *comm = shc_nccl_comms;
    while (comm != NULL && shc_now_ns() < deadline_ns) {
        if (is_awaited(comm)) {
            shc_nccl_sleep(&done, deadline_ns);
            comm = shc_nccl_comms;
        } else {
            comm = comm->next;
        }
    }
    for (; comm != NULL && !has_waited_in_vain; comm = comm->next) {
        if (is_awaited(comm)) {
            give_up(comm);
            has_waited_in_vain = true;
        }
    }
}

/* ---- The thread ---- */

static void end_errand(shc_nccl_comm *comm)
{
    shc_errand *errand = comm->errand;
    comm->errand = NULL;
    if (errand->parent != NULL) {
        shc_nccl_let_go(errand->parent);
    }
    free(errand);
    shc_nccl_let_go(comm);
    pthread_cond_broadcast(&done);
}

static shc_ticket fill_ticket(const shc_errand *errand)
{
    shc_ticket ticket = errand->ticket;
    const shc_nccl_comm *parent = errand->parent;
    if (parent != NULL) {
        ticket.size = parent->size - errand->excluded_count;
        ticket.place = parent->rank;
        for (int i = 0; i < errand->excluded_count; i++) {
            ticket.place -= errand->excluded[i] < parent->rank;
        }
    }
    return ticket;
}

static int ascending(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

/* Reports know a process by one rank, and a rank by one process. */
static shc_status list_members(const shc_contact *contacts, size_t count, int *members, int *own)
{
    size_t own_count = 0;
    for (size_t i = 0; i < count; i++) {
        members[i] = contacts[i].rank;
        if (contacts[i].token == shc_nccl_contact.token) {
            *own = (int)i;
            own_count++;
        }
    }
    if (own_count != 1) {
        return shc_fail(SHC_ERR_STATE, "this process has %zu of its ranks", own_count);
    }
    shc_sort(members, count, sizeof *members, ascending);
    for (size_t i = 1; i < count; i++) {
        if (members[i] == members[i - 1]) {
            return shc_fail(SHC_ERR_STATE,
                            "two of its ranks go by the number %d. Each needs a process of its "
                            "own, and its number in the job as RANK",
                            members[i]);
        }
    }
    for (size_t i = 0; i < count; i++) {
        members[i] = contacts[i].rank;
    }
    return SHC_OK;
}

static void tell_of_trouble(int rank)
{
    static bool has_told;
    if (!has_told) {
        shc_warn("warning: rank %d: %s", rank, shc_last_error());
    }
    has_told = true;
}

/* It takes over `contacts`. */
static void welcome(shc_nccl_comm *comm, shc_contact *contacts, size_t count)
{
    int own = 0;
    int *members = malloc(count * sizeof *members);
    shc_status status = members != NULL ? list_members(contacts, count, members, &own)
                                        : shc_fail(SHC_ERR_MEMORY, "out of memory");
    if (status != SHC_OK) {
        free(members);
        free(contacts);
        shc_nccl_give_up(comm);
        return;
    }
    shc_nccl_unlock();
    if (shc_guest_meet(contacts, count, (size_t)own) != SHC_OK) {
        tell_of_trouble(shc_nccl_contact.rank);
    }
    shc_nccl_lock();
    comm->size = (int)count;
    comm->rank = own;
    comm->members = members;
    shc_nccl_watch_if_ready(comm);
}

/* Returns whether the errand is over. */
static bool attend(shc_nccl_comm *comm)
{
    shc_errand *errand = comm->errand;
    shc_ticket ticket = fill_ticket(errand);
    shc_contact *contacts;
    size_t count;
    errand->due_ns = shc_now_ns() + errand->gap_ns;
    errand->gap_ns = shc_min(errand->gap_ns + errand->gap_ns / 2, LONGEST_GAP_NS);
    shc_nccl_unlock();
    shc_status status =
        shc_meeting_attend(&comm->venue, &ticket, &shc_nccl_contact, &contacts, &count);
    shc_nccl_lock();
    if (count > 0 && errand->parent != NULL) {
        errand->parent->splits_met = shc_max(errand->parent->splits_met, errand->split);
    }
    if (count > 0 && ticket.color != NCCL_SPLIT_NOCOLOR) {
        welcome(comm, contacts, count);
        return true;
    }
    free(contacts);
    shc_copy_text(errand->trouble, sizeof errand->trouble,
                  status == SHC_OK ? "some of its ranks run without the plugin" : shc_last_error());
    if (count == 0 && errand->deadline_ns != 0 && shc_now_ns() >= errand->deadline_ns) {
        give_up(comm);
        return true;
    }
    return count > 0;
}

/* A child's ticket needs its parent's members. */
static shc_nccl_comm *find_most_due(void)
{
    shc_nccl_comm *found = NULL;
    for (shc_nccl_comm *comm = shc_nccl_comms; comm != NULL; comm = comm->next) {
        const shc_errand *errand = comm->errand;
        if (errand != NULL && (errand->parent == NULL || errand->parent->errand == NULL) &&
            (found == NULL || errand->due_ns <= found->errand->due_ns)) {
            found = comm;
        }
    }
    return found;
}

static void *run_courier(void *unused)
{
    shc_nccl_lock();
    for (;;) {
        shc_nccl_comm *comm = find_most_due();
        if (comm == NULL || comm->errand->due_ns > shc_now_ns()) {
            shc_nccl_sleep(&work, comm != NULL ? comm->errand->due_ns : UINT64_MAX);
        } else if (comm->errand->parent != NULL && comm->errand->parent->members == NULL) {
            shc_nccl_drop(comm); /* for the parent's reason */
            end_errand(comm);
        } else if (attend(comm)) {
            end_errand(comm);
        }
    }
    return unused;
}

shc_status shc_courier_start(void)
{
    pthread_t thread;
    return shc_thread_start(&thread, "shc-courier", run_courier, NULL);
}
