/* What is found on a machine, and where its ranks sit. */
#include <hwloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/unit.h"
#include "topo/fixtures.h"

#define NIC_0 "0000:10:03.0"
#define NIC_1 "0000:20:03.0"
#define NIC_2 "0000:90:03.0"
#define NIC_3 "0000:a0:03.0"

/* One hexadecimal digit for each rank; '-' for none. */
typedef struct seating {
    char numa[17];
    char gpu[17];
    char nic[17];
    shc_location first;
} seating;

static seating seat_ranks(const shc_machine *machine, int ranks, bool use_binding)
{
    static const char digits[] = "-0123456789abcdef";
    seating seats = {0};
    for (int rank = ranks - 1; rank >= 0; rank--) {
        shc_machine_locate(machine, rank, ranks, use_binding, &seats.first);
        seats.numa[rank] = digits[seats.first.numa + 1];
        seats.gpu[rank] = digits[seats.first.gpu + 1];
        seats.nic[rank] = digits[seats.first.nic + 1];
    }
    return seats;
}

static seating seat_on(const char *xml, int ranks)
{
    shc_machine *machine = load_machine(xml);
    seating seats = seat_ranks(machine, ranks, false);
    shc_machine_free(machine);
    return seats;
}

static void assert_seats(seating seats, const char *numa, const char *gpu, const char *nic)
{
    ck_assert_str_eq(seats.numa, numa);
    ck_assert_str_eq(seats.gpu, gpu);
    ck_assert_str_eq(seats.nic, nic);
}

START_TEST(each_gpu_uses_the_nic_on_its_switch)
{
    seating seats = seat_on(made_up_xml(), 8);
    assert_seats(seats, "00001111", "01234567", "00112233");
    ck_assert_str_eq(seats.first.gpu_name, "0000:10:01.0");
    ck_assert_str_eq(seats.first.nic_name, "mlx5_0");
}

START_TEST(any_number_of_ranks_is_spread_over_the_gpus)
{
    assert_seats(seat_on(made_up_xml(), 2), "01", "04", "02");
    assert_seats(seat_on(made_up_xml(), 4), "0011", "0246", "0123");
    assert_seats(seat_on(made_up_xml(), 16), "0000000011111111", "0011223344556677",
                 "0000111122223333");
}

START_TEST(gpus_that_lose_their_nic_use_the_next_nearest)
{
    char *xml = made_up_xml();
    xml_move_before(xml, NIC_1, NIC_2);
    ck_assert_str_eq(seat_on(xml, 8).nic, "00001233");
}

START_TEST(equally_near_nics_are_shared_evenly)
{
    char *xml = made_up_xml();
    xml_move_before(xml, NIC_0, NIC_2);
    xml_move_before(xml, NIC_1, NIC_2);
    /* The first four GPUs are far from all NICs. The next two have three on their switch. */
    ck_assert_str_eq(seat_on(xml, 8).nic, "01230133");
    ck_assert_str_eq(seat_on(xml, 16).nic, "0011223300123333");
}

START_TEST(without_gpus_ranks_use_the_nics_near_their_cores)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "0302 [10de", "0108 [10de");
    seating seats = seat_on(xml, 8);
    assert_seats(seats, "00001111", "--------", "00112233");
    ck_assert_str_eq(seats.first.gpu_name, "");
}

START_TEST(only_allowed_cpus_get_ranks)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "0302 [10de", "0108 [10de");
    xml_replace_all(xml, "allowed_cpuset=\"0x000000ff", "allowed_cpuset=\"0x0000000a");
    seating seats = seat_on(xml, 2);
    assert_seats(seats, "11", "--", "23");
}

START_TEST(a_console_is_no_gpu_whoever_made_it)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "0300 [1a03", "0300 [1002");
    xml_replace_all(xml, "0302 [10de", "0300 [1002");
    seating seats = seat_on(xml, 8);
    ck_assert_str_eq(seats.gpu, "01234567");
    ck_assert_str_eq(seats.first.gpu_name, "0000:10:01.0");
}

