/* The meeting point's thread. */
#include "diag/watchdog/meeting.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "diag/watchdog/socket.h"
#include "diag/watchdog/switchboard.h"

#define LOOK_NS (5 * SHC_SECOND)
#define FORGET_NS (60 * SHC_SECOND) /* those who still wait call far more often */
#define IDLE_NS (3600 * SHC_SECOND)

typedef struct guest {
    bool has_come;
    shc_ticket ticket;
    shc_contact contact;
} guest;

typedef struct gathering {
    uint64_t id;
    size_t size;
    size_t arrivals;
    uint64_t warning_ns; /* when to say who is missing, or 0 */
    uint64_t called_ns;
    struct gathering *next;
    guest guests[]; /* by place until all have come, and then by color, key and place */
} gathering;

typedef struct meeting {
    shc_switchboard board;
    shc_venue venue;
    gathering *gatherings; /* newest first */
    size_t tickets;        /* that they have room for */
} meeting;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these */
static meeting *current;
static int holds;
static uint64_t used_ns;

/* ---- Gatherings ---- */

/* Those that are whole go early if `room` is needed, the oldest first. */
static void forget(meeting *at, size_t room)
{
    uint64_t now_ns = shc_now_ns();
    size_t kept = room;
    for (const gathering *old = at->gatherings; old != NULL; old = old->next) {
        kept += old->arrivals < old->size ? old->size : 0;
    }
    for (gathering **place = &at->gatherings; *place != NULL;) {
        gathering *old = *place;
        bool is_in_the_way = old->arrivals == old->size && kept + old->size > SHC_MOST_TICKETS;
        if (is_in_the_way || now_ns - old->called_ns >= FORGET_NS) {
            *place = old->next;
            at->tickets -= old->size;
            free(old);
        } else {
            kept += old->arrivals == old->size ? old->size : 0;
            place = &old->next;
        }
    }
}

/* NULL if there is no room. */
static gathering *find_gathering(meeting *at, const shc_ticket *ticket)
{
    size_t size = (size_t)ticket->size;
    for (gathering *known = at->gatherings; known != NULL; known = known->next) {
        if (known->id == ticket->gathering && known->size == size) {
            return known;
        }
    }
    forget(at, size <= SHC_MOST_TICKETS ? size : 0);
    gathering *added = at->tickets + size <= SHC_MOST_TICKETS
                           ? calloc(1, sizeof *added + size * sizeof *added->guests)
                           : NULL;
    if (added != NULL) {
        added->id = ticket->gathering;
        added->size = size;
        added->warning_ns = ticket->warn_after_ns != 0 ? shc_now_ns() + ticket->warn_after_ns : 0;
        added->next = at->gatherings;
        at->gatherings = added;
        at->tickets += size;
    }
    return added;
}

static int by_color_and_key(const void *left, const void *right)
{
    const shc_ticket *a = &((const guest *)left)->ticket;
    const shc_ticket *b = &((const guest *)right)->ticket;
    if (a->color != b->color) {
        return a->color < b->color ? -1 : 1;
    }
    if (a->key != b->key) {
        return a->key < b->key ? -1 : 1;
    }
    return a->place - b->place;
}

static void admit(gathering *to, const shc_ticket *ticket, const shc_contact *contact)
{
    to->called_ns = shc_now_ns();
    if (to->arrivals < to->size && !to->guests[ticket->place].has_come) {
        to->guests[ticket->place] = (guest){true, *ticket, *contact};
        if (++to->arrivals == to->size) {
            shc_sort(to->guests, to->size, sizeof *to->guests, by_color_and_key);
        }
    }
}

/* No watchdog can say this, since none knows of the others yet. */
static void name_the_missing(gathering *of)
{
    enum {
        MOST_NAMED = 8
    };
    char list[16 * (MOST_NAMED + 1)] = "";
    size_t missing = 0;
    for (size_t place = 0; place < of->size; place++) {
        size_t used = strlen(list);
        if (!of->guests[place].has_come && missing++ < MOST_NAMED) {
            snprintf(list + used, sizeof list - used, "%s%zu", used > 0 ? ", " : "", place);
        }
    }
    of->warning_ns = 0;
    shc_warn("warning: a new communicator of %zu ranks still lacks its rank%s %s%s: %s not come to "
             "create it, or run%s without the plugin",
             of->size, missing > 1 ? "s" : "", list, missing > MOST_NAMED ? " and more" : "",
             missing > 1 ? "they have" : "it has", missing > 1 ? "" : "s");
}

static void list_color(const gathering *of, int color, shc_bytes *answer)
{
    shc_contact *contacts = malloc(of->size * sizeof *contacts);
    size_t count = 0;
    for (size_t i = 0; contacts != NULL && i < of->size; i++) {
        if (of->guests[i].ticket.color == color) {
            contacts[count++] = of->guests[i].contact;
        }
    }
    shc_wire_put_contacts(answer, contacts, count);
    free(contacts);
}

/* ---- Calls ---- */

