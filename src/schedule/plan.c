/* The cost model, and the cutting of blocks into slices. */
#include "schedule/plan.h"

#include "base/clock.h"
#include "base/dtype.h"
#include "base/error.h"
#include "schedule/one_hop.h"

/* Round figures for a server of today. Only their ratios matter, and only near a tie. The model
 * uses nothing but the four basic operations, so that every rank computes the same bits. */
static const double LOCAL_HOP_SECONDS = 0.3e-6;
static const double LOCAL_MESSAGE_SECONDS = 0.1e-6;
/* These five hold where neither a setting nor the hardware says otherwise. */
static const double NIC_BYTES_PER_S = 1.25e9;
static const double NETWORK_HOP_SECONDS = 10e-6;
static const double NETWORK_MESSAGE_SECONDS = 2e-6;
static const double MEMORY_BYTES_PER_S = 20e9;
static const double NUMA_BYTES_PER_S = 30e9;
/* More than a few flows from one NIC collide in switches. This much is lost each time their number
 * doubles. */
static const int FREE_FANOUT = 4;
static const double FANOUT_LOSS = 0.05;

enum {
    LEAST_LANE_BYTES = 1 << 20,
    /* Ample for 4,096 ranks. In larger jobs, what does not fit gives way to ring. */
    MOST_LANE_BYTES = 8 << 20,
    /* A slice stays in cache between its writer and its reader. */
    LOCAL_SLICE_BYTES = 128 * 1024,
    /* A large all-gather only copies, and is up to 1.5 times as fast in longer slices, as long as
     * each lane still gets two waves, and this many slices fit in the host's cache. */
    GATHER_SLICES_IN_CACHE = 64,
    /* With its header, a slice fits Open MPI's eager limit over TCP, and so needs no handshake. */
    NETWORK_SLICE_BYTES = 63 * 1024,
    /* The wire idles while hosts work on the first wave or the last. So a call gets this many
     * waves, as long as that leaves slices against which a header and a packet are small. */
    OVERLAPPED_WAVES = 20,
    LEAST_NETWORK_SLICE_BYTES = 16 * 1024,
    /* A GPU's step costs a launch and a poll, some tens of microseconds in all. */
    GPU_LOCAL_SLICE_BYTES = 4 << 20,
    GPU_NETWORK_SLICE_BYTES = 1 << 20,
    LEAST_GPU_NETWORK_SLICE_BYTES = 128 * 1024,
    /* Slices and blocks start on a cache line where the buffer does. */
    ALIGNED_ELEMENTS = SHC_CACHE_LINE,
};

static shc_figure first_known(double set, double detected, double assumed)
{
    return set > 0        ? (shc_figure){set, SHC_ORIGIN_SET}
           : detected > 0 ? (shc_figure){detected, SHC_ORIGIN_DETECTED}
                          : (shc_figure){assumed, SHC_ORIGIN_ASSUMED};
}

shc_speeds shc_plan_speeds(const shc_placement *placement, const shc_settings *settings)
{
    /* One core cannot use the whole bandwidth of a large node. */
    double share = placement->memory_bytes_per_s;
    return (shc_speeds){
        .nic_bytes_per_s = first_known((double)settings->link_bits_per_s / 8,
                                       placement->nic_bytes_per_s, NIC_BYTES_PER_S),
        .hop_seconds = first_known(shc_seconds(settings->link_latency_ns), 0, NETWORK_HOP_SECONDS),
        .message_seconds =
            first_known(shc_seconds(settings->link_overhead_ns), 0, NETWORK_MESSAGE_SECONDS),
        .memory_bytes_per_s =
            first_known((double)settings->memory_bits_per_s / 8,
                        share < MEMORY_BYTES_PER_S ? share : 0, MEMORY_BYTES_PER_S),
        .numa_bytes_per_s = first_known((double)settings->numa_bits_per_s / 8,
                                        placement->numa_bytes_per_s, NUMA_BYTES_PER_S),
    };
}

/* No schedule has much more than 8 cells a rank, which leaves each a header and a line. */
static size_t ample_lane_bytes(int ranks)
{
    return shc_max(LEAST_LANE_BYTES, (size_t)ranks * 2048);
}

