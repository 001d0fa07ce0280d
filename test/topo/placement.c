/* Hosts, the ring, rails and proxies. */
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "support/unit.h"
#include "topo/fixtures.h"

enum {
    MOST_HOSTS = 7,
    MOST_LOCAL = 9
};

static int larger(int a, int b)
{
    return a > b ? a : b;
}

static int count_proxied(const shc_placement *placement, int proxy)
{
    int count = 0;
    for (int rank = 0; rank < placement->ranks; rank++) {
        count += rank != proxy &&
                 shc_placement_proxy(placement, placement->seats[proxy].host, rank) == proxy;
    }
    return count;
}

/* The proxies on `host` of `count` ranks from `first` on, as text. */
static const char *proxies(const shc_placement *placement, int host, int first, int count)
{
    static char text[256];
    for (int at = 0, length = 0; at < count; at++) {
        length += sprintf(text + length, "%s%d", at > 0 ? " " : "",
                          shc_placement_proxy(placement, host, first + at));
    }
    return text;
}

/* Two hosts of 8 ranks: the made-up machine, and the one that `xml` describes. */
static shc_placement *place_beside_made_up(const char *xml)
{
    shc_machine *machines[2];
    machines[1] = load_machine(xml);
    machines[0] = load_machine(made_up_xml());
    shc_location locations[16] = {0};
    for (int rank = 0; rank < 16; rank++) {
        shc_machine_locate(machines[rank / 8], rank % 8, 8, false, &locations[rank]);
        locations[rank].host = rank / 8;
    }
    shc_machine_free(machines[0]);
    shc_machine_free(machines[1]);
    shc_placement *placement;
    assert_ok(shc_placement_create(locations, 16, &placement));
    return placement;
}

START_TEST(moving_a_nic_changes_the_rails_and_the_proxies)
{
    shc_placement *equal = place_beside_made_up(made_up_xml());
    char *xml = made_up_xml();
    xml_move_before(xml, "0000:20:03.0", "0000:90:03.0");
    shc_placement *moved = place_beside_made_up(xml);
    for (int local = 0; local < 8; local++) {
        ck_assert_int_eq(equal->seats[8 + local].rail, "00112233"[local] - '0');
        ck_assert_int_eq(moved->seats[8 + local].rail, "00001233"[local] - '0');
    }
    ck_assert_str_eq(proxies(equal, 1, 0, 8), "8 9 10 11 12 13 14 15");
    ck_assert_str_eq(proxies(moved, 1, 0, 8), "10 11 12 12 13 13 14 15");
    ck_assert_str_eq(proxies(moved, 0, 8, 8), "0 1 0 1 2 4 6 7");
    ck_assert_int_eq(equal->most_nic_ranks, 2);
    ck_assert_int_eq(moved->most_nic_ranks, 4);
    shc_placement_free(equal);
    shc_placement_free(moved);
}

START_TEST(interleaved_ranks_are_grouped_by_host)
{
    shc_placement *placement = place_on(made_up_xml(), "3,1,2", SHC_MAP_BY_NODE);
    static const int ring[] = {0, 3, 5, 1, 2, 4};
    ck_assert_int_eq(placement->host_count, 3);
    ck_assert_mem_eq(placement->ring, ring, sizeof ring);
    ck_assert_mem_eq(placement->hosts[0].ranks, ring, 3 * sizeof(int));
    ck_assert_str_eq(placement->locations[4].host_name, "host2");
    ck_assert_int_eq(placement->most_local, 3);
    ck_assert_int_eq(placement->fewest_local, 1);
    shc_placement_free(placement);
}

START_TEST(shared_memory_makes_a_host_and_a_name_does_not)
{
    const shc_location locations[] = {{.host_name = "box", .host = 2},
                                      {.host_name = "box", .host = 0},
                                      {.host_name = "alias", .host = 2}};
    shc_placement *placement;
    assert_ok(shc_placement_create(locations, 3, &placement));
    ck_assert(!shc_placement_are_mates(placement, 0, 1));
    ck_assert(shc_placement_are_mates(placement, 0, 2));
    ck_assert_int_eq(placement->seats[0].host, 0);
    shc_placement_free(placement);
}

