/* The watchdog as its rank sees it: its start, what it is told, and its end. */
#include <errno.h>
#include <stdlib.h>

#include "base/domain.h"
#include "base/thread.h"
#include "diag/watchdog/parts.h"
#include "diag/watchdog/socket.h"

#define LIFELINE_NS (2 * SHC_SECOND)
#define JOIN_NAP_NS (100 * SHC_MICROSECOND)
#define EXIT_NS (10 * SHC_SECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* no watchdog's thread takes it */
static shc_watchdog *watchdogs;
static int exit_status;

/* ---- The end of the process ---- */

static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    watchdogs = NULL;
}

static void note_exit(int status, void *unused)
{
    (void)unused;
    exit_status = status & 0xff;
}

static void watch_process(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
    on_exit(note_exit, NULL);
}

static void ask_to_stop(shc_watchdog *watchdog)
{
    atomic_store(&watchdog->is_stopping, true);
    shc_switchboard_ring(&watchdog->station.board);
}

/* It frees nothing: other threads run on until the very end. */
void shc_watchdogs_exit(int status)
{
    struct timespec deadline = shc_timespec(shc_unix_ns() + EXIT_NS);
    if (pthread_mutex_timedlock(&lock, &deadline) != 0) {
        return;
    }
    for (shc_watchdog *watchdog = watchdogs; watchdog != NULL; watchdog = watchdog->next) {
        if (watchdog->recorder->record->presence.life == SHC_LIFE_IN_JOB) {
            shc_recorder_set_life(watchdog->recorder, SHC_LIFE_EXITED, status);
        }
        ask_to_stop(watchdog);
    }
    for (shc_watchdog *watchdog = watchdogs; watchdog != NULL; watchdog = watchdog->next) {
        watchdog->has_stopped =
            watchdog->has_stopped || pthread_timedjoin_np(watchdog->thread, NULL, &deadline) == 0;
        shc_recorder_tidy(watchdog->recorder);
    }
    pthread_mutex_unlock(&lock);
}

/* A destructor, since the program's own exit handlers may still destroy communicators. */
__attribute__((destructor)) static void say_farewell(void)
{
    shc_watchdogs_exit(exit_status);
}

/* ---- Its start ---- */

static void note_trouble(shc_watchdog *watchdog, const char *consequence)
{
    if (watchdog->trouble[0] == '\0') {
        shc_set_error("%s. %s", shc_last_error(), consequence);
        shc_copy_text(watchdog->trouble, sizeof watchdog->trouble, shc_last_error());
    }
}

static shc_status listen_at(shc_watchdog *watchdog, int place, const struct in6_addr *address,
                            uint16_t *port)
{
    int fd = shc_socket_listen(address, port);
    if (fd < 0) {
        return shc_fail(SHC_ERR_SYSTEM, "its watchdog cannot listen on a TCP port: %s",
                        strerror(errno));
    }
    atomic_store(&watchdog->station.board.listeners[place], fd);
    shc_switchboard_ring(&watchdog->station.board);
    return SHC_OK;
}

static void listen_to_other_hosts(shc_watchdog *watchdog)
{
    shc_contact *contact = &watchdog->contact;
    bool has_one_address = watchdog->interface[0] != '\0';
    watchdog->has_tried_network = true;
    shc_status status = shc_contact_find_addresses(contact, watchdog->interface);
    if (status == SHC_OK) {
        contact->address_count = has_one_address ? 1 : contact->address_count;
        status =
            listen_at(watchdog, 1, has_one_address ? contact->addresses : NULL, &contact->port);
    }
    if (status != SHC_OK) {
        note_trouble(watchdog, "Reports may not see past its host");
    }
}

