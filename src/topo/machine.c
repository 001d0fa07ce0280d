/* Where on a machine a rank sits. Loading lays out a row of sites, each with its NUMA node, GPU and
 * NIC. A rank takes a site of its GPU, and those without one are spread evenly along that row. */
#include "topo/machine.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "topo/devices.h"
#include "topo/load.h"
#include "topo/nodes.h"
#include "topo/ties.h"

typedef struct site {
    hwloc_obj_t numa;
    int gpu;
    int nic;
} site;

struct shc_machine {
    hwloc_topology_t topology;
    shc_pci_devices gpus;
    shc_pci_devices nics;
    shc_node_speeds *nodes; /* by logical index */
    site *sites;
    size_t site_count;
    int cache_bytes;
    uint8_t ties[SHC_TIED_GPUS][SHC_TIED_GPUS];
};

/* What a rank works on: a GPU or, where there are none, a hardware thread. */
typedef struct anchor {
    hwloc_obj_t object;
    hwloc_obj_t scope; /* its lowest ancestor with a NIC below it; NULL if there are no NICs */
} anchor;

static size_t count_nics_below(const shc_machine *machine, hwloc_obj_t scope)
{
    size_t count = 0;
    for (size_t nic = 0; nic < machine->nics.count; nic++) {
        count += shc_is_below(machine->nics.items[nic].pci, scope);
    }
    return count;
}

static int nth_nic_below(const shc_machine *machine, hwloc_obj_t scope, size_t nth)
{
    for (size_t nic = 0; nic < machine->nics.count; nic++) {
        if (shc_is_below(machine->nics.items[nic].pci, scope) && nth-- == 0) {
            return (int)nic;
        }
    }
    return -1;
}

static anchor anchor_at(const shc_machine *machine, hwloc_obj_t object)
{
    hwloc_obj_t scope = object;
    while (scope != NULL && count_nics_below(machine, scope) == 0) {
        scope = scope->parent;
    }
    return (anchor){object, scope};
}

static size_t list_anchors(const shc_machine *machine, anchor *anchors)
{
    size_t count = 0;
    for (; count < machine->gpus.count; count++) {
        anchors[count] = anchor_at(machine, machine->gpus.items[count].pci);
    }
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(machine->topology);
    hwloc_obj_t cpu = hwloc_get_obj_by_type(machine->topology, HWLOC_OBJ_PU, 0);
    for (; machine->gpus.count == 0 && cpu != NULL; cpu = cpu->next_cousin) {
        if (hwloc_bitmap_intersects(cpu->cpuset, allowed)) {
            anchors[count++] = anchor_at(machine, cpu);
        }
    }
    return count;
}

/* The first NUMA node that has any of `cpus`. hwloc gives every topology at least one node. */
static hwloc_obj_t numa_node_of(const shc_machine *machine, hwloc_const_cpuset_t cpus)
{
    hwloc_obj_t first = hwloc_get_obj_by_type(machine->topology, HWLOC_OBJ_NUMANODE, 0);
    for (hwloc_obj_t node = first; node != NULL; node = node->next_cousin) {
        if (hwloc_bitmap_intersects(node->cpuset, cpus)) {
            return node;
        }
    }
    return first;
}

/* Anchors with one scope are equally near all its NICs, and divide those evenly. Each has several
 * sites, so that ranks which share a GPU can still use different NICs. */
static void add_sites(shc_machine *machine, const anchor *anchors, size_t count, size_t index,
                      size_t sites_each)
{
    const anchor *own = &anchors[index];
    size_t before = 0;
    size_t sharing = 1;
    for (size_t other = 0; other < count; other++) {
        if (other != index && anchors[other].scope == own->scope) {
            before += other < index;
            sharing++;
        }
    }
    size_t nics = count_nics_below(machine, own->scope);
    hwloc_obj_t locality = hwloc_get_non_io_ancestor_obj(machine->topology, own->object);
    for (size_t at = 0; at < sites_each; at++) {
        size_t nth = (before * sites_each + at) * nics / (sharing * sites_each);
        machine->sites[machine->site_count++] = (site){
            .numa = numa_node_of(machine, locality->cpuset),
            .gpu = machine->gpus.count > 0 ? (int)index : -1,
            .nic = nth_nic_below(machine, own->scope, nth),
        };
    }
}

