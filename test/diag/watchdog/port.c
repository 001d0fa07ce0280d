/* Whom a watchdog's port admits, and that nobody can hold it up. The handshake here is written from
 * its description in link.h. */
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "diag/watchdog/canvass.h"
#include "diag/watchdog/crew.h"
#include "diag/watchdog/siphash.h"
#include "diag/watchdog/socket.h"
#include "support/numbers.h"

#define NONCE UINT64_C(0x1234)

/* The key is the bytes 0 to 15, and each message counts up from 0. The results are those of
 * `openssl mac -macopt hexkey:000102030405060708090a0b0c0d0e0f -macopt size:8 SIPHASH`. */
START_TEST(siphash_gives_the_reference_values)
{
    static const uint64_t words[] = {0x0706050403020100, 0x0f0e0d0c0b0a0908, 0x1716151413121110};
    static const uint64_t expected[] = {0x726fdb47dd0e0e31, 0x93f5f5799a932462, 0x3f2acc7f57c29bdb,
                                        0xb8ad50c6f649af94};
    for (size_t count = 0; count < SHC_COUNT_OF(expected); count++) {
        ck_assert_uint_eq(shc_siphash(words, words, count), expected[count]);
    }
}

static void say(int fd, uint64_t word)
{
    send(fd, &word, sizeof word, MSG_NOSIGNAL); /* the other side may have hung up */
}

static uint64_t hear(int fd)
{
    uint64_t word;
    ck_assert_int_eq(recv(fd, &word, sizeof word, MSG_WAITALL), sizeof word);
    return word;
}

static void assert_hangs_up_without_a_word(int fd)
{
    ssize_t got = recv(fd, &(char){0}, 1, 0);
    ck_assert_msg(got == 0 || (got < 0 && errno == ECONNRESET), "recv gave %zd", got);
    close(fd);
}

static uint64_t proof(const uint64_t secret[2], char side, uint64_t challenge)
{
    return shc_siphash(secret, (uint64_t[]){(uint64_t)side, NONCE, challenge}, 3);
}

/* Calls rank 0, and goes as far as anybody can. */
static int greet(uint64_t *challenge)
{
    int fd = connect_to(crew[0].contact.local_port);
    say(fd, SHC_LINK_MAGIC);
    say(fd, NONCE);
    *challenge = hear(fd);
    ck_assert_uint_eq(hear(fd), proof(crew[0].contact.secret, 'S', *challenge));
    return fd;
}

static int enter(void)
{
    uint64_t challenge;
    int fd = greet(&challenge);
    say(fd, proof(crew[0].contact.secret, 'C', challenge));
    return fd;
}

static void assert_is_served(int fd)
{
    say(fd, SHC_MESSAGE_INTRODUCE);
    uint64_t header = hear(fd);
    ck_assert((uint32_t)header == SHC_MESSAGE_ANSWER && header >> 32 > 0);
    close(fd);
}

static void assert_is_turned_away(int fd, uint64_t its_proof)
{
    say(fd, its_proof);
    say(fd, SHC_MESSAGE_INTRODUCE);
    assert_hangs_up_without_a_word(fd);
}

START_TEST(only_a_holder_of_the_secret_is_served)
{
    start_crew(2, 2);
    uint64_t challenge;
    for (int half = 0; half < 2; half++) {
        uint64_t secret[] = {crew[0].contact.secret[0], crew[0].contact.secret[1]};
        secret[half] ^= 1;
        int fd = greet(&challenge);
        assert_is_turned_away(fd, proof(secret, 'C', challenge));
    }
    assert_is_served(enter());
}

START_TEST(a_proof_cannot_be_replayed_or_echoed)
{
    start_crew(1, 1);
    uint64_t challenge;
    int fd = greet(&challenge);
    uint64_t overheard = proof(crew[0].contact.secret, 'C', challenge);
    say(fd, overheard);
    assert_is_served(fd);
    assert_is_turned_away(greet(&challenge), overheard);
    fd = greet(&challenge);
    assert_is_turned_away(fd, proof(crew[0].contact.secret, 'S', challenge));
}