START_TEST(the_management_port_is_the_last_resort)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "osdev_type=\"3\"", "osdev_type=\"0\"");
    seating seats = seat_on(xml, 8);
    ck_assert_str_eq(seats.nic, "00112233");
    ck_assert_str_eq(seats.first.nic_name, "ib0");

    xml = made_up_xml();
    xml_replace_all(xml, "\"Port1State\" value=\"4\"", "\"Port1State\" value=\"1\"");
    seats = seat_on(xml, 8);
    ck_assert_str_eq(seats.nic, "00000000");
    ck_assert_str_eq(seats.first.nic_name, "eno1");

    xml_remove(xml, "0000:00:03.0");
    seats = seat_on(xml, 8);
    ck_assert_str_eq(seats.nic, "--------");
    ck_assert_str_eq(seats.first.nic_name, "");
}

START_TEST(rdma_wins_over_a_faster_plain_nic)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "pci_link_speed=\"0.25\"", "pci_link_speed=\"63\"");
    ck_assert_str_eq(seat_on(xml, 8).first.nic_name, "mlx5_0");
}

START_TEST(two_functions_of_a_card_are_one_nic)
{
    char *xml = made_up_xml();
    xml_move_before(xml, NIC_3, NIC_2);
    xml_replace_all(xml, NIC_3, "0000:90:03.1");
    ck_assert_str_eq(seat_on(xml, 8).nic, "00112222");
}

START_TEST(a_nic_is_as_fast_as_its_port_or_else_its_link)
{
    char *xml = made_up_xml();
    ck_assert_double_eq(seat_on(xml, 1).first.nic_bytes_per_s, 25e9);
    xml_replace_all(xml, "200 Gb/sec", "400 Gb/sec");
    ck_assert_double_eq(seat_on(xml, 1).first.nic_bytes_per_s, 31.5e9);
    xml_replace_all(xml, "Port1Rate", "Other");
    ck_assert_double_eq(seat_on(xml, 1).first.nic_bytes_per_s, 31.5e9);
    xml_replace_all(xml, "\"31.5\"", "\"0\"");
    ck_assert_double_eq(seat_on(xml, 1).first.nic_bytes_per_s, 0);
}

START_TEST(a_name_from_a_file_cannot_drive_a_terminal)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "mlx5_0", "a&#10;name that is longer than any device's");
    ck_assert_str_eq(seat_on(xml, 1).first.nic_name, "a?name that is longer t");
}