static shc_status lay_out_sites(shc_machine *machine)
{
    size_t cpus = (size_t)hwloc_get_nbobjs_by_type(machine->topology, HWLOC_OBJ_PU);
    size_t most = shc_max(machine->gpus.count, cpus);
    size_t sites_each = shc_max(machine->nics.count, 1);
    anchor *anchors = calloc(most, sizeof *anchors);
    machine->sites = calloc(most * sites_each, sizeof *machine->sites);
    if (anchors == NULL || machine->sites == NULL) {
        free(anchors);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a machine of %zu CPUs", cpus);
    }
    size_t count = list_anchors(machine, anchors);
    for (size_t index = 0; index < count; index++) {
        add_sites(machine, anchors, count, index, sites_each);
    }
    free(anchors);
    return count > 0 ? SHC_OK : shc_fail(SHC_ERR_ARGUMENT, "the topology allows the job no CPU");
}

static int count_cache_bytes(hwloc_topology_t topology)
{
    uint64_t bytes = 0;
    hwloc_obj_t cache = hwloc_get_obj_by_type(topology, HWLOC_OBJ_L3CACHE, 0);
    for (; cache != NULL; cache = cache->next_cousin) {
        bytes += shc_min(cache->attr->cache.size, SHC_MOST_CACHE_BYTES);
    }
    return bytes > 0 && bytes < SHC_MOST_CACHE_BYTES ? (int)bytes : SHC_MOST_CACHE_BYTES;
}

static shc_status survey(shc_machine *machine)
{
    machine->cache_bytes = count_cache_bytes(machine->topology);
    SHC_TRY(shc_find_gpus(machine->topology, &machine->gpus));
    SHC_TRY(shc_find_nics(machine->topology, &machine->nics));
    SHC_TRY(shc_find_node_speeds(machine->topology, &machine->nodes));
    shc_find_ties(machine->topology, &machine->gpus, machine->ties);
    return lay_out_sites(machine);
}

static shc_status load(const char *xml_path, bool asks_nvml, shc_machine **machine)
{
    SHC_REQUIRE(xml_path);
    SHC_REQUIRE(machine);
    *machine = NULL;
    hwloc_topology_t topology;
    SHC_TRY(shc_topology_load(xml_path, asks_nvml, &topology));
    shc_machine *loaded = calloc(1, sizeof *loaded);
    if (loaded == NULL) {
        hwloc_topology_destroy(topology);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the machine's topology");
    }
    loaded->topology = topology;
    shc_status status = survey(loaded);
    if (status != SHC_OK) {
        shc_machine_free(loaded);
        return status;
    }
    *machine = loaded;
    return SHC_OK;
}

shc_status shc_machine_load(const char *xml_path, shc_machine **machine)
{
    return load(xml_path, false, machine);
}

shc_status shc_machine_load_for_gpus(const char *xml_path, shc_machine **machine)
{
    return load(xml_path, true, machine);
}

void shc_machine_free(shc_machine *machine)
{
    if (machine != NULL) {
        hwloc_topology_destroy(machine->topology);
        free(machine->gpus.items);
        free(machine->nics.items);
        free(machine->nodes);
        free(machine->sites);
        free(machine);
    }
}

static bool is_near(const site *place, hwloc_const_cpuset_t binding)
{
    return hwloc_bitmap_intersects(place->numa->cpuset, binding);
}

/* Moves a rank whose site is far from its CPUs to one that is near. No rank knows the others'
 * bindings. Launchers deal ranks to two sockets in turn, so the ranks that stay take every other
 * site, and one that moves goes a `stride` further, between them. */
static site follow_binding(const shc_machine *machine, size_t index, size_t stride,
                           hwloc_const_cpuset_t binding)
{
    site place = machine->sites[index];
    if (is_near(&place, binding)) {
        return place;
    }
    size_t near = 0;
    for (size_t at = 0; at < machine->site_count; at++) {
        near += is_near(&machine->sites[at], binding);
    }
    size_t nth = near > 0 ? (index + shc_min(stride, near / 2)) % near : 0;
    for (size_t at = 0; at < machine->site_count; at++) {
        if (is_near(&machine->sites[at], binding) && nth-- == 0) {
            return machine->sites[at];
        }
    }
    place.numa = numa_node_of(machine, binding); /* a node with no GPU */
    return place;
}