START_TEST(garbage_and_other_versions_get_no_answer)
{
    start_crew(1, 1);
    for (uint64_t round = 0; round < 50; round++) {
        int fd = connect_to(crew[0].contact.local_port);
        say(fd, round == 0 ? SHC_LINK_MAGIC + (UINT64_C(1) << 56) : number_hash(round, 0, 0));
        for (uint64_t word = 1; word < round + 2; word++) {
            say(fd, number_hash(round, word, 0));
        }
        assert_hangs_up_without_a_word(fd);
    }
    assert_is_served(enter());
}

START_TEST(a_bad_message_ends_only_its_own_connection)
{
    static const uint64_t headers[] = {SHC_MESSAGE_END, SHC_MESSAGE_ANSWER, SHC_MESSAGE_VISIT,
                                       (uint64_t)(SHC_MOST_MESSAGE_BYTES + 1) << 32};
    start_crew(1, 1);
    for (size_t i = 0; i < SHC_COUNT_OF(headers); i++) {
        int fd = enter();
        say(fd, headers[i]);
        assert_hangs_up_without_a_word(fd);
    }
    assert_is_served(enter());
}

/* A link that has called the test, which has answered with a proof of `secret`. */
static int answer_link(shc_link *link, const uint64_t secret[2])
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    shc_link_start(link, ends[0], true, (uint64_t[]){1, 2});
    shc_link_advance(link);
    ck_assert_uint_eq(hear(ends[1]), SHC_LINK_MAGIC);
    uint64_t nonce = hear(ends[1]);
    say(ends[1], NONCE);
    say(ends[1], shc_siphash(secret, (uint64_t[]){'S', nonce, NONCE}, 3));
    shc_link_advance(link);
    return ends[1];
}

START_TEST(a_caller_tells_a_wrong_callee_nothing)
{
    shc_link link;
    int fd = answer_link(&link, (uint64_t[]){1, 3});
    ck_assert(!shc_link_is_admitted(&link) && link.fd < 0 && link.error == EPROTO);
    assert_hangs_up_without_a_word(fd);
}

START_TEST(a_length_alone_takes_no_memory)
{
    shc_link link;
    say(answer_link(&link, (uint64_t[]){1, 2}), (uint64_t)SHC_MOST_MESSAGE_BYTES << 32);
    shc_link_advance(&link);
    ck_assert(link.fd >= 0 && link.stage == SHC_LINK_PAYLOAD && link.incoming.capacity <= 64);
    shc_link_end(&link, 0);

    say(answer_link(&link, (uint64_t[]){1, 2}), (uint64_t)(SHC_MOST_MESSAGE_BYTES + 1) << 32);
    shc_link_advance(&link);
    ck_assert(link.fd < 0 && link.error == EPROTO && link.incoming.capacity == 0);
}

START_TEST(silent_and_slow_callers_hold_up_no_survey)
{
    start_crew(2, 1);
    int slow[2 * SHC_MOST_CALLERS];
    say(enter(), UINT64_C(1000) << 32); /* and the message never comes */
    for (size_t i = 0; i < SHC_COUNT_OF(slow); i++) {
        slow[i] = connect_to(crew[i % 2].contact.local_port);
        connect_to(crew[i % 2].contact.local_port);
    }
    for (int byte = 0; byte < 8; byte++) {
        for (size_t i = 0; i < SHC_COUNT_OF(slow); i++) {
            send(slow[i], &(char){(char)(SHC_LINK_MAGIC >> 8 * byte)}, 1, MSG_NOSIGNAL);
        }
        assert_all_answer(2);
    }
}

START_TEST(a_silent_caller_is_dropped_in_the_end)
{
    start_crew(1, 1);
    assert_hangs_up_without_a_word(connect_to(crew[0].contact.local_port));
}

static shc_switchboard *open_port(uint16_t *port)
{
    shc_switchboard *board = &open_station()->board;
    struct in6_addr loopback = shc_loopback();
    board->listeners[0] = shc_socket_listen(&loopback, port);
    ck_assert_int_ge(board->listeners[0], 0);
    return board;
}

