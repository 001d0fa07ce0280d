/* The watchdogs of a made-up job, in this process. Whatever their hosts are called, they meet on
 * loopback. */
#ifndef SHC_TEST_CREW_H
#define SHC_TEST_CREW_H

#include "diag/recorder/example.h"
#include "diag/recorder/scratch.h"
#include "diag/watchdog/station.h"
#include "diag/watchdog/watchdog.h"

enum {
    MOST_MEMBERS = 100
};

typedef struct member {
    shc_watchdog *watchdog;
    shc_contact contact;
    shc_comm_entry *world;
    _Atomic(const shc_sentence *) sentence;
    _Atomic int wakes;
} member;

extern member crew[MOST_MEMBERS];
extern shc_settings crew_settings;

/* On "node" and the host's number, with "world" in its record. It knows no other rank yet. */
void start_member(int rank, int host, int world_size);

/* Tells a rank of the contacts of `count` ranks from `first` on, as a new communicator does. */
shc_status join(int rank, int first, int count);

/* Starts ranks, which all know each other. */
void start_crew(int ranks, int ranks_per_host);
void stop_crew(int ranks);

/* Outside the job, knowing no rank. */
shc_station *open_station(void);
void close_station(shc_station *station);

/* A visit ends as soon as all have answered, so only a hang takes as long as its budget. */
shc_order peek_order(void);

/* Asserts that a survey by way of rank 0 has the own word of each of these ranks, and no more. */
void assert_all_answer(int ranks);

/* A socket on loopback that refuses connections, or that takes them and never speaks. */
int open_dead_port(bool listens, uint16_t *port);

/* A blocking connection to a port of loopback. */
int connect_to(uint16_t port);

#endif
