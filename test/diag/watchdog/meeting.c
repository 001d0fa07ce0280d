/* A meeting point tells ranks of each other once all have come, and puts up with bad tickets. */
#include "diag/watchdog/meeting.h"

#include <stdlib.h>

#include "support/unit.h"

static shc_venue venue;
static shc_contact *contacts;
static size_t count;

static void open_venue(void)
{
    assert_ok(shc_meeting_open(&(shc_settings){.interface = "lo"}, &venue));
}

/* As the rank whose number is its place plus 100. */
static shc_status attend(shc_ticket ticket)
{
    shc_contact self = {.rank = 100 + ticket.place, .network = shc_own_network()};
    free(contacts);
    return shc_meeting_attend(&venue, &ticket, &self, &contacts, &count);
}

START_TEST(ranks_are_told_of_their_color_by_key_and_place)
{
    const shc_ticket tickets[] = {{1, 4, 0, .color = 5, .key = 9},
                                  {1, 4, 1, .color = 6, .key = 0},
                                  {1, 4, 2, .color = 5, .key = -3},
                                  {1, 4, 3, .color = 5, .key = 9}};
    for (int i = 0; i < 6; i++) { /* coming twice counts once */
        assert_ok(attend(tickets[i % 3]));
        ck_assert_uint_eq(count, 0);
    }
    assert_ok(attend(tickets[3]));
    ck_assert(count == 3 && contacts[0].rank == 102 && contacts[1].rank == 100 &&
              contacts[2].rank == 103);
    assert_ok(attend(tickets[1]));
    ck_assert(count == 1 && contacts[0].rank == 101);
}
END_TEST

START_TEST(a_bad_ticket_or_secret_gets_no_answer)
{
    assert_fails(attend((shc_ticket){.size = 2, .place = 2}), SHC_ERR_PEER, "does not answer");
    assert_fails(attend((shc_ticket){.size = 2, .place = -1}), SHC_ERR_PEER, "does not answer");
    assert_fails(attend((shc_ticket){.size = -1}), SHC_ERR_PEER, "does not answer");
    venue.secret[0] ^= 1;
    assert_fails(attend((shc_ticket){.size = 1}), SHC_ERR_PEER, "does not answer");
    venue.secret[0] ^= 1;
    assert_ok(attend((shc_ticket){.size = 1}));
    ck_assert_uint_eq(count, 1);
}
END_TEST

START_TEST(only_gatherings_that_are_whole_make_way)
{
    assert_ok(attend((shc_ticket){.gathering = 1, .size = INT32_MAX}));
    assert_ok(attend((shc_ticket){.gathering = 2, .size = SHC_MOST_TICKETS - 2}));
    for (uint64_t gathering = 3; gathering < 8; gathering++) {
        assert_ok(attend((shc_ticket){.gathering = gathering, .size = 1}));
        ck_assert_uint_eq(count, 1);
    }
    assert_ok(attend((shc_ticket){.gathering = 8, .size = 2}));
    assert_ok(attend((shc_ticket){.gathering = 9, .size = 1}));
    ck_assert_uint_eq(count, 0);
    assert_ok(attend((shc_ticket){.gathering = 8, .size = 2, .place = 1}));
    ck_assert_uint_eq(count, 2);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_venue, NULL);
    tcase_add_test(tests, ranks_are_told_of_their_color_by_key_and_place);
    tcase_add_test(tests, a_bad_ticket_or_secret_gets_no_answer);
    tcase_add_test(tests, only_gatherings_that_are_whole_make_way);
}