static shc_status open_channel(shc_watchdog *watchdog, const shc_watchdog_config *config)
{
    shc_contact *contact = &watchdog->contact;
    shc_domain domain = shc_own_domain();
    SHC_TRY(shc_switchboard_open(&watchdog->station.board));
    *contact = (shc_contact){
        .job = config->job,
        .host = shc_hash_text(shc_hash_word(domain.kernel, domain.processes), config->host_name),
        .network = shc_own_network(),
        .born_unix_ns = shc_unix_ns(),
        .rank = config->rank};
    memcpy(contact->secret, watchdog->station.board.secret, sizeof contact->secret);
    shc_copy_text(contact->host_name, sizeof contact->host_name, config->host_name);
    SHC_TRY(shc_random(&contact->token, sizeof contact->token));
    struct in6_addr loopback = shc_loopback();
    if (listen_at(watchdog, 0, &loopback, &contact->local_port) != SHC_OK) {
        note_trouble(watchdog, "Reports will have no stacks, and may be late");
    }
    if (config->spans_networks) {
        listen_to_other_hosts(watchdog);
    }
    watchdog->station.self = *contact;
    return SHC_OK;
}

static shc_status open_record(shc_watchdog *watchdog, const shc_settings *settings)
{
    const shc_contact *contact = &watchdog->contact;
    shc_identity identity = shc_contact_identity(contact);
    SHC_TRY(shc_recorder_open(&identity, settings->dir, &watchdog->recorder));
    if (!watchdog->recorder->is_in_folder) {
        note_trouble(watchdog, "Its record will not outlive it: set SHC_DIR to another folder");
    }
    shc_door door = {.secret = {contact->secret[0], contact->secret[1]},
                     .port = contact->local_port};
    SHC_RECORDER_PUT(watchdog->recorder->record->door, door);
    watchdog->station.root = watchdog->recorder->root;
    return SHC_OK;
}

static shc_status start(shc_watchdog *watchdog, const shc_watchdog_config *config)
{
    const shc_settings *settings = config->settings;
    watchdog->sentence = config->sentence;
    watchdog->wake = config->wake;
    watchdog->context = config->context;
    shc_copy_text(watchdog->interface, sizeof watchdog->interface, settings->interface);
    shc_copy_text(watchdog->report_path, sizeof watchdog->report_path, settings->report);
    shc_make_absolute(watchdog->report_path, sizeof watchdog->report_path);
    SHC_TRY(open_channel(watchdog, config));
    SHC_TRY(open_record(watchdog, settings));
    return shc_thread_start(&watchdog->thread, "shc-watchdog", shc_watchdog_thread, watchdog);
}

static void free_watchdog(shc_watchdog *watchdog)
{
    if (watchdog->recorder != NULL) {
        shc_recorder_close(watchdog->recorder);
    }
    shc_switchboard_close(&watchdog->station.board);
    shc_symbols_free(watchdog->station.symbols);
    free(watchdog->station.directory.contacts);
    while (watchdog->sentences != NULL) {
        shc_sentence *sentence = watchdog->sentences;
        watchdog->sentences = sentence->earlier;
        free(sentence);
    }
    free(watchdog);
}

shc_status shc_watchdog_start(const shc_watchdog_config *config, shc_watchdog **result)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_process);
    shc_watchdog *watchdog = calloc(1, sizeof *watchdog);
    if (watchdog == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a watchdog");
    }
    shc_status status = start(watchdog, config);
    if (status != SHC_OK) {
        free_watchdog(watchdog);
        return status;
    }
    pthread_mutex_lock(&lock);
    watchdog->next = watchdogs;
    watchdogs = watchdog;
    pthread_mutex_unlock(&lock);
    *result = watchdog;
    return SHC_OK;
}

bool shc_watchdog_stop(shc_watchdog *watchdog)
{
    if (watchdog == NULL) {
        return true;
    }
    pthread_mutex_lock(&lock);
    shc_watchdog **link = &watchdogs;
    while (*link != watchdog) {
        link = &(*link)->next;
    }
    *link = watchdog->next;
    pthread_mutex_unlock(&lock);
    if (!watchdog->has_stopped) {
        shc_recorder_set_life(watchdog->recorder, SHC_LIFE_LEFT, 0);
        ask_to_stop(watchdog);
        struct timespec deadline = shc_timespec(shc_unix_ns() + EXIT_NS);
        if (pthread_timedjoin_np(watchdog->thread, NULL, &deadline) != 0) {
            pthread_detach(watchdog->thread);
            return false;
        }
    }
    free_watchdog(watchdog);
    return true;
}

