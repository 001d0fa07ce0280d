/* A visit reaches every rank that can answer, once, and says what became of the rest. */
#include <stdlib.h>

#include "diag/watchdog/canvass.h"
#include "diag/watchdog/crew.h"
#include "diag/watchdog/visit.h"

static shc_survey survey;

/* Gives these ranks a sentence. The survey is as it came: a rank may be there twice.
 */
static void tell(int ranks, const shc_contact *via, uint64_t budget_ns)
{
    shc_station *station = open_station();
    shc_order order = {.kind = SHC_ORDER_NOTICE,
                       .leader = -1,
                       .budget_ns = budget_ns,
                       .notice = {.status = SHC_ERR_TIMEOUT, .summary = "timeout: a test"}};
    shc_contact *contacts = calloc((size_t)ranks, sizeof *contacts);
    for (int rank = 0; rank < ranks; rank++) {
        contacts[rank] = crew[rank].contact;
        contacts[rank].is_wanted = true;
    }
    shc_visit *visit = shc_visit_start(station, &order, contacts, (size_t)ranks, via);
    for (uint64_t next_ns; (next_ns = shc_visit_advance(visit)) != 0;) {
        shc_station_wait(station, next_ns);
    }
    assert_ok(shc_wire_get_states(shc_visit_states(visit), &survey));
    shc_visit_free(visit);
    close_station(station);
}

/* NULL if it is not there. Asserts that it is not there twice. */
static const shc_state_head *head_of(int rank)
{
    const shc_state_head *head = NULL;
    for (size_t i = 0; i < survey.count; i++) {
        if (shc_state_rank(&survey.states[i]) == rank) {
            ck_assert_msg(head == NULL, "rank %d is there twice", rank);
            head = &survey.states[i].head;
        }
    }
    return head;
}

static void assert_was_told_once(int rank)
{
    const shc_state_head *head = head_of(rank);
    ck_assert_msg(head != NULL && head->source == SHC_SOURCE_ITSELF, "rank %d is silent", rank);
    ck_assert(crew[rank].wakes == 1 && head->failure.status == SHC_ERR_TIMEOUT);
    ck_assert_str_eq(atomic_load(&crew[rank].sentence)->summary, "timeout: a test");
}

START_TEST(every_rank_is_reached_exactly_once)
{
    static const int ranks_per_host[] = {1, 3, 8, MOST_MEMBERS};
    for (int rank = 0; rank < MOST_MEMBERS; rank++) {
        start_member(rank, rank / ranks_per_host[_i], MOST_MEMBERS);
    }
    tell(MOST_MEMBERS, _i % 2 == 0 ? NULL : &crew[41].contact, SHC_LONGEST_BUDGET_NS);
    for (int rank = 0; rank < MOST_MEMBERS; rank++) {
        assert_was_told_once(rank);
    }
}

/* Branches are cut from the ranks in the order of their hosts' ids. */
static int place_of(int rank)
{
    int place = 0;
    for (int other = 0; other < MOST_MEMBERS; other++) {
        place += crew[other].contact.host < crew[rank].contact.host;
    }
    return place;
}

/* Two ranks in three are silent, and so most branches start with one. */
START_TEST(silent_ranks_hide_no_other)
{
    bool listens = _i == 1;
    uint16_t port;
    open_dead_port(listens, &port);
    for (int rank = 0; rank < MOST_MEMBERS; rank++) {
        start_member(rank, rank, MOST_MEMBERS);
    }
    for (int rank = 0; rank < MOST_MEMBERS; rank++) {
        crew[rank].contact.local_port =
            place_of(rank) % 3 == 2 ? crew[rank].contact.local_port : port;
    }
    tell(MOST_MEMBERS, NULL, listens ? 10 * SHC_SECOND : SHC_LONGEST_BUDGET_NS);
    for (int rank = 0; rank < MOST_MEMBERS; rank++) {
        if (crew[rank].contact.local_port != port) {
            assert_was_told_once(rank);
            continue;
        }
        const shc_state_head *head = head_of(rank);
        ck_assert(head != NULL && crew[rank].wakes == 0);
        ck_assert_uint_eq(head->source, listens ? SHC_SOURCE_MUTE : SHC_SOURCE_REFUSED);
        ck_assert_str_eq(head->identity.host_name, crew[rank].contact.host_name);
        ck_assert_int_eq(strtol(head->tried_at + strlen("127.0.0.1:"), NULL, 10), port);
    }
}