START_TEST(equal_hosts_pair_up_among_unequal_ones)
{
    shc_placement *placement = place_on(made_up_xml(), "8,5,1,8,7,5", SHC_MAP_BY_NODE);
    for (int rank = 0; rank < placement->ranks; rank++) {
        int own = placement->seats[rank].host;
        for (int host = 0; host < placement->host_count; host++) {
            if (placement->hosts[host].size == placement->hosts[own].size) {
                int proxy = shc_placement_proxy(placement, host, rank);
                ck_assert_int_eq(shc_placement_proxy(placement, own, proxy), rank);
            }
        }
    }
    shc_placement_free(placement);
}

START_TEST(a_large_host_shares_out_the_duty_for_small_ones)
{
    shc_placement *placement = place_on(made_up_xml(), "8,16x1", SHC_MAP_BY_SLOT);
    for (int rank = 0; rank < 8; rank++) {
        ck_assert_int_eq(count_proxied(placement, rank), 2);
    }
    shc_placement_free(placement);
}

START_TEST(four_thousand_ranks_pair_up_by_gpu)
{
    shc_placement *placement = place_on(made_up_xml(), "512x8", SHC_MAP_BY_SLOT);
    for (int rank = 0; rank < 4096; rank += 13) {
        ck_assert_int_eq(shc_placement_proxy(placement, 300, rank), 300 * 8 + rank % 8);
    }
    ck_assert_int_eq(placement->most_proxied, 511);
    ck_assert_int_eq(placement->most_nic_proxied, 2 * 511);
    shc_placement_free(placement);
}

static long ring_key(const shc_placement *placement, int rank)
{
    const shc_location *at = &placement->locations[rank];
    const shc_seat *seat = &placement->seats[rank];
    return (((seat->host * 10L + at->numa) * 10 + seat->rail) * 10 + at->gpu + 1) * 100 + rank;
}

static void check_seat(const shc_placement *placement, int rank)
{
    const shc_seat *seat = &placement->seats[rank];
    const shc_location *own = &placement->locations[rank];
    int lower_mates = 0;
    unsigned nics = 0;
    for (int other = 0; other < placement->ranks; other++) {
        if (placement->locations[other].host == own->host) {
            lower_mates += other < rank;
            nics |= 1U << (placement->locations[other].nic + 1);
        }
    }
    ck_assert_int_eq(seat->local, lower_mates);
    ck_assert_int_eq(placement->hosts[seat->host].ranks[seat->local], rank);
    ck_assert_int_eq(placement->hosts[seat->host].rails, __builtin_popcount(nics));
    ck_assert_int_eq(seat->rail, __builtin_popcount(nics % (1U << (own->nic + 1))));
    ck_assert_int_eq(placement->ring[seat->position], rank);
    ck_assert(seat->position == 0 ||
              ring_key(placement, placement->ring[seat->position - 1]) < ring_key(placement, rank));
}

static void check_proxies(const shc_placement *placement, int rank)
{
    const shc_seat *seat = &placement->seats[rank];
    ck_assert_int_eq(shc_placement_proxy(placement, seat->host, rank), rank);
    for (int host = 0; host < placement->host_count; host++) {
        const shc_seat *proxy = &placement->seats[shc_placement_proxy(placement, host, rank)];
        bool as_many = placement->hosts[host].rails == placement->hosts[seat->host].rails;
        ck_assert(proxy->host == host && (!as_many || proxy->rail == seat->rail));
    }
}

