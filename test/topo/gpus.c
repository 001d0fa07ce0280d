/* Ranks whose GPUs are known: where they sit, and the ring that NVLink gives them. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/unit.h"
#include "topo/fixtures.h"

static const char *path_in(const char *variable, const char *file)
{
    static char path[SHC_PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", getenv(variable) != NULL ? getenv(variable) : "", file);
    return path;
}

static shc_machine *load_file(const char *variable, const char *file)
{
    shc_machine *machine;
    assert_ok(shc_machine_load_for_gpus(path_in(variable, file), &machine));
    return machine;
}

static shc_machine *linked_machine(void)
{
    return load_file("top_srcdir", "test/topo/nvlink.xml");
}

/* It frees the machine. */
static shc_placement *place(shc_machine *machine, const char *hosts, const char *gpus)
{
    shc_placement *placement;
    assert_ok(shc_layout_place(hosts, SHC_MAP_BY_SLOT, gpus, machine, &placement));
    shc_machine_free(machine);
    return placement;
}

/* A hexadecimal digit for each GPU, round the ring. It frees the placement. */
static void assert_ring(shc_placement *placement, const char *gpus)
{
    char found[64] = "";
    for (int at = 0; at < placement->ranks; at++) {
        found[at] = "0123456789abcdef"[placement->locations[placement->ring[at]].gpu];
        ck_assert_int_eq(placement->seats[placement->ring[at]].position, at);
    }
    ck_assert_str_eq(found, gpus);
    shc_placement_free(placement);
}

static int tie_of(const shc_placement *placement, int a, int b)
{
    return shc_tie_between(&placement->locations[a], &placement->locations[b]);
}

START_TEST(a_gpu_is_found_by_its_address_in_any_spelling)
{
    shc_machine *machine = linked_machine();
    ck_assert_int_eq(shc_machine_find_gpu(machine, "0000:a1:01.0"), 4);
    ck_assert_int_eq(shc_machine_find_gpu(machine, "00000000:A1:01.0"), 4);
    static const char *const others[] = {
        "",           "0000:a1:02.0",  "0001:a1:01.0", "0000:a1:01.1",
        "0000:a1:01", "0000:a1:01.0 ", "a1:01.0",      ":a1:01.0"};
    for (size_t i = 0; i < SHC_COUNT_OF(others); i++) {
        ck_assert_msg(shc_machine_find_gpu(machine, others[i]) == -1, "\"%s\"", others[i]);
    }
    shc_machine_free(machine);
}

START_TEST(a_gpu_picks_the_numa_node_the_nic_and_the_rail)
{
    shc_placement *placement = place(load_machine(made_up_xml()), "2x3", "7,0,5");
    for (int rank = 0; rank < 6; rank++) {
        const shc_location *at = &placement->locations[rank];
        ck_assert(at->uses_gpu);
        ck_assert_int_eq(at->numa, ((const int[]){1, 0, 1})[rank % 3]);
        ck_assert_int_eq(at->nic, ((const int[]){3, 0, 2})[rank % 3]);
        ck_assert_int_eq(placement->seats[rank].rail, ((const int[]){2, 0, 1})[rank % 3]);
    }
    assert_ring(placement, "057057");
}

START_TEST(ranks_that_share_a_gpu_divide_its_nearest_nics)
{
    char *xml = made_up_xml();
    xml_remove(xml, "0000:10:02.0");
    xml_move_before(xml, "0000:20:03.0", "0000:10:03.0");
    shc_placement *placement = place(load_machine(xml), "2", "0");
    ck_assert_int_eq(placement->locations[0].nic, 0);
    ck_assert_int_eq(placement->locations[1].nic, 1);
    shc_placement_free(placement);
}

START_TEST(ties_come_from_nvlink_and_from_the_pci_tree)
{
    shc_placement *placement = place(linked_machine(), "6", "0,1,2,3,4,5");
    ck_assert_int_eq(tie_of(placement, 0, 2), 63 * SHC_TIE_NVLINK + SHC_TIE_HOST_BRIDGE);
    ck_assert_int_eq(tie_of(placement, 0, 1), 32 * SHC_TIE_NVLINK + SHC_TIE_PCI_SWITCH);
    ck_assert_int_eq(tie_of(placement, 0, 3), 63 * SHC_TIE_NVLINK + SHC_TIE_CPU);
    ck_assert_int_eq(tie_of(placement, 3, 4), SHC_TIE_PCI_SWITCH);
    ck_assert_int_eq(tie_of(placement, 2, 5), SHC_TIE_CPU);
    shc_placement_free(placement);
}

START_TEST(the_ring_follows_nvlink_whatever_the_order_of_ranks)
{
    assert_ring(place(linked_machine(), "6", "0,1,2,3,4,5"), "021453");
    assert_ring(place(linked_machine(), "6", "4,2,5,0,3,1"), "021453");
    assert_ring(place(linked_machine(), "12", "0,1,2,3,4,5"), "002211445533");
    assert_ring(place(linked_machine(), "3,4,3", "3,4,5,0"), "3540354354");
}

