/* Starts watchdogs, and calls them. */
#include "diag/watchdog/crew.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

#include "diag/watchdog/status.h"

member crew[MOST_MEMBERS];
shc_settings crew_settings = {.dir = RECORDS};

static void count_wake(void *context)
{
    ((member *)context)->wakes++;
}

void start_member(int rank, int host, int world_size)
{
    member *self = &crew[rank];
    char host_name[32];
    snprintf(host_name, sizeof host_name, "node%d", host);
    shc_watchdog_config config = {.settings = &crew_settings,
                                  .job = 1,
                                  .rank = rank,
                                  .host_name = host_name,
                                  .sentence = &self->sentence,
                                  .wake = count_wake,
                                  .context = self};
    *self = (member){0};
    assert_ok(shc_watchdog_start(&config, &self->watchdog));
    self->contact = shc_watchdog_contact(self->watchdog, false);
    shc_comm_facts facts = example_facts(EXAMPLE_WORLD, "world", world_size);
    self->world = shc_recorder_add_comm(shc_watchdog_recorder(self->watchdog), &facts);
}

shc_status join(int rank, int first, int count)
{
    shc_contact *contacts = calloc((size_t)count, sizeof *contacts);
    for (int i = 0; i < count; i++) {
        contacts[i] = crew[first + i].contact;
    }
    return shc_watchdog_join(crew[rank].watchdog, contacts, (size_t)count,
                             (size_t)((rank - first + 1) % count));
}

void start_crew(int ranks, int ranks_per_host)
{
    for (int rank = 0; rank < ranks; rank++) {
        start_member(rank, rank / ranks_per_host, ranks);
    }
    for (int rank = 0; rank < ranks; rank++) {
        assert_ok(join(rank, 0, ranks));
    }
}

void stop_crew(int ranks)
{
    for (int rank = 0; rank < ranks; rank++) {
        shc_watchdog_stop(crew[rank].watchdog);
        crew[rank].watchdog = NULL;
    }
}

shc_station *open_station(void)
{
    static shc_station station;
    station = (shc_station){
        .self = {.network = shc_own_network(), .rank = MOST_MEMBERS, .host_name = "outside"}};
    assert_ok(shc_switchboard_open(&station.board));
    return &station;
}

void close_station(shc_station *station)
{
    shc_switchboard_close(&station->board);
    free(station->directory.contacts);
}

shc_order peek_order(void)
{
    return (shc_order){
        .kind = SHC_ORDER_PEEK, .leader = -1, .depth = 4, .budget_ns = SHC_LONGEST_BUDGET_NS};
}

void assert_all_answer(int ranks)
{
    const shc_recorder *recorder = shc_watchdog_recorder(crew[0].watchdog);
    shc_survey survey;
    assert_ok(shc_status_survey(&recorder->identity, &recorder->record->door, false, &survey));
    ck_assert_uint_eq(survey.count, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        const shc_state_head *head = &survey.states[rank].head;
        ck_assert(head->source == SHC_SOURCE_ITSELF &&
                  head->identity.token == crew[rank].contact.token);
    }
    shc_survey_free(&survey);
}

static struct sockaddr_in loopback_at(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int open_dead_port(bool listens, uint16_t *port)
{
    struct sockaddr_in address = loopback_at(0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
              getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0 &&
              (!listens || listen(fd, SOMAXCONN) == 0));
    *port = ntohs(address.sin_port);
    return fd;
}

int connect_to(uint16_t port)
{
    struct sockaddr_in address = loopback_at(port);
    struct timeval patience = {.tv_sec = PATIENCE_NS / SHC_SECOND};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
              connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}
