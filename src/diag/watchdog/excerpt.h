/* What a station says of one rank, in answer to an order. Each packs a state into `to`. */
#ifndef SHC_DIAG_EXCERPT_H
#define SHC_DIAG_EXCERPT_H

#include "diag/watchdog/station.h"

void shc_excerpt_put_own(shc_bytes *to, shc_station *station, const shc_order *order);

/* From a host-mate's record. Returns false if that cannot be read, or if the mate may yet speak for
 * itself and this is not the `last_chance`. */
bool shc_excerpt_put_mate(shc_bytes *to, shc_station *station, const shc_order *order,
                          const shc_contact *mate, bool last_chance);

void shc_excerpt_put_silence(shc_bytes *to, const shc_station *station, const shc_contact *contact,
                             shc_source source);

#endif