size_t shc_lane_bytes(int ranks, const shc_settings *settings)
{
    bool may_use_ring = settings->algorithm == SHC_ALGORITHM_RING ||
                        (settings->algorithm == SHC_ALGORITHM_AUTO && !settings->fixed_order);
    size_t bytes = shc_min(ample_lane_bytes(ranks), may_use_ring ? MOST_LANE_BYTES : SIZE_MAX);
    return settings->slices == SHC_SLICES_GPU ? shc_max(bytes, MOST_LANE_BYTES) : bytes;
}

size_t shc_track_lane_bytes(const shc_settings *settings)
{
    return settings->slices == SHC_SLICES_GPU ? GPU_NETWORK_SLICE_BYTES : LOCAL_SLICE_BYTES;
}

size_t shc_scratch_bytes(int ranks, const shc_settings *settings)
{
    return SHC_LANES * shc_lane_bytes(ranks, settings) +
           shc_track_lane_bytes(settings) * 2 * SHC_TRACKS * SHC_TRACK_LANES;
}

static bool cells_fit(int cells, size_t lane_bytes)
{
    return (size_t)cells * (SHC_CELL_HEADER_BYTES + SHC_CACHE_LINE) <= lane_bytes;
}

size_t shc_all_reduce_block_elements(size_t elements, int ranks)
{
    return shc_min(elements,
                   shc_round_up(shc_divide_up(elements, (size_t)ranks), ALIGNED_ELEMENTS));
}

/* The dtype in which a partial result loses nothing that the accumulator has. */
static shc_dtype partial_dtype(const shc_task *task)
{
    if (!shc_collective_reduces(task->collective) || task->op == SHC_MIN || task->op == SHC_MAX) {
        return task->dtype;
    }
    if (!shc_dtype_is_float(task->dtype)) {
        return task->op == SHC_AVG ? SHC_I64 : task->dtype;
    }
    return shc_dtype_is_half(task->dtype) ? SHC_F32 : task->dtype;
}

static void choose_dtypes(shc_plan *plan, const shc_settings *settings, const shc_task *task)
{
    /* A host's sum is rounded only to what the result will be rounded to anyway. */
    bool narrow = shc_dtype_is_half(task->dtype) && task->output_dtype == task->dtype &&
                  task->op != SHC_PROD && !settings->fp32_partials;
    plan->dtypes[SHC_FORM_INPUT] = task->dtype;
    plan->dtypes[SHC_FORM_PARTIAL] = partial_dtype(task);
    plan->dtypes[SHC_FORM_HOST_SUM] = narrow ? task->dtype : partial_dtype(task);
    plan->dtypes[SHC_FORM_OUTPUT] = task->output_dtype;
}

/* The widest element that the algorithm keeps in a cell. */
static size_t cell_element_bytes(const shc_plan *plan)
{
    shc_form sum = plan->algorithm == SHC_ALGORITHM_DIRECT ? SHC_FORM_INPUT
                   : plan->algorithm == SHC_ALGORITHM_HIER ? SHC_FORM_HOST_SUM
                                                           : SHC_FORM_PARTIAL;
    return shc_max(shc_dtype_bytes(plan->dtypes[sum]),
                   shc_dtype_bytes(plan->dtypes[SHC_FORM_OUTPUT]));
}

static size_t wanted_slice_bytes(const shc_placement *placement, const shc_settings *settings,
                                 shc_collective collective, size_t block_bytes)
{
    bool is_for_gpu = settings->slices == SHC_SLICES_GPU;
    if (placement->host_count == 1 && !is_for_gpu && collective == SHC_ALL_GATHER) {
        size_t most = (size_t)placement->locations[0].cache_bytes / GATHER_SLICES_IN_CACHE;
        return shc_max(shc_min(block_bytes / SHC_LANES / 2, most), LOCAL_SLICE_BYTES);
    }
    if (placement->host_count == 1) {
        return is_for_gpu ? GPU_LOCAL_SLICE_BYTES : LOCAL_SLICE_BYTES;
    }
    if (is_for_gpu) {
        return shc_min(shc_max(block_bytes / OVERLAPPED_WAVES, LEAST_GPU_NETWORK_SLICE_BYTES),
                       GPU_NETWORK_SLICE_BYTES);
    }
    size_t overlapping = shc_max(block_bytes / OVERLAPPED_WAVES, LEAST_NETWORK_SLICE_BYTES);
    return placement->most_local > 1 ? shc_min(overlapping, NETWORK_SLICE_BYTES)
                                     : NETWORK_SLICE_BYTES;
}