START_TEST(one_caller_too_many_pushes_out_the_oldest)
{
    uint16_t port;
    shc_switchboard *board = open_port(&port);
    int oldest = connect_to(port);
    for (int i = 0; i < 3 * SHC_MOST_CALLERS; i++) {
        connect_to(port);
        shc_switchboard_wait(board, shc_now_ns() + PATIENCE_NS);
        ck_assert_uint_le(board->link_count, SHC_MOST_CALLERS);
    }
    assert_hangs_up_without_a_word(oldest);
}

START_TEST(with_no_descriptor_left_it_sleeps_and_then_recovers)
{
    uint16_t port;
    shc_switchboard *board = open_port(&port);
    int caller = connect_to(port);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)caller, usual.rlim_max}), 0);
    int wakes = 0;
    for (uint64_t end_ns = shc_now_ns() + SHC_SECOND / 2; shc_now_ns() < end_ns; wakes++) {
        shc_switchboard_wait(board, end_ns);
    }
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &usual), 0);
    ck_assert_uint_eq(board->link_count, 0);
    ck_assert_int_le(wakes, 50);
    await((shc_switchboard_wait(board, 0), board->link_count == 1));
}

/* Asserts that each is on loopback. */
static int count_listeners(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        int listens = 0;
        struct sockaddr_in address = {0};
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        if (listens) {
            getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
            ck_assert(address.sin_family == AF_INET &&
                      address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
            count++;
        }
    }
    return count;
}

START_TEST(on_one_network_it_listens_only_on_loopback)
{
    start_crew(2, 2);
    ck_assert_int_eq(count_listeners(), 2);
    ck_assert(crew[0].contact.port == 0 && crew[0].contact.address_count == 0);
}

START_TEST(for_other_hosts_it_listens_only_on_the_chosen_interface)
{
    shc_copy_text(crew_settings.interface, sizeof crew_settings.interface, "lo");
    start_crew(1, 1);
    shc_contact contact = shc_watchdog_contact(crew[0].watchdog, true);
    ck_assert_uint_eq(shc_watchdog_contact(crew[0].watchdog, true).port, contact.port);
    ck_assert(count_listeners() == 2 && contact.port != contact.local_port);
    crew[0].contact.local_port = contact.port;
    assert_is_served(enter());
}

START_TEST(an_unknown_interface_is_named_and_the_host_still_works)
{
    shc_copy_text(crew_settings.interface, sizeof crew_settings.interface, "nonesuch");
    start_crew(1, 1);
    ck_assert_uint_eq(shc_watchdog_contact(crew[0].watchdog, true).port, 0);
    assert_fails(join(0, 0, 1), SHC_ERR_SYSTEM, "SHC_INTERFACE is \"nonesuch\"");
    assert_all_answer(1);
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_test(tests, siphash_gives_the_reference_values);
    tcase_add_test(tests, only_a_holder_of_the_secret_is_served);
    tcase_add_test(tests, a_proof_cannot_be_replayed_or_echoed);
    tcase_add_test(tests, garbage_and_other_versions_get_no_answer);
    tcase_add_test(tests, a_bad_message_ends_only_its_own_connection);
    tcase_add_test(tests, a_caller_tells_a_wrong_callee_nothing);
    tcase_add_test(tests, a_length_alone_takes_no_memory);
    tcase_add_test(tests, silent_and_slow_callers_hold_up_no_survey);
    tcase_add_test(tests, a_silent_caller_is_dropped_in_the_end);
    tcase_add_test(tests, one_caller_too_many_pushes_out_the_oldest);
    tcase_add_test(tests, with_no_descriptor_left_it_sleeps_and_then_recovers);
    tcase_add_test(tests, on_one_network_it_listens_only_on_loopback);
    tcase_add_test(tests, for_other_hosts_it_listens_only_on_the_chosen_interface);
    tcase_add_test(tests, an_unknown_interface_is_named_and_the_host_still_works);
}
