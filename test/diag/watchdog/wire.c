/* Messages come back as they were packed, within the parsers' limits. */
#include "diag/watchdog/wire.h"

#include <stdlib.h>

#include "diag/recorder/example.h"
#include "diag/recorder/scratch.h"

static shc_bytes message;
static shc_state state;
static shc_survey survey;
static shc_order order;
static shc_contact *contacts;
static size_t count;

static void make_state(void)
{
    static shc_record record;
    example_record(1, &record);
    example_fail(&record);
    assert_ok(shc_record_parse(&record, sizeof record, false, SHC_RECORD_CALLS, &state, NULL));
}

static shc_status get_states(void)
{
    shc_survey_free(&survey);
    return shc_wire_get_states(&message, &survey);
}

static shc_status send_state(const shc_state *sent)
{
    message.size = 0;
    shc_wire_put_state(&message, sent);
    return get_states();
}

static shc_status get_visit(void)
{
    free(contacts);
    return shc_wire_get_visit(&message, &order, &contacts, &count);
}

static shc_status send_visit(shc_order sent, shc_contact contact)
{
    message.size = 0;
    shc_wire_put_visit(&message, &sent, &contact, 1);
    return get_visit();
}

#define assert_same_bytes(a, b, bytes) \
    ck_assert(memcmp((const char *)(a), (const char *)(b), bytes) == 0)

#define assert_same_array(a, b, array, length)                                       \
    do {                                                                             \
        ck_assert((a)->length == (b)->length && (a)->length > 0);                    \
        assert_same_bytes((a)->array, (b)->array, (a)->length * sizeof *(a)->array); \
    } while (0)

START_TEST(states_come_back_one_after_another)
{
    shc_wire_put_state(&message, &(shc_state){.head.identity.rank = 9});
    shc_wire_put_state(&message, &state);
    assert_ok(get_states());
    ck_assert(survey.count == 2 && shc_state_rank(survey.states) == 9);
    const shc_state *back = &survey.states[1];
    assert_same_bytes(&back->head, &state.head, sizeof state.head);
    assert_same_array(back, &state, comms, comm_count);
    assert_same_array(back, &state, calls, call_count);
    assert_same_array(back, &state, sites, site_count);
    assert_same_array(back, &state, stacks, stack_count);
    assert_same_array(back, &state, frames, frame_count);
}

START_TEST(a_visit_comes_back_with_every_number_at_its_limit)
{
    shc_order sent = {.kind = SHC_ORDER_NOTICE,
                      .leader = SHC_MOST_RANKS - 1,
                      .depth = SHC_RECORD_CALLS,
                      .detail = SHC_DETAIL_STACKS,
                      .budget_ns = SHC_LONGEST_BUDGET_NS,
                      .notice = {.verdict = SHC_VERDICT_NETWORK,
                                 .status = SHC_ERR_INTERNAL,
                                 .culprits = {.count = 4, .ranks = {1, 2, 3, 4}},
                                 .summary = "network"}};
    shc_contact contact;
    memset(&contact, 'x', sizeof contact);
    contact.rank = SHC_MOST_RANKS - 1;
    contact.address_count = SHC_MOST_ADDRESSES;
    contact.host_name[sizeof contact.host_name - 1] = '\0';
    assert_ok(send_visit(sent, contact));
    ck_assert_uint_eq(count, 1);
    assert_same_bytes(&order, &sent, sizeof sent);
    assert_same_bytes(contacts, &contact, sizeof contact);
}

START_TEST(an_order_past_a_limit_is_refused)
{
    static const shc_order bad[] = {{.kind = SHC_ORDER_END},
                                    {.leader = -2},
                                    {.leader = SHC_MOST_RANKS},
                                    {.depth = SHC_RECORD_CALLS + 1},
                                    {.detail = SHC_DETAIL_END},
                                    {.budget_ns = SHC_LONGEST_BUDGET_NS + 1},
                                    {.notice.verdict = SHC_VERDICT_END},
                                    {.notice.hold_ns = SHC_LONGEST_BUDGET_NS + 1},
                                    {.notice.status = SHC_ERR_ABORTED + 1},
                                    {.notice.culprits.count = SHC_FEW_RANKS + 1},
                                    {.notice.culprits = {.count = 1, .ranks = {-1}}}};
    for (size_t i = 0; i < SHC_COUNT_OF(bad); i++) {
        assert_fails(send_visit(bad[i], (shc_contact){0}), SHC_ERR_PEER, "has a bad order");
    }
}

START_TEST(a_contact_past_a_limit_is_refused)
{
    static const shc_contact bad[] = {
        {.rank = -1}, {.rank = SHC_MOST_RANKS}, {.address_count = SHC_MOST_ADDRESSES + 1}};
    for (size_t i = 0; i < SHC_COUNT_OF(bad); i++) {
        assert_fails(send_visit((shc_order){0}, bad[i]), SHC_ERR_PEER, "has a bad contact");
        ck_assert(contacts == NULL && count == 0);
    }
}