static void cut_into_waves(shc_plan *plan, size_t wanted_bytes, size_t lane_bytes,
                           size_t block_elements)
{
    size_t element_bytes = shc_max(cell_element_bytes(plan), 1);
    size_t room = lane_bytes / shc_max((size_t)plan->load.cells, 1);
    room = room / SHC_CACHE_LINE * SHC_CACHE_LINE - SHC_CELL_HEADER_BYTES;
    size_t most = shc_min(room, wanted_bytes) / element_bytes;
    size_t unit = most < ALIGNED_ELEMENTS ? 1 : ALIGNED_ELEMENTS;
    most -= most % unit;

    /* Equal slices, and not full ones followed by a stub. */
    size_t elements = shc_max(block_elements, 1);
    size_t even = shc_divide_up(elements, shc_divide_up(elements, most));
    plan->slice_elements = shc_min(shc_max(shc_round_up(even, unit), 1), elements);
    plan->waves = shc_divide_up(elements, plan->slice_elements);
    plan->cell_bytes =
        SHC_CELL_HEADER_BYTES + shc_round_up(plan->slice_elements * element_bytes, SHC_CACHE_LINE);
}

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static double smaller(double a, double b)
{
    return a < b ? a : b;
}

static shc_cost estimate(const shc_plan *plan, const shc_speeds *speeds, const shc_task *task)
{
    const shc_load *load = &plan->load;
    double elements = (double)task->block_elements;
    double nic_rate = speeds->nic_bytes_per_s.value;
    double memory_rate = speeds->memory_bytes_per_s.value;
    double congestion = 1;
    for (int flows = FREE_FANOUT; flows < load->network_fanout; flows *= 2) {
        congestion += FANOUT_LOSS;
    }
    shc_cost cost = {
        .latency =
            load->local_hops * LOCAL_HOP_SECONDS + load->network_hops * speeds->hop_seconds.value,
        .messages = (double)plan->waves * (load->local_messages * LOCAL_MESSAGE_SECONDS +
                                           load->network_messages * speeds->message_seconds.value),
        .nic = elements * load->nic_bytes * congestion / nic_rate,
        .numa = elements * load->numa_bytes / speeds->numa_bytes_per_s.value,
        .memory = elements * load->memory_bytes / memory_rate,
    };
    if (shc_collective_has_root(task->collective)) {
        /* Data flows one way, so the chain fills once, with a slice stored at each hop. */
        double slice_bytes = (double)(plan->slice_elements * shc_dtype_bytes(task->dtype));
        cost.latency +=
            slice_bytes * (load->local_hops * 2 / memory_rate + load->network_hops / nic_rate);
    } else {
        /* A lane takes its next wave only when the last has come all the way. */
        cost.latency *= (double)shc_divide_up(plan->waves, SHC_LANES);
        /* One wave's work within hosts has nothing on the wire to overlap with, or the reverse. */
        cost.latency += smaller(cost.nic, larger(cost.numa, cost.memory)) / (double)plan->waves;
    }
    cost.total = cost.latency + cost.messages + larger(cost.nic, larger(cost.numa, cost.memory));
    return cost;
}

static bool is_pair(const shc_placement *placement)
{
    return placement->ranks == 2 && placement->host_count == 1;
}

/* Fills in all that follows from the plan's algorithm. */
static shc_plan complete(shc_plan plan, const shc_placement *placement,
                         const shc_settings *settings, const shc_task *task)
{
    plan.slices = (shc_slicing)settings->slices;
    plan.trades_scratch = is_pair(placement) && plan.algorithm == SHC_ALGORITHM_DIRECT &&
                          task->collective <= SHC_ALL_REDUCE;
    choose_dtypes(&plan, settings, task);
    double width[SHC_FORM_END];
    for (int form = 0; form < SHC_FORM_END; form++) {
        width[form] = (double)shc_dtype_bytes(plan.dtypes[form]);
    }
    plan.load = plan.is_one_hop
                    ? shc_one_hop_load(placement, width)
                    : shc_algorithm_load(plan.algorithm, placement, task->collective, width);
    size_t lane_bytes = shc_lane_bytes(placement->ranks, settings);
    if (!cells_fit(plan.load.cells, lane_bytes)) {
        lane_bytes = ample_lane_bytes(placement->ranks); /* it runs only if it is forced */
    }
    size_t block_bytes = task->block_elements * cell_element_bytes(&plan);
    cut_into_waves(&plan, wanted_slice_bytes(placement, settings, task->collective, block_bytes),
                   lane_bytes, task->block_elements);
    shc_speeds speeds = shc_plan_speeds(placement, settings);
    plan.cost = estimate(&plan, &speeds, task);
    return plan;
}