/* ---- What it is told ---- */

shc_recorder *shc_watchdog_recorder(const shc_watchdog *watchdog)
{
    return watchdog->recorder;
}

uint64_t shc_watchdog_cpu_ns(const shc_watchdog *watchdog)
{
    clockid_t clock;
    return pthread_getcpuclockid(watchdog->thread, &clock) == 0 ? shc_clock_ns(clock) : 0;
}

shc_contact shc_watchdog_contact(shc_watchdog *watchdog, bool spans_networks)
{
    pthread_mutex_lock(&lock);
    if (spans_networks && !watchdog->has_tried_network) {
        listen_to_other_hosts(watchdog);
    }
    shc_contact contact = watchdog->contact;
    pthread_mutex_unlock(&lock);
    return contact;
}

void shc_roster_release(shc_roster *roster)
{
    if (atomic_exchange(&roster->is_released, true)) {
        free(roster->contacts);
        free(roster);
    }
}

/* Returns false if the next rank is known to be out of reach. */
static bool hand_over(shc_watchdog *watchdog, shc_roster *roster, bool waits)
{
    uint64_t deadline_ns = shc_now_ns() + (waits ? 2 * LIFELINE_NS : 0);
    roster->deadline_ns = shc_now_ns() + LIFELINE_NS;
    roster->link = atomic_load(&watchdog->new_rosters);
    while (!atomic_compare_exchange_weak(&watchdog->new_rosters, &roster->link, roster)) {
    }
    shc_switchboard_ring(&watchdog->station.board);
    struct timespec nap = shc_timespec(JOIN_NAP_NS);
    while (!atomic_load(&roster->is_released) && shc_now_ns() < deadline_ns) {
        nanosleep(&nap, NULL);
    }
    bool is_unreachable = atomic_load(&roster->is_released) && roster->is_unreachable;
    shc_roster_release(roster);
    return !is_unreachable;
}

shc_status shc_watchdog_join(shc_watchdog *watchdog, shc_contact *contacts, size_t count,
                             size_t next)
{
    shc_roster *roster = malloc(sizeof *roster);
    if (roster == NULL) {
        free(contacts);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for its watchdog");
    }
    shc_contact to = contacts[next];
    *roster = (shc_roster){.contacts = contacts, .count = count, .next = to};

    pthread_mutex_lock(&lock);
    bool waits = watchdog->trouble[0] == '\0'; /* a firewall is to cost time only once */
    pthread_mutex_unlock(&lock);
    bool is_reached = hand_over(watchdog, roster, waits);

    pthread_mutex_lock(&lock);
    if (!is_reached && to.local_port != 0 &&
        (to.port != 0 || to.network == watchdog->contact.network)) {
        char addresses[256]; /* a rank that has no port says why itself */
        shc_dial_describe(&watchdog->contact, &to, addresses, sizeof addresses);
        shc_set_error("its watchdog cannot reach that of rank %d (%s) at %s", to.rank, to.host_name,
                      addresses);
        note_trouble(
            watchdog,
            "Reports may not see past its host: look for a firewall, or set SHC_INTERFACE");
    }
    shc_status status =
        watchdog->trouble[0] == '\0' ? SHC_OK : shc_fail(SHC_ERR_SYSTEM, "%s", watchdog->trouble);
    pthread_mutex_unlock(&lock);
    return status;
}

void shc_watchdog_alert(shc_watchdog *watchdog, uint64_t since_ns)
{
    uint64_t known_ns = atomic_load(&watchdog->alert_ns);
    while (known_ns < since_ns &&
           !atomic_compare_exchange_weak(&watchdog->alert_ns, &known_ns, since_ns)) {
    }
    shc_switchboard_ring(&watchdog->station.board);
}

uint64_t shc_watchdog_looked_ns(const shc_watchdog *watchdog)
{
    return watchdog->duty == SHC_DUTY_NONE ? watchdog->looked_ns : 0;
}

void shc_watchdog_excuse(shc_watchdog *watchdog)
{
    atomic_store(&watchdog->wants_will, true);
    shc_switchboard_ring(&watchdog->station.board);
}