START_TEST(a_host_mate_that_does_not_pick_up_has_its_record_read)
{
    start_member(0, 0, 2);
    start_member(1, 0, 2);
    example_call(shc_watchdog_recorder(crew[1].watchdog), crew[1].world, 0);
    open_dead_port(false, &crew[1].contact.local_port);
    tell(2, &crew[0].contact, SHC_LONGEST_BUDGET_NS);
    assert_was_told_once(0);
    ck_assert(head_of(1)->source == SHC_SOURCE_FILE && head_of(1)->calls == 1);
}

START_TEST(a_stranger_on_a_ranks_port_is_not_taken_for_it)
{
    start_member(0, 0, 2);
    start_member(1, 1, 2);
    crew[0].contact.local_port = crew[1].contact.local_port;
    tell(1, NULL, SHC_LONGEST_BUDGET_NS);
    ck_assert(survey.count == 1 && head_of(0)->source == SHC_SOURCE_REFUSED);
    ck_assert_int_eq(crew[1].wakes, 0);
}

START_TEST(only_the_wanted_ranks_answer_and_with_the_depth_asked_for)
{
    start_crew(12, 3);
    for (int i = 0; i < 10; i++) {
        example_call(shc_watchdog_recorder(crew[7].watchdog), crew[7].world, 0);
    }
    shc_station *station = open_station();
    shc_order order = peek_order();
    assert_ok(shc_canvass_contacts(station, &crew[0].contact));
    assert_ok(shc_canvass(station, &order, (int[]){7, 11}, 2, NULL, &survey));
    ck_assert(survey.count == 2 && head_of(7) != NULL && head_of(11) != NULL);
    ck_assert(survey.states->call_count == order.depth && survey.states->calls->number == 7);
}

/* Each rank shares a communicator only with the one before and the one after. */
START_TEST(ranks_are_found_through_those_that_know_them)
{
    enum {
        RANKS = 6
    };
    for (int rank = 0; rank < RANKS; rank++) {
        start_member(rank, rank, RANKS);
        shc_recorder_remove_comm(shc_watchdog_recorder(crew[rank].watchdog), crew[rank].world);
    }
    for (int first = 0; first + 1 < RANKS; first++) {
        shc_comm_facts facts = example_facts(1 + (uint64_t)first, "pair", 2);
        facts.runs->first = first;
        for (int rank = first; rank < first + 2; rank++) {
            shc_recorder_add_comm(shc_watchdog_recorder(crew[rank].watchdog), &facts);
            assert_ok(join(rank, first, 2));
        }
    }
    assert_all_answer(RANKS);
}

START_TEST(a_rank_that_cannot_be_reached_is_named_on_joining)
{
    start_member(0, 0, 2);
    start_member(1, 1, 2);
    open_dead_port(false, &crew[1].contact.local_port);
    assert_fails(join(0, 0, 2), SHC_ERR_SYSTEM,
                 "cannot reach that of rank 1 (node1) at 127.0.0.1:");
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_loop_test(tests, every_rank_is_reached_exactly_once, 0, 4);
    tcase_add_loop_test(tests, silent_ranks_hide_no_other, 0, 2);
    tcase_add_test(tests, a_host_mate_that_does_not_pick_up_has_its_record_read);
    tcase_add_test(tests, a_stranger_on_a_ranks_port_is_not_taken_for_it);
    tcase_add_test(tests, only_the_wanted_ranks_answer_and_with_the_depth_asked_for);
    tcase_add_test(tests, ranks_are_found_through_those_that_know_them);
    tcase_add_test(tests, a_rank_that_cannot_be_reached_is_named_on_joining);
}