static void answer_ticket(meeting *at, shc_link *link, const shc_ticket *ticket,
                          const shc_contact *contact)
{
    shc_bytes answer = {0};
    gathering *found = find_gathering(at, ticket);
    if (found != NULL) {
        admit(found, ticket, contact);
    }
    if (found != NULL && found->arrivals == found->size) {
        list_color(found, ticket->color, &answer);
    } else {
        shc_wire_put_contacts(&answer, NULL, 0);
        if (found != NULL && found->warning_ns != 0 && found->called_ns >= found->warning_ns) {
            name_the_missing(found);
        }
    }
    shc_link_send(link, SHC_MESSAGE_ANSWER, &answer);
    free(answer.data);
}

static void take_call(meeting *at, shc_link *link)
{
    shc_message_kind kind;
    shc_bytes message;
    shc_ticket ticket;
    shc_contact *contact = NULL;
    size_t count = 0;
    shc_link_receive(link, &kind, &message);
    if (kind == SHC_MESSAGE_INTRODUCE && message.size > sizeof ticket) {
        shc_bytes rest = {.data = message.data + sizeof ticket,
                          .size = message.size - sizeof ticket};
        memcpy(&ticket, message.data, sizeof ticket);
        if (shc_wire_get_contacts(&rest, &contact, &count) == SHC_OK && count == 1 &&
            ticket.place >= 0 && ticket.place < ticket.size) {
            answer_ticket(at, link, &ticket, contact);
        }
    }
    shc_switchboard_hang_up(link);
    free(contact);
    free(message.data);
}

static void free_meeting(meeting *at)
{
    while (at->gatherings != NULL) {
        gathering *old = at->gatherings;
        at->gatherings = old->next;
        free(old);
    }
    shc_switchboard_close(&at->board);
    free(at);
}

static bool stays_open(const meeting *at)
{
    pthread_mutex_lock(&lock);
    used_ns = holds > 0 || at->gatherings != NULL ? shc_now_ns() : used_ns;
    bool stays = shc_now_ns() - used_ns < IDLE_NS;
    current = stays ? current : NULL;
    pthread_mutex_unlock(&lock);
    return stays;
}

static void *serve(void *argument)
{
    meeting *at = argument;
    while (stays_open(at)) {
        shc_switchboard_wait(&at->board, shc_now_ns() + LOOK_NS);
        for (shc_link *link; (link = shc_switchboard_answer(&at->board)) != NULL;) {
            take_call(at, link);
        }
        forget(at, 0);
    }
    free_meeting(at);
    return NULL;
}

/* ---- Its start ---- */

static shc_status listen_at(meeting *at, int place, const struct in6_addr *address, uint16_t *port)
{
    int fd = shc_socket_listen(address, port);
    atomic_store(&at->board.listeners[place], fd);
    return fd >= 0 ? SHC_OK
                   : shc_fail(SHC_ERR_SYSTEM, "cannot listen on a TCP port: %s", strerror(errno));
}

bool shc_has_network(const shc_settings *settings)
{
    return settings->interface[0] != '\0' ||
           shc_contact_find_addresses(&(shc_contact){0}, "") == SHC_OK;
}

static shc_status listen_to_other_hosts(meeting *at, const char *interface)
{
    shc_contact host = {0};
    shc_venue *venue = &at->venue;
    bool has_one_address = interface[0] != '\0';
    SHC_TRY(shc_contact_find_addresses(&host, interface));
    venue->address_count = has_one_address ? 1 : shc_min(host.address_count, SHC_VENUE_ADDRESSES);
    memcpy(venue->addresses, host.addresses, venue->address_count * sizeof *host.addresses);
    return listen_at(at, 1, has_one_address ? host.addresses : NULL, &venue->port);
}

static shc_status start(meeting *at, const shc_settings *settings)
{
    pthread_t thread;
    struct in6_addr loopback = shc_loopback();
    SHC_TRY(shc_switchboard_open(&at->board));
    at->venue = (shc_venue){.secret = {at->board.secret[0], at->board.secret[1]},
                            .network = shc_own_network(),
                            .mark = SHC_VENUE_MARK};
    SHC_TRY(listen_at(at, 0, &loopback, &at->venue.local_port));
    SHC_TRY(shc_has_network(settings) ? listen_to_other_hosts(at, settings->interface) : SHC_OK);
    SHC_TRY(shc_thread_start(&thread, "shc-meeting", serve, at));
    pthread_detach(thread);
    return SHC_OK;
}

static shc_status open_current(const shc_settings *settings)
{
    meeting *at = calloc(1, sizeof *at);
    if (at == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a meeting point");
    }
    shc_status status = start(at, settings);
    if (status == SHC_OK) {
        current = at;
    } else {
        free_meeting(at);
    }
    return status;
}

static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    current = NULL;
    holds = 0;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

shc_status shc_meeting_open(const shc_settings *settings, shc_venue *venue)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
    used_ns = shc_now_ns();
    shc_status status = current == NULL ? open_current(settings) : SHC_OK;
    if (status == SHC_OK) {
        *venue = current->venue;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void shc_meeting_hold(int change)
{
    pthread_mutex_lock(&lock);
    holds += change;
    pthread_mutex_unlock(&lock);
}