START_TEST(each_list_of_a_state_has_a_limit)
{
    static shc_comm_entry comms[SHC_RECORD_COMMS + 1];
    static shc_site zeros[SHC_MOST_STACKS * SHC_MOST_STACK_FRAMES + 1];
    for (size_t i = 0; i < SHC_COUNT_OF(comms); i++) {
        comms[i].facts.size = 1;
    }
    shc_state full = {.comms = comms,
                      .calls = (shc_call_entry *)zeros,
                      .sites = zeros,
                      .stacks = (shc_stack *)zeros,
                      .frames = zeros,
                      .comm_count = SHC_RECORD_COMMS,
                      .call_count = SHC_RECORD_CALLS,
                      .site_count = SHC_RECORD_SITES,
                      .stack_count = SHC_MOST_STACKS,
                      .frame_count = SHC_COUNT_OF(zeros) - 1};
    assert_ok(send_state(&full));
    size_t *counts[] = {&full.comm_count, &full.call_count, &full.site_count, &full.stack_count,
                        &full.frame_count};
    for (size_t i = 0; i < SHC_COUNT_OF(counts); i++) {
        ++*counts[i];
        assert_fails(send_state(&full), SHC_ERR_PEER, "has too long a list");
        --*counts[i];
    }
}

START_TEST(a_list_is_no_longer_than_its_message_could_hold)
{
    shc_bytes_add(&message, "\1\0\0\x10\0\0\0\0\0", 9); /* one word, of 2^20 */
    assert_fails(shc_wire_get_contacts(&message, &contacts, &count), SHC_ERR_PEER,
                 "too long a list");
}

START_TEST(a_state_is_checked_as_a_record_is)
{
    state.stacks->first_frame = UINT32_MAX;
    assert_fails(send_state(&state), SHC_ERR_PEER, "a stack is out of range");
    state.stacks->first_frame = 0;
    state.head.source = SHC_SOURCE_END;
    assert_fails(send_state(&state), SHC_ERR_PEER, "the state of its process is out of range");
}

START_TEST(texts_arrive_printable_and_ended)
{
    shc_contact contact = {0};
    memset(contact.host_name, '\n', sizeof contact.host_name);
    assert_ok(send_visit((shc_order){.notice.summary = "\033[2J"}, contact));
    ck_assert_str_eq(order.notice.summary, "?[2J");
    ck_assert(strspn(contacts->host_name, "?") == 71 && contacts->host_name[71] == '\0');
}

START_TEST(states_cut_anywhere_keep_those_before_the_cut)
{
    shc_wire_put_state(&message, &state);
    size_t first_bytes = message.size;
    shc_wire_put_state(&message, &state);
    while (--message.size > first_bytes) {
        assert_fails(get_states(), SHC_ERR_PEER, "a watchdog's message");
        ck_assert_uint_eq(survey.count, 1);
    }
}

START_TEST(a_visit_must_have_its_exact_length)
{
    assert_ok(send_visit((shc_order){.depth = 4}, (shc_contact){.rank = 3}));
    shc_bytes_add(&message, "", 1);
    assert_fails(get_visit(), SHC_ERR_PEER, "goes on past its end");
    for (message.size--; message.size-- > 0;) {
        assert_fails(get_visit(), SHC_ERR_PEER, "a watchdog's message");
    }
}

START_TEST(a_message_cannot_grow_past_its_limit)
{
    static char piece[1 << 20];
    for (size_t bytes = 0; bytes < SHC_MOST_MESSAGE_BYTES; bytes += sizeof piece) {
        shc_bytes_add(&message, piece, sizeof piece);
    }
    ck_assert(!message.has_failed);
    shc_bytes_add(&message, piece, 1);
    ck_assert(message.has_failed && message.size == SHC_MOST_MESSAGE_BYTES);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_state, NULL);
    tcase_add_test(tests, states_come_back_one_after_another);
    tcase_add_test(tests, a_visit_comes_back_with_every_number_at_its_limit);
    tcase_add_test(tests, an_order_past_a_limit_is_refused);
    tcase_add_test(tests, a_contact_past_a_limit_is_refused);
    tcase_add_test(tests, each_list_of_a_state_has_a_limit);
    tcase_add_test(tests, a_list_is_no_longer_than_its_message_could_hold);
    tcase_add_test(tests, a_state_is_checked_as_a_record_is);
    tcase_add_test(tests, texts_arrive_printable_and_ended);
    tcase_add_test(tests, states_cut_anywhere_keep_those_before_the_cut);
    tcase_add_test(tests, a_visit_must_have_its_exact_length);
    tcase_add_test(tests, a_message_cannot_grow_past_its_limit);
}