shc_plan shc_plan_with(shc_algorithm_id algorithm, const shc_placement *placement,
                       const shc_settings *settings, const shc_task *task)
{
    shc_plan plan = complete((shc_plan){.algorithm = algorithm}, placement, settings, task);
    if (algorithm != SHC_ALGORITHM_DIRECT || task->collective != SHC_ALL_REDUCE ||
        !shc_one_hop_suits(placement)) {
        return plan;
    }
    shc_plan one_hop =
        complete((shc_plan){.algorithm = algorithm, .is_one_hop = true}, placement, settings, task);
    return one_hop.cost.total < plan.cost.total ? one_hop : plan;
}

shc_status shc_plan_schedule(const shc_plan *plan, const shc_placement *placement,
                             shc_collective collective, int rank, int root, shc_schedule **result)
{
    return plan->is_one_hop
               ? shc_one_hop_schedule(placement, rank, result)
               : shc_algorithm_schedule(plan->algorithm, placement, collective, rank, root, result);
}

shc_plan shc_plan_message(const shc_settings *settings, bool is_remote, shc_dtype dtype,
                          size_t elements)
{
    shc_plan plan = {.algorithm = SHC_ALGORITHM_DIRECT,
                     .slices = (shc_slicing)settings->slices,
                     .dtypes = {dtype, dtype, dtype, dtype},
                     .load.cells = 1};
    bool is_eager = is_remote && settings->slices != SHC_SLICES_GPU;
    cut_into_waves(&plan, is_eager ? NETWORK_SLICE_BYTES : SIZE_MAX, shc_track_lane_bytes(settings),
                   elements);
    return plan;
}

/* Ring and log stay far below the bound even with a million ranks, so only hier gives way. */
static bool hier_has_few_peers(const shc_placement *placement)
{
    return shc_algorithm_peers(SHC_ALGORITHM_HIER, placement) +
               shc_algorithm_peers(SHC_ALGORITHM_RING, placement) +
               shc_algorithm_peers(SHC_ALGORITHM_LOG, placement) <=
           SHC_MOST_PEERS;
}

bool shc_plan_allows(shc_algorithm_id algorithm, const shc_placement *placement,
                     const shc_settings *settings, shc_collective collective)
{
    if (settings->algorithm != SHC_ALGORITHM_AUTO) {
        return algorithm == settings->algorithm;
    }
    if (shc_collective_is_personal(collective)) {
        return algorithm == SHC_ALGORITHM_DIRECT;
    }
    static const double any_width[SHC_FORM_END] = {0};
    if (!cells_fit(shc_algorithm_load(algorithm, placement, collective, any_width).cells,
                   shc_lane_bytes(placement->ranks, settings))) {
        return false;
    }
    bool fixes_order = settings->fixed_order && shc_collective_reduces(collective);
    if (algorithm == SHC_ALGORITHM_DIRECT) {
        return placement->host_count == 1;
    }
    if (algorithm == SHC_ALGORITHM_HIER) {
        return placement->host_count > 1 && (fixes_order || hier_has_few_peers(placement));
    }
    /* Two host-mates can do nothing but the direct exchange, whatever it is called. */
    return placement->ranks > 1 && !is_pair(placement) && !fixes_order;
}

shc_plan shc_plan_choose(const shc_placement *placement, const shc_settings *settings,
                         const shc_task *task)
{
    shc_plan best = {.algorithm = SHC_ALGORITHM_AUTO};
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        if (shc_plan_allows(id, placement, settings, task->collective)) {
            shc_plan plan = shc_plan_with(id, placement, settings, task);
            if (best.algorithm == SHC_ALGORITHM_AUTO || plan.cost.total < best.cost.total) {
                best = plan;
            }
        }
    }
    return best;
}

shc_status shc_plan_check_settings(const shc_settings *settings)
{
    if (settings->fixed_order &&
        (settings->algorithm == SHC_ALGORITHM_RING || settings->algorithm == SHC_ALGORITHM_LOG)) {
        return shc_fail(
            SHC_ERR_ARGUMENT,
            "SHC_FIXED_ORDER cannot hold with SHC_ALGORITHM=%s, whose order of additions "
            "depends on the block: unset one of them",
            shc_algorithm_name((shc_algorithm_id)settings->algorithm));
    }
    return SHC_OK;
}
