/* Builds one rank's schedules, and counts their peers and their memory. */
#include "engine/footprint.h"

#include <stdlib.h>

#include "diag/watchdog/contact.h"
#include "engine/comm.h"
#include "schedule/one_hop.h"

typedef struct tally {
    const shc_placement *placement;
    int rank;
    int roots;
    bool *is_peer; /* by rank */
    shc_footprint *sum;
} tally;

/* For each rank: its place, its rank in the job, its address, its watchdog's contact, and where its
 * block ends in each lane's wave. */
static size_t table_bytes(int ranks)
{
    size_t each =
        sizeof(int) + sizeof(shc_address) + sizeof(shc_contact) + SHC_LANES * sizeof(size_t);
    return sizeof(shc_comm) + shc_placement_bytes(ranks) + (size_t)ranks * each;
}

static size_t program_bytes(const shc_schedule *schedule)
{
    size_t programs =
        schedule->collective == SHC_BROADCAST ? (size_t)schedule->placement->ranks : 1;
    size_t lane_bytes = (size_t)schedule->value_count * sizeof(shc_view) +
                        (size_t)schedule->transfer_count * sizeof(shc_transfer);
    return programs * sizeof(shc_program) + shc_schedule_bytes(schedule) + SHC_LANES * lane_bytes +
           shc_program_input_room(schedule) * sizeof(shc_kernel_input);
}

static shc_status count_schedule(tally *t, shc_algorithm_id id, shc_collective collective, int root)
{
    shc_schedule *schedule;
    SHC_TRY(shc_algorithm_schedule(id, t->placement, collective, t->rank, root, &schedule));
    for (const shc_step *step = schedule->steps; step < schedule->steps + schedule->step_count;
         step++) {
        if (step->remote && !t->is_peer[step->peer]) {
            t->is_peer[step->peer] = true;
            t->sum->peers++;
        }
    }
    t->sum->schedule_bytes += root == 0 ? program_bytes(schedule) : 0;
    shc_schedule_free(schedule);
    return SHC_OK;
}

static shc_status count_one_hop(tally *t)
{
    shc_schedule *schedule;
    SHC_TRY(shc_one_hop_schedule(t->placement, t->rank, &schedule));
    t->sum->schedule_bytes += program_bytes(schedule);
    shc_schedule_free(schedule);
    return SHC_OK;
}

static shc_status count_all(tally *t, const shc_settings *settings)
{
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        for (shc_collective collective = 0; collective < SHC_CORE_COLLECTIVES; collective++) {
            int roots = collective == SHC_BROADCAST ? t->roots : 1;
            bool competes = shc_plan_allows(id, t->placement, settings, collective);
            for (int root = 0; competes && root < roots; root++) {
                SHC_TRY(count_schedule(t, id, collective, root));
            }
        }
    }
    bool is_direct = shc_plan_allows(SHC_ALGORITHM_DIRECT, t->placement, settings, SHC_ALL_REDUCE);
    return is_direct && shc_one_hop_suits(t->placement) ? count_one_hop(t) : SHC_OK;
}

static shc_status count(const shc_placement *placement, const shc_settings *settings, int rank,
                        int roots, shc_footprint *footprint)
{
    int ranks = placement->ranks;
    int mates = placement->hosts[placement->seats[rank].host].size;
    *footprint = (shc_footprint){
        .shared_bytes = shc_shm_segment_bytes(mates, shc_scratch_bytes(ranks, settings)),
        .table_bytes = table_bytes(ranks)};
    tally t = {placement, rank, roots, calloc((size_t)ranks, sizeof(bool)), footprint};
    shc_status status = t.is_peer != NULL
                            ? count_all(&t, settings)
                            : shc_fail(SHC_ERR_MEMORY, "out of memory for %d ranks' peers", ranks);
    free(t.is_peer);
    return status;
}

shc_status shc_footprint_of(const shc_placement *placement, const shc_settings *settings, int rank,
                            shc_footprint *footprint)
{
    return count(placement, settings, rank, placement->ranks, footprint);
}

shc_status shc_footprint_bytes(const shc_placement *placement, const shc_settings *settings,
                               int rank, size_t *bytes)
{
    shc_footprint footprint;
    SHC_TRY(count(placement, settings, rank, 1, &footprint));
    *bytes = footprint.shared_bytes + footprint.table_bytes + footprint.schedule_bytes;
    return SHC_OK;
}

shc_status shc_footprint_exports(const shc_placement *placement, shc_algorithm_id id,
                                 shc_collective collective, int rank, shc_exports *exports)
{
    shc_schedule *schedule;
    SHC_TRY(shc_algorithm_schedule(id, placement, collective, rank, 0, &schedule));
    *exports = (shc_exports){0};
    for (const shc_step *step = schedule->steps; step < schedule->steps + schedule->step_count;
         step++) {
        if (step->kind == SHC_STEP_SEND && step->remote) {
            const shc_value *value = &schedule->values[step->value];
            exports->blocks[value->form] += (size_t)value->blocks.count;
        }
    }
    shc_schedule_free(schedule);
    return SHC_OK;
}