START_TEST(a_guess_keeps_the_order_of_the_tree)
{
    assert_ring(place(linked_machine(), "6", NULL), "012345");
    shc_placement *known = place(linked_machine(), "6", "0,1,2,3,4,5");
    known->locations[3].uses_gpu = false;
    shc_placement *mixed;
    assert_ok(shc_placement_create(known->locations, 6, &mixed));
    assert_ring(mixed, "012345");
    shc_placement_free(known);
}

/* ---- Against every order ---- */

/* Higher is better. -1 if a NUMA node is entered twice. */
static long merit(const shc_location *all, const int *order, int count, bool is_closed)
{
    int weakest = INT_MAX;
    int sum = 0;
    for (int at = 0; at < count - 1 + is_closed; at++) {
        int tie = all[order[at]].ties[order[(at + 1) % count]];
        weakest = tie / SHC_TIE_NVLINK < weakest ? tie / SHC_TIE_NVLINK : weakest;
        sum += tie;
    }
    for (int at = 1; at < count; at++) {
        for (int before = 0; all[order[at]].numa != all[order[at - 1]].numa && before < at;
             before++) {
            if (all[order[before]].numa == all[order[at]].numa) {
                return -1;
            }
        }
    }
    return weakest * 100000L + sum;
}

static long best_merit(const shc_location *all, int count, bool is_closed)
{
    int orders = 1;
    for (int factor = 2; factor <= count; factor++) {
        orders *= factor;
    }
    long best = -1;
    for (int number = 0; number < orders; number++) {
        int order[SHC_TIED_GPUS] = {0};
        for (int at = 0, digits = number; at < count; digits /= ++at) {
            order[at] = order[digits % (at + 1)];
            order[digits % (at + 1)] = at;
        }
        long found = merit(all, order, count, is_closed);
        best = found > best ? found : best;
    }
    return best;
}

/* Rank r has GPU r. A last rank may be on another host. */
START_TEST(no_order_is_better_than_the_rings)
{
    uint64_t state = (uint64_t)_i;
    int count = 3 + random_below(&state, 6);
    int nodes = 1 + random_below(&state, 3);
    bool is_closed = random_below(&state, 2);
    shc_location all[9] = {0};
    for (int a = 0; a < count; a++) {
        all[a] = (shc_location){.gpu = a, .uses_gpu = true, .numa = random_below(&state, nodes)};
        for (int b = 0; b < a; b++) {
            int links = a == 1 ? 0 : a == 2 ? 3 : random_below(&state, 4); /* not all alike */
            all[a].ties[b] = all[b].ties[a] =
                (uint8_t)(links * 21 * SHC_TIE_NVLINK + random_below(&state, 3));
        }
    }
    all[count].host = 1;
    shc_placement *placement;
    assert_ok(shc_placement_create(all, count + !is_closed, &placement));
    ck_assert_int_eq(merit(all, placement->ring, count, is_closed),
                     best_merit(all, count, is_closed));
    shc_placement_free(placement);
}

/* ---- Machines from hwloc's own tests, which are not part of this project ---- */

START_TEST(the_switches_of_a_dgx2_tie_all_gpus_alike)
{
    shc_placement *placement =
        place(load_file("CHECK_TOPOLOGIES", "dgx2.xml"), "5", "0000:E7:00.0,0,8,1,4");
    for (int rank = 1; rank < 5; rank++) {
        ck_assert_int_eq(tie_of(placement, 0, rank) / SHC_TIE_NVLINK, 63);
    }
    ck_assert_int_eq(placement->locations[0].numa, 1);
    assert_ring(placement, "0148f");
}

START_TEST(a_power8_has_two_pairs)
{
    shc_placement *placement =
        place(load_file("CHECK_TOPOLOGIES", "power8-4gpu.xml"), "4", "0,000A:01:00.0,1,3");
    ck_assert_int_eq(tie_of(placement, 0, 2), 63 * SHC_TIE_NVLINK);
    ck_assert_int_eq(tie_of(placement, 0, 1), SHC_TIE_CPU);
    assert_ring(placement, "0123");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_gpu_is_found_by_its_address_in_any_spelling);
    tcase_add_test(tests, a_gpu_picks_the_numa_node_the_nic_and_the_rail);
    tcase_add_test(tests, ranks_that_share_a_gpu_divide_its_nearest_nics);
    tcase_add_test(tests, ties_come_from_nvlink_and_from_the_pci_tree);
    tcase_add_test(tests, the_ring_follows_nvlink_whatever_the_order_of_ranks);
    tcase_add_test(tests, a_guess_keeps_the_order_of_the_tree);
    tcase_add_loop_test(tests, no_order_is_better_than_the_rings, 0, random_cases(40));
    if (access(path_in("CHECK_TOPOLOGIES", "dgx2.xml"), R_OK) == 0) {
        tcase_add_test(tests, the_switches_of_a_dgx2_tie_all_gpus_alike);
    }
    if (access(path_in("CHECK_TOPOLOGIES", "power8-4gpu.xml"), R_OK) == 0) {
        tcase_add_test(tests, a_power8_has_two_pairs);
    }
}