/* Raises `most` to what one rank sees, by counting. */
static void count_extremes(const shc_placement *placement, int rank, shc_placement *most)
{
    const shc_location *own = &placement->locations[rank];
    int proxied = count_proxied(placement, rank);
    int mates = 0;
    int in_node = 0;
    int on_nic = 0;
    int nic_proxied = 0;
    for (int other = 0; other < placement->ranks; other++) {
        const shc_location *at = &placement->locations[other];
        mates += at->host == own->host;
        in_node += at->host == own->host && at->numa == own->numa;
        if (at->host == own->host && at->nic == own->nic) {
            int theirs = count_proxied(placement, other);
            ck_assert_int_le(proxied, theirs + 2); /* one for its family, and one for outsiders */
            on_nic++;
            nic_proxied += theirs;
        }
    }
    most->most_local = larger(most->most_local, mates);
    most->fewest_local = -larger(-most->fewest_local, -mates);
    most->most_proxied = larger(most->most_proxied, proxied);
    most->most_summed = larger(most->most_summed, (proxied + 1) * mates);
    most->most_nic_ranks = larger(most->most_nic_ranks, on_nic);
    most->most_nic_owned = larger(most->most_nic_owned, on_nic * (placement->host_count - 1));
    most->most_nic_proxied = larger(most->most_nic_proxied, nic_proxied);
    most->most_numa_pairs = larger(most->most_numa_pairs, in_node * (mates - in_node));
    most->nic_bytes_per_s = fmin(most->nic_bytes_per_s, own->nic_bytes_per_s);
}

START_TEST(random_layouts_agree_with_brute_force)
{
    for (int seed = 0; seed < random_cases(100); seed++) {
        shc_placement *placement = random_placement((uint64_t)seed, MOST_HOSTS, MOST_LOCAL);
        shc_placement counted = {.fewest_local = INT_MAX, .nic_bytes_per_s = INFINITY};
        for (int rank = 0; rank < placement->ranks; rank++) {
            check_seat(placement, rank);
            check_proxies(placement, rank);
            count_extremes(placement, rank, &counted);
            ck_assert_int_le(placement->seats[rank].host, counted.host_count);
            counted.host_count = larger(counted.host_count, placement->seats[rank].host + 1);
        }
        ck_assert_int_eq(placement->host_count, counted.host_count);
        ck_assert_int_eq(placement->most_local, counted.most_local);
        ck_assert_int_eq(placement->fewest_local, counted.fewest_local);
        ck_assert_int_eq(placement->most_proxied, counted.most_proxied);
        ck_assert_int_eq(placement->most_summed, counted.most_summed);
        ck_assert_int_eq(placement->most_nic_ranks, counted.most_nic_ranks);
        ck_assert_int_eq(placement->most_nic_owned, counted.most_nic_owned);
        ck_assert_int_eq(placement->most_nic_proxied, counted.most_nic_proxied);
        ck_assert_int_eq(placement->most_numa_pairs, counted.most_numa_pairs);
        ck_assert_double_eq(placement->nic_bytes_per_s, counted.nic_bytes_per_s);
        shc_placement_free(placement);
    }
}

START_TEST(bad_locations_and_layouts_are_refused)
{
    shc_placement *placement;
    const shc_location beyond = {.host = 1};
    assert_fails(shc_placement_create(&beyond, 1, &placement), SHC_ERR_ARGUMENT, "on host 1");
    assert_fails(shc_placement_create(&beyond, 0, &placement), SHC_ERR_ARGUMENT, "at least one");

    shc_machine *machine = load_machine(made_up_xml());
    static const char *const malformed[] = {"", "0", "4x", "x8", "4x8x2", "3,,2", "3,", "-1", "2 "};
    for (size_t at = 0; at < SHC_COUNT_OF(malformed); at++) {
        assert_fails(shc_layout_place(malformed[at], SHC_MAP_BY_SLOT, NULL, machine, &placement),
                     SHC_ERR_ARGUMENT, "is not a list of hosts");
    }
    assert_fails(
        shc_layout_place("99999999999999999999x8", SHC_MAP_BY_SLOT, NULL, machine, &placement),
        SHC_ERR_ARGUMENT, "limit of 65536 ranks");
    shc_machine_free(machine);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, moving_a_nic_changes_the_rails_and_the_proxies);
    tcase_add_test(tests, interleaved_ranks_are_grouped_by_host);
    tcase_add_test(tests, shared_memory_makes_a_host_and_a_name_does_not);
    tcase_add_test(tests, equal_hosts_pair_up_among_unequal_ones);
    tcase_add_test(tests, a_large_host_shares_out_the_duty_for_small_ones);
    tcase_add_test(tests, four_thousand_ranks_pair_up_by_gpu);
    tcase_add_test(tests, random_layouts_agree_with_brute_force);
    tcase_add_test(tests, bad_locations_and_layouts_are_refused);
}