static void bind_to(int first_cpu, int last_cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int cpu = first_cpu; cpu <= last_cpu; cpu++) {
        CPU_SET(cpu, &cpus);
    }
    ck_assert_int_eq(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

/* HWLOC_THISSYSTEM makes hwloc take the made-up machine for the real one. */
START_TEST(a_bound_rank_stays_in_its_numa_node)
{
    int cpu = sched_getcpu();
    bind_to(cpu, cpu);
    shc_machine *foreign = load_machine(made_up_xml());
    setenv("HWLOC_THISSYSTEM", "1", 1);
    shc_machine *real = load_machine(made_up_xml());

    ck_assert_str_eq(seat_ranks(foreign, 8, true).gpu, "01234567");
    ck_assert_str_eq(seat_ranks(real, 8, false).gpu, "01234567");
    /* Whether they are the even ranks or the odd ones, the node's four get a GPU each. */
    if (cpu >= 8) {
        ck_assert_str_eq(seat_ranks(real, 8, true).gpu, "01234567"); /* not a CPU that it has */
    } else if (cpu % 2 == 0) {
        assert_seats(seat_ranks(real, 8, true), "00000000", "01231230", "00110110");
    } else {
        assert_seats(seat_ranks(real, 8, true), "11111111", "56744567", "23322233");
    }
    shc_machine_free(foreign);
    shc_machine_free(real);
}

static void *seat_repeatedly(void *machine)
{
    seating first = seat_ranks(machine, 8, true);
    for (int round = 0; round < 100; round++) {
        if (strcmp(seat_ranks(machine, 8, true).numa, first.numa) != 0) {
            return NULL;
        }
    }
    return machine;
}

START_TEST(threads_share_this_machine)
{
    shc_machine *machine;
    assert_ok(shc_machine_load("", &machine));
    pthread_t threads[4];
    for (size_t at = 0; at < SHC_COUNT_OF(threads); at++) {
        ck_assert_int_eq(pthread_create(&threads[at], NULL, seat_repeatedly, machine), 0);
    }
    for (size_t at = 0; at < SHC_COUNT_OF(threads); at++) {
        void *steady;
        pthread_join(threads[at], &steady);
        ck_assert_ptr_nonnull(steady);
    }
    shc_machine_free(machine);
}

START_TEST(a_bad_file_is_named_with_the_reason)
{
    shc_machine *machine;
    assert_fails(shc_machine_load("/no/such.xml", &machine), SHC_ERR_ARGUMENT,
                 "\"/no/such.xml\": No such file");
    assert_fails(shc_machine_load("/", &machine), SHC_ERR_ARGUMENT, "not a regular file");
    assert_fails(try_machine("", &machine), SHC_ERR_ARGUMENT, "not a topology");
    assert_fails(try_machine("<html></html>", &machine), SHC_ERR_ARGUMENT, "not a topology");
    char *xml = made_up_xml();
    xml[strlen(xml) / 2] = '\0';
    assert_fails(try_machine(xml, &machine), SHC_ERR_ARGUMENT, "not a topology");
    xml = made_up_xml();
    xml_replace_all(xml, "complete_cpuset=\"0x00000055\"", "");
    assert_fails(try_machine(xml, &machine), SHC_ERR_ARGUMENT, "lacks its complete_cpuset");
    ck_assert_ptr_null(machine);

    int large = memfd_create("large", 0);
    ck_assert_int_eq(ftruncate(large, (16 << 20) + 1), 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", large);
    assert_fails(shc_machine_load(path, &machine), SHC_ERR_ARGUMENT, "limit of 16 MiB");
}

/* Machines from hwloc's own tests, which are not part of this project. */
static const struct {
    const char *file, *numa, *gpu, *nic;
} real_machines[] = {
    {"dgx2.xml", "0000000011111111", "0123456789abcdef", "----------------"},
    {"power8-4gpu.xml", "0011", "0123", "----"},
    {"xeon-4numa-96core.xml", "00112233", "--------", "00112233"},
};

#define DISTANCES                                                            \
    "<distances2 type=\"NUMANode\" nbobjs=\"2\" kind=\"5\" indexing=\"os\">" \
    "<indexes length=\"4\">0 1 </indexes>"                                   \
    "<u64values length=\"12\">10 40 40 10 </u64values></distances2>"
#define BANDWIDTH(cpus, mib)                                                              \
    "<memattr_value target_obj_type=\"NUMANode\" target_obj_gp_index=\"70\" value=\"" mib \
    "\" initiator_cpuset=\"" cpus "\"/>"
#define BANDWIDTHS(values) "<memattr name=\"Bandwidth\" flags=\"5\">" values "</memattr>"

/* The first rank's location, on the made-up machine with `ending` in place of its last tag. */
static shc_location locate_with(const char *ending)
{
    char *xml = made_up_xml();
    xml_replace_all(xml, "\"NUMANode\" os_index=\"0\"",
                    "\"NUMANode\" gp_index=\"70\" os_index=\"0\"");
    xml_replace_all(xml, "</topology>", ending);
    return seat_on(xml, 8).first;
}

START_TEST(memory_speeds_come_from_bandwidths_or_else_distances)
{
    const double mib = 1 << 20;
    shc_location at = locate_with("</topology>");
    ck_assert(at.memory_bytes_per_s == 0 && at.numa_bytes_per_s == 0);
    at = locate_with(DISTANCES "</topology>");
    ck_assert(at.memory_bytes_per_s == 0 && at.numa_bytes_per_s == 63e9 / 4);
#if HWLOC_API_VERSION >= 0x00020300
    at = locate_with(DISTANCES BANDWIDTHS(BANDWIDTH("0x55", "8000")) "</topology>");
    ck_assert(at.memory_bytes_per_s == 8000 * mib && at.numa_bytes_per_s == 2000 * mib);
    at = locate_with(
        DISTANCES BANDWIDTHS(BANDWIDTH("0x55", "8000") BANDWIDTH("0xaa", "3000")) "</topology>");
    ck_assert(at.memory_bytes_per_s == 8000 * mib && at.numa_bytes_per_s == 3000 * mib);
#endif
}

static int cache_bytes_of(const char *synthetic)
{
    hwloc_topology_t topology;
    char *xml;
    int length;
    ck_assert(hwloc_topology_init(&topology) == 0 &&
              hwloc_topology_set_synthetic(topology, synthetic) == 0 &&
              hwloc_topology_load(topology) == 0 &&
              hwloc_topology_export_xmlbuffer(topology, &xml, &length, 0) == 0);
    int bytes = seat_on(xml, 2).first.cache_bytes;
    hwloc_free_xmlbuffer(topology, xml);
    hwloc_topology_destroy(topology);
    return bytes;
}

START_TEST(the_level_3_caches_count_together_up_to_a_limit)
{
    ck_assert_int_eq(cache_bytes_of("l3:1(size=8388608) l2:2(size=524288) pu:1"), 8 << 20);
    ck_assert_int_eq(cache_bytes_of("pack:2 l3:1(size=6291456) pu:2"), 12 << 20);
    ck_assert_int_eq(cache_bytes_of("l3:8(size=33554432) pu:2"), 32 << 20);
    ck_assert_int_eq(cache_bytes_of("l2:2(size=524288) pu:1"), 32 << 20);
}

/* The made-up machine has CPUs 0 to 7, of which the odd ones are on node 1. */
START_TEST(only_a_rank_that_is_bound_to_a_real_node_has_its_memory_there)
{
    int cpu = sched_getcpu();
    bind_to(cpu, cpu);
    ck_assert_int_eq(seat_on(made_up_xml(), 2).first.memory_node, -1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    shc_machine *machine = load_machine(made_up_xml());
    ck_assert_int_eq(seat_ranks(machine, 1, true).first.memory_node, cpu < 8 ? cpu % 2 : -1);

    cpu_set_t granted;
    bind_to(cpu & ~1, cpu | 1);
    ck_assert_int_eq(sched_getaffinity(0, sizeof granted, &granted), 0);
    if (CPU_COUNT(&granted) == 2) {
        ck_assert_int_eq(seat_ranks(machine, 1, true).first.memory_node, -1);
    }
    shc_machine_free(machine);
}

/* In the folder that CHECK_TOPOLOGIES names. Without one, "". */
static const char *real_machine_path(int index)
{
    static char path[SHC_PATH_BYTES];
    const char *folder = getenv("CHECK_TOPOLOGIES");
    if (folder == NULL || folder[0] == '\0') {
        return "";
    }
    snprintf(path, sizeof path, "%s/%s", folder, real_machines[index].file);
    return path;
}

START_TEST(a_real_machine_is_read)
{
    shc_machine *machine;
    assert_ok(shc_machine_load(real_machine_path(_i), &machine));
    assert_seats(seat_ranks(machine, (int)strlen(real_machines[_i].numa), false),
                 real_machines[_i].numa, real_machines[_i].gpu, real_machines[_i].nic);
    shc_machine_free(machine);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, each_gpu_uses_the_nic_on_its_switch);
    tcase_add_test(tests, any_number_of_ranks_is_spread_over_the_gpus);
    tcase_add_test(tests, gpus_that_lose_their_nic_use_the_next_nearest);
    tcase_add_test(tests, equally_near_nics_are_shared_evenly);
    tcase_add_test(tests, without_gpus_ranks_use_the_nics_near_their_cores);
    tcase_add_test(tests, only_allowed_cpus_get_ranks);
    tcase_add_test(tests, a_console_is_no_gpu_whoever_made_it);
    tcase_add_test(tests, the_management_port_is_the_last_resort);
    tcase_add_test(tests, rdma_wins_over_a_faster_plain_nic);
    tcase_add_test(tests, two_functions_of_a_card_are_one_nic);
    tcase_add_test(tests, a_nic_is_as_fast_as_its_port_or_else_its_link);
    tcase_add_test(tests, a_name_from_a_file_cannot_drive_a_terminal);
    tcase_add_test(tests, a_bound_rank_stays_in_its_numa_node);
    tcase_add_test(tests, memory_speeds_come_from_bandwidths_or_else_distances);
    tcase_add_test(tests, the_level_3_caches_count_together_up_to_a_limit);
    tcase_add_test(tests, only_a_rank_that_is_bound_to_a_real_node_has_its_memory_there);
    tcase_add_test(tests, threads_share_this_machine);
    tcase_add_test(tests, a_bad_file_is_named_with_the_reason);
    for (int index = 0; index < (int)SHC_COUNT_OF(real_machines); index++) {
        if (access(real_machine_path(index), R_OK) == 0) {
            tcase_add_loop_test(tests, a_real_machine_is_read, index, index + 1);
        }
    }
}
