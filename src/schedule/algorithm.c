/* The table of algorithms, and how their parts make a collective. */
#include "schedule/algorithm.h"

#include "base/error.h"
#include "schedule/compile.h"
#include "schedule/personal.h"

static const shc_algorithm *const algorithms[SHC_ALGORITHM_END] = {
    [SHC_ALGORITHM_DIRECT] = &shc_direct,
    [SHC_ALGORITHM_RING] = &shc_ring,
    [SHC_ALGORITHM_HIER] = &shc_hier,
    [SHC_ALGORITHM_LOG] = &shc_log,
};

const char *shc_algorithm_name(shc_algorithm_id id)
{
    return id == SHC_ALGORITHM_AUTO ? "auto" : algorithms[id]->name;
}

const char *shc_collective_name(shc_collective collective)
{
    static const char *const names[SHC_COLLECTIVE_END] = {
        [SHC_REDUCE_SCATTER] = "reduce_scatter",
        [SHC_ALL_GATHER] = "all_gather",
        [SHC_ALL_REDUCE] = "all_reduce",
        [SHC_BROADCAST] = "broadcast",
        [SHC_REDUCE] = "reduce",
        [SHC_GATHER] = "gather",
        [SHC_SCATTER] = "scatter",
        [SHC_ALL_TO_ALL] = "all_to_all",
    };
    return names[collective];
}

/* With one rank, or for hier with one host, nothing is left of an algorithm but direct. */
static const shc_algorithm *find(shc_algorithm_id id, const shc_placement *placement)
{
    bool degenerate = id == SHC_ALGORITHM_HIER ? placement->host_count == 1 : placement->ranks == 1;
    return degenerate ? &shc_direct : algorithms[id];
}

int shc_algorithm_peers(shc_algorithm_id id, const shc_placement *placement)
{
    int strangers = placement->ranks - placement->fewest_local;
    int peers = find(id, placement)->peers(placement);
    return peers < strangers ? peers : strangers;
}

shc_load shc_algorithm_load(shc_algorithm_id id, const shc_placement *placement,
                            shc_collective collective, const double *width)
{
    const shc_algorithm *algorithm = find(id, placement);
    if (shc_collective_is_personal(collective)) {
        return shc_personal_load(placement, collective, width);
    }
    if (!shc_collective_reduces(collective)) {
        /* A rank reads its own block twice at most before it is narrowed to the output's dtype. */
        double narrowed = width[SHC_FORM_INPUT] - width[SHC_FORM_OUTPUT];
        shc_load load = algorithm->load(placement, collective, width);
        load.memory_bytes += narrowed > 0 ? 2 * narrowed : 0;
        return load;
    }
    if (collective != SHC_ALL_REDUCE) {
        return algorithm->load(placement, collective, width);
    }
    shc_load load = algorithm->load(placement, SHC_REDUCE_SCATTER, width);
    shc_load gather = algorithm->load(placement, SHC_ALL_GATHER, width);
    load.cells += gather.cells;
    load.local_hops += gather.local_hops;
    load.network_hops += gather.network_hops;
    load.local_messages += gather.local_messages;
    load.network_messages += gather.network_messages;
    load.nic_bytes += gather.nic_bytes;
    load.numa_bytes += gather.numa_bytes;
    load.memory_bytes += gather.memory_bytes;
    return load;
}

static void write_steps(const shc_algorithm *algorithm, shc_schedule *schedule)
{
    if (shc_collective_is_personal(schedule->collective)) {
        shc_personal_write(schedule);
        return;
    }
    if (shc_collective_has_root(schedule->collective)) {
        (schedule->collective == SHC_REDUCE ? algorithm->reduce : algorithm->broadcast)(schedule);
        return;
    }
    if (algorithm->arrange != NULL) {
        algorithm->arrange(schedule);
        for (int i = 0; i < schedule->block_count; i++) {
            if (schedule->order[i] == schedule->rank) {
                schedule->own = shc_block_at(i);
            }
        }
    }
    if (schedule->status == SHC_OK && schedule->collective != SHC_ALL_GATHER) {
        algorithm->reduce_scatter(schedule);
    }
    if (schedule->status == SHC_OK && schedule->collective != SHC_REDUCE_SCATTER) {
        algorithm->all_gather(schedule,
                              schedule->collective == SHC_ALL_GATHER ? SHC_INPUT : SHC_OUTPUT);
    }
}

shc_status shc_algorithm_schedule(shc_algorithm_id id, const shc_placement *placement,
                                  shc_collective collective, int rank, int root,
                                  shc_schedule **result)
{
    static const double any_width[SHC_FORM_END] = {0};
    shc_schedule *schedule;
    SHC_TRY(shc_schedule_create(placement, collective, rank, root, &schedule));
    write_steps(find(id, placement), schedule);
    shc_status status = shc_schedule_compile(
        schedule, shc_algorithm_load(id, placement, collective, any_width).cells);
    if (status != SHC_OK) {
        shc_schedule_free(schedule);
        return status;
    }
    *result = schedule;
    return SHC_OK;
}
