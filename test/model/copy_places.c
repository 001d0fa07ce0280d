/* Where a host's copies are put, against a map in which each byte says whose copy it last was. */
#include <stdlib.h>

#include "model/host_copy.h"
#include "support/unit.h"
#include "topo/fixtures.h"

enum {
    GROUPS = 40,
    ROOM_BYTES = 200
};

typedef struct room_map {
    shc_host_copies copies;
    int owners[ROOM_BYTES]; /* 1 + a group, as the next two are indexed */
    int users[1 + GROUPS];
    uint64_t versions[1 + GROUPS];
    int all_users;
    int found; /* copies that were still there */
} room_map;

static size_t longest_unused_run(const room_map *map)
{
    size_t longest = 0;
    for (size_t at = 0, run = 0; at < ROOM_BYTES; at++) {
        run = map->users[map->owners[at]] == 0 ? run + 1 : 0;
        longest = shc_max(longest, run);
    }
    return longest;
}

static void take(room_map *map, int group, uint64_t version)
{
    size_t bytes = group == 0 ? ROOM_BYTES : 1 + (size_t)group * 7 % 50;
    shc_host_copy copy;
    if (!shc_host_copy_take(&map->copies, group, version, bytes, &copy)) {
        ck_assert_uint_lt(longest_unused_run(map), bytes);
        return;
    }
    size_t offset = (size_t)(copy.data - map->copies.view) - map->copies.first_offset;
    ck_assert_uint_le(offset + bytes, ROOM_BYTES);
    for (int *owner = map->owners; copy.is_new && owner < map->owners + ROOM_BYTES; owner++) {
        *owner = *owner == 1 + group ? 0 : *owner; /* what is left of its last copy */
    }
    bool is_right = copy.is_new || map->versions[1 + group] == version;
    for (int *owner = map->owners + offset; owner < map->owners + offset + bytes; owner++) {
        is_right &= copy.is_new ? map->users[*owner] == 0 : *owner == 1 + group;
        *owner = 1 + group;
    }
    ck_assert_msg(is_right, "group %d got a place that is in use, or a stale copy", group);
    map->versions[1 + group] = version;
    map->users[1 + group]++;
    map->all_users++;
    map->found += !copy.is_new;
}

static void give_all(room_map *map, int group)
{
    for (; map->users[1 + group] > 0; map->users[1 + group]--, map->all_users--) {
        shc_host_copy_give(&map->copies, group);
    }
}

START_TEST(a_place_is_never_given_out_while_it_is_in_use)
{
    room_map map = {0};
    assert_ok(shc_host_copies_imagine(&map.copies, ROOM_BYTES, GROUPS));
    uint64_t version = 0;
    uint64_t seed = 1;
    for (int round = 0; round < 100000; round++) {
        int group = random_below(&seed, GROUPS);
        if (random_below(&seed, 12) == 0) {
            take(&map, group, version);
        } else {
            give_all(&map, group);
            version += map.all_users == 0 && random_below(&seed, 50) == 0;
        }
    }
    ck_assert_uint_gt(version, 10);
    ck_assert_int_gt(map.found, 100);
    free(map.copies.directory);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_place_is_never_given_out_while_it_is_in_use);
}