/* Where this thread may run; NULL if that is not known. */
static hwloc_cpuset_t read_binding(const shc_machine *machine)
{
    hwloc_cpuset_t binding =
        hwloc_topology_is_thissystem(machine->topology) ? hwloc_bitmap_alloc() : NULL;
    if (binding != NULL &&
        hwloc_get_cpubind(machine->topology, binding, HWLOC_CPUBIND_THREAD) != 0) {
        hwloc_bitmap_free(binding);
        return NULL;
    }
    return binding;
}

static void describe_site(const shc_machine *machine, site place, hwloc_const_cpuset_t binding,
                          shc_location *location)
{
    /* The site of a rank that is not bound is only a guess, and first touch knows better. */
    bool is_bound = binding != NULL && hwloc_bitmap_isincluded(binding, place.numa->cpuset);

    static const shc_pci_device none;
    const shc_pci_device *gpu = place.gpu >= 0 ? &machine->gpus.items[place.gpu] : &none;
    const shc_pci_device *nic = place.nic >= 0 ? &machine->nics.items[place.nic] : &none;
    memcpy(location->gpu_name, gpu->name, sizeof location->gpu_name);
    memcpy(location->nic_name, nic->name, sizeof location->nic_name);
    location->numa = (int)place.numa->logical_index;
    location->memory_node = is_bound ? (int)place.numa->os_index : -1;
    location->gpu = place.gpu;
    location->nic = place.nic;
    location->cache_bytes = machine->cache_bytes;
    location->uses_gpu = false;
    memset(location->ties, 0, sizeof location->ties);
    location->nic_bytes_per_s = nic->bytes_per_s;
    location->memory_bytes_per_s = machine->nodes[location->numa].local_bytes_per_s;
    location->numa_bytes_per_s = machine->nodes[location->numa].remote_bytes_per_s;
}

void shc_machine_locate(const shc_machine *machine, int local_rank, int local_ranks,
                        bool use_binding, shc_location *location)
{
    size_t index = (size_t)local_rank * machine->site_count / (size_t)local_ranks;
    size_t stride = machine->site_count / (size_t)local_ranks;
    hwloc_cpuset_t binding = use_binding ? read_binding(machine) : NULL;
    site place =
        binding != NULL ? follow_binding(machine, index, stride, binding) : machine->sites[index];
    describe_site(machine, place, binding, location);
    hwloc_bitmap_free(binding);
}

/* ---- Ranks whose GPU is known ---- */

int shc_machine_count_gpus(const shc_machine *machine)
{
    return (int)machine->gpus.count;
}

/* Reads a hexadecimal number, which must be `wanted` and be followed by `end`. */
static bool skip_field(const char **text, unsigned wanted, char end)
{
    char *after;
    bool fits =
        isxdigit((unsigned char)**text) && strtoul(*text, &after, 16) == wanted && *after == end;
    *text = fits ? after + 1 : *text;
    return fits;
}

int shc_machine_find_gpu(const shc_machine *machine, const char *pci_address)
{
    for (size_t gpu = 0; gpu < machine->gpus.count; gpu++) {
        const struct hwloc_pcidev_attr_s *at = &machine->gpus.items[gpu].pci->attr->pcidev;
        const char *text = pci_address;
        if (skip_field(&text, at->domain, ':') && skip_field(&text, at->bus, ':') &&
            skip_field(&text, at->dev, '.') && skip_field(&text, at->func, '\0')) {
            return (int)gpu;
        }
    }
    return -1;
}

void shc_machine_locate_at_gpu(const shc_machine *machine, int gpu, int user, int users,
                               bool use_binding, shc_location *location)
{
    size_t sites_each = machine->site_count / machine->gpus.count;
    size_t index = (size_t)gpu * sites_each + (size_t)user * sites_each / (size_t)users;
    hwloc_cpuset_t binding = use_binding ? read_binding(machine) : NULL;
    describe_site(machine, machine->sites[index], binding, location);
    hwloc_bitmap_free(binding);
    location->uses_gpu = true;
    if (gpu < SHC_TIED_GPUS) {
        memcpy(location->ties, machine->ties[gpu], sizeof location->ties);
    }
}
