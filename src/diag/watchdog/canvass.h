/* Visits that a station starts itself, and waits for. Each returns SHC_ERR_STATE if its station
 * tells it to give up. */
#ifndef SHC_DIAG_CANVASS_H
#define SHC_DIAG_CANVASS_H

#include "diag/watchdog/station.h"

/* Adds the states of those ranks to the survey, and sorts it. With NULL `ranks`, of all that the
 * station knows. `via` may be NULL, or a rank that is to make the visit in the station's place. */
shc_status shc_canvass(shc_station *station, const shc_order *order, const int *ranks, size_t count,
                       const shc_contact *via, shc_survey *survey);

/* Fills an empty survey with the whole job. Ranks that share no communicator with the station are
 * found through those that do. */
shc_status shc_canvass_job(shc_station *station, const shc_order *order, const shc_contact *via,
                           shc_survey *survey);

/* Tries the hosts that did not answer once more, by way of one that did. */
shc_status shc_canvass_detour(shc_station *station, const shc_order *order, shc_survey *survey);

/* Adds all that `contact` knows to the station's directory. */
shc_status shc_canvass_contacts(shc_station *station, const shc_contact *contact);

/* How long a survey of that station's job may take, and how many calls it should ask for. */
#define SHC_STACKS_TAKE_LONGER 4 /* by this factor */
uint64_t shc_canvass_budget_ns(const shc_station *station);
uint32_t shc_canvass_depth(const shc_station *station, size_t most);

#endif
