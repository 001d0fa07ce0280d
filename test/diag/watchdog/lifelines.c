/* A lifeline tells a death from a farewell. Rank 1 is a child process. */
#include <stdlib.h>
#include <unistd.h>

#include "diag/watchdog/crew.h"
#include "diag/watchdog/lifeline.h"

static pid_t child;
static int to_child;
static shc_station *station;
static shc_lifelines lifelines;
static shc_lifeline_news news;

typedef enum command {
    LEAVE,
    EXIT_WELL,
    EXIT_BADLY,
    FORK
} command;

/* The grandchild lives until the test ends, as a data loader may outlive its rank. */
static void be_rank_1(int fd)
{
    start_member(1, 1, 2);
    send(fd, &crew[1].contact, sizeof crew[1].contact, 0);
    for (command order; recv(fd, &order, sizeof order, 0) > 0; send(fd, "", 1, 0)) {
        if (order == LEAVE) {
            shc_watchdog_stop(crew[1].watchdog);
        } else if (order != FORK) {
            exit(order == EXIT_WELL ? 0 : 3);
        } else if (fork() == 0) {
            recv(fd, &order, sizeof order, 0);
            break;
        }
    }
    _exit(0);
}

static void start_rank_1(void)
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    child = start_child();
    close(ends[child == 0]);
    if (child == 0) {
        be_rank_1(ends[0]);
    }
    to_child = ends[1];
    ck_assert_int_eq(recv(to_child, &crew[1].contact, sizeof(shc_contact), 0), sizeof(shc_contact));
}

/* Returns once it has obeyed. */
static void command_child(command order)
{
    ck_assert_int_eq(send(to_child, &order, sizeof order, 0), sizeof order);
    ck_assert_int_ge(recv(to_child, &(char){0}, 1, 0), 0);
}

static shc_lifeline_stage advance(void)
{
    shc_switchboard_wait(&station->board, 0);
    shc_lifelines_advance(&lifelines, &station->self, &news);
    return lifelines.lines->stage;
}

static void hold_lifeline(void)
{
    station = open_station();
    shc_lifelines_offer(&lifelines, &station->board, &station->self, &crew[1].contact);
    await(advance() == SHC_LIFELINE_HELD);
    ck_assert(!news.has_news);
}

START_TEST(a_killed_rank_is_a_loss_even_if_its_child_lives)
{
    hold_lifeline();
    if (_i == 1) {
        command_child(FORK);
    }
    kill_child(child);
    await(advance() == SHC_LIFELINE_NONE);
    ck_assert(news.is_urgent && news.deaths.count == 1 && news.deaths.ranks[0] == 1);
}

START_TEST(a_rank_that_leaves_is_no_news)
{
    hold_lifeline();
    command_child(LEAVE);
    kill_child(child);
    await(advance() == SHC_LIFELINE_NONE);
    ck_assert(!news.has_news && news.deaths.count == 0);
}

START_TEST(a_rank_that_exits_leaves_its_last_state)
{
    hold_lifeline();
    command_child(_i == 0 ? EXIT_WELL : EXIT_BADLY);
    ck_assert_int_eq(await_child(child), 3 * _i);
    await(advance() == SHC_LIFELINE_FAREWELL && news.has_news);
    ck_assert(news.deaths.count == 0 && news.is_urgent == (_i == 1));

    shc_bytes farewells = {0};
    shc_survey heard = {0};
    shc_lifelines_put_farewells(&lifelines, &farewells);
    assert_ok(shc_wire_get_states(&farewells, &heard));
    const shc_state_head *head = &heard.states->head;
    ck_assert(heard.count == 1 && head->identity.rank == 1 && head->source == SHC_SOURCE_FAREWELL);
    ck_assert(head->presence.life == SHC_LIFE_EXITED && head->presence.exit_status == 3 * _i);
    shc_survey_free(&heard);
    free(farewells.data);
}

START_TEST(a_rank_with_no_room_declines_a_lifeline)
{
    static shc_lifelines others[SHC_MOST_LIFELINES];
    station = open_station();
    for (shc_lifelines *other = others; other < others + SHC_COUNT_OF(others); other++) {
        shc_lifelines_offer(other, &station->board, &station->self, &crew[1].contact);
        await((shc_switchboard_wait(&station->board, 0),
               shc_lifelines_advance(other, &station->self, &news),
               other->lines->stage == SHC_LIFELINE_HELD));
    }
    shc_lifelines_offer(&lifelines, &station->board, &station->self, &crew[1].contact);
    await(advance() == SHC_LIFELINE_NONE);
    ck_assert(!news.has_news);
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_checked_fixture(tests, start_rank_1, NULL);
    tcase_add_loop_test(tests, a_killed_rank_is_a_loss_even_if_its_child_lives, 0, 2);
    tcase_add_test(tests, a_rank_that_leaves_is_no_news);
    tcase_add_loop_test(tests, a_rank_that_exits_leaves_its_last_state, 0, 2);
    tcase_add_test(tests, a_rank_with_no_room_declines_a_lifeline);
}
