/* One end of the channel: a watchdog, or the command that asks one. It belongs to one thread. */
#ifndef SHC_DIAG_STATION_H
#define SHC_DIAG_STATION_H

#include "diag/recorder/folder.h"
#include "diag/stack/symbols.h"
#include "diag/watchdog/switchboard.h"

typedef struct shc_station shc_station;

struct shc_station {
    shc_switchboard board;
    shc_contact self; /* outside a job, only `network` and `host_name` */
    shc_directory directory;
    shc_path root; /* of its host-mates' records */
    shc_symbols *symbols;

    /* The rest is a watchdog's. */
    /* Reads its own state, and adds to `hearsay` the farewells that it holds. */
    shc_status (*answer)(shc_station *station, size_t depth, shc_state *state, shc_bytes *hearsay);
    /* Waits as shc_switchboard_wait() does, and serves others meanwhile. Returns false if what the
     * station is doing itself should be given up. */
    bool (*wait)(shc_station *station, uint64_t deadline_ns);
};

static inline bool shc_station_wait(shc_station *station, uint64_t deadline_ns)
{
    if (station->wait != NULL) {
        return station->wait(station, deadline_ns);
    }
    shc_switchboard_wait(&station->board, deadline_ns);
    return true;
}

#endif
