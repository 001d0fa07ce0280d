/* shc_comm_create() with a bootstrap that is wrong, or that fails. */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "support/unit.h"

static shc_status gather_alone(void *context, const void *send, void *recv, size_t bytes,
                               uint64_t timeout_ns)
{
    (void)context, (void)timeout_ns;
    memcpy(recv, send, bytes);
    return SHC_OK;
}

static shc_status give_up(void *seen_timeout_ns, const void *send, void *recv, size_t bytes,
                          uint64_t timeout_ns)
{
    (void)send, (void)recv, (void)bytes;
    *(uint64_t *)seen_timeout_ns = timeout_ns;
    return SHC_ERR_TIMEOUT;
}

static shc_bootstrap alone(void)
{
    shc_bootstrap peers = SHC_BOOTSTRAP_INIT;
    peers.ranks = 1;
    peers.all_gather = gather_alone;
    return peers;
}

START_TEST(a_bad_bootstrap_is_refused_by_name)
{
    shc_comm *comm = NULL;
    shc_bootstrap peers = alone();
    assert_fails(shc_comm_create(NULL, NULL, &comm), SHC_ERR_ARGUMENT, "peers");
    assert_fails(shc_comm_create(&peers, NULL, NULL), SHC_ERR_ARGUMENT, "comm is");
    peers.size = 0;
    assert_fails(shc_comm_create(&peers, NULL, &comm), SHC_ERR_ARGUMENT, "peers->size");
    peers = alone();
    peers.all_gather = NULL;
    assert_fails(shc_comm_create(&peers, NULL, &comm), SHC_ERR_ARGUMENT, "all_gather");
    peers = alone();
    peers.ranks = 0;
    assert_fails(shc_comm_create(&peers, NULL, &comm), SHC_ERR_ARGUMENT, "ranks");
    peers = alone();
    for (peers.rank = -1; peers.rank <= 1; peers.rank += 2) {
        assert_fails(shc_comm_create(&peers, NULL, &comm), SHC_ERR_ARGUMENT, "peers->rank");
    }
    peers = alone();
    peers.job_ranks = (const int[]){7};
    assert_fails(shc_comm_create(&peers, NULL, &comm), SHC_ERR_ARGUMENT, "job_ranks[0] is 7");
    ck_assert_ptr_null(comm);
}

/* The other rank is a copy of this one. */
static shc_status gather_twins(void *context, const void *send, void *recv, size_t bytes,
                               uint64_t timeout_ns)
{
    (void)context, (void)timeout_ns;
    char *second = (char *)recv + bytes;
    memcpy(recv, send, bytes);
    memcpy(second, send, bytes);
    memcpy(second + sizeof(uint64_t) + sizeof(int32_t), &(int32_t){1}, sizeof(int32_t)); /* rank */
    return SHC_OK;
}

START_TEST(two_ranks_may_not_share_a_rank_in_the_job)
{
    shc_comm *comm = NULL;
    shc_bootstrap peers = alone();
    peers.ranks = 2;
    peers.all_gather = gather_twins;
    assert_fails(shc_comm_create(&peers, NULL, &comm), SHC_ERR_ARGUMENT, "job_rank is 0 on two");
}

START_TEST(a_config_without_its_size_is_refused)
{
    shc_comm *comm = NULL;
    shc_bootstrap peers = alone();
    shc_config config = {.size = 0};
    assert_fails(shc_comm_create(&peers, &config, &comm), SHC_ERR_ARGUMENT, "config->size");
    assert_ok(shc_comm_create(&peers, NULL, &comm));
    assert_ok(shc_comm_destroy(comm));
}

START_TEST(the_callback_gets_the_deadline_and_its_failure_is_returned)
{
    shc_comm *comm = NULL;
    uint64_t timeout_ns = 0;
    shc_bootstrap peers = alone();
    peers.ranks = 2;
    peers.all_gather = give_up;
    peers.context = &timeout_ns;
    shc_config config = SHC_CONFIG_INIT;
    config.settings = (const char *const[]){"SHC_TIMEOUT=2.5", NULL};
    assert_fails(shc_comm_create(&peers, &config, &comm), SHC_ERR_TIMEOUT, "SHC_TIMEOUT");
    ck_assert_uint_eq(timeout_ns, 2500000000);
    ck_assert_ptr_null(comm);
}

/* Gives up once there is a line in the pipe. */
static shc_status await_warning(void *pipe_ends, const void *send, void *recv, size_t bytes,
                                uint64_t timeout_ns)
{
    (void)send, (void)recv, (void)bytes, (void)timeout_ns;
    poll(&(struct pollfd){.fd = *(int *)pipe_ends, .events = POLLIN}, 1, 20000);
    return SHC_ERR_PEER;
}

START_TEST(a_callback_that_takes_long_is_warned_of)
{
    shc_comm *comm = NULL;
    int ends[2];
    char warning[256] = "";
    ck_assert(pipe2(ends, O_NONBLOCK) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    shc_bootstrap peers = alone();
    peers.ranks = 2;
    peers.all_gather = await_warning;
    peers.context = ends;
    shc_config config = SHC_CONFIG_INIT;
    config.settings = (const char *const[]){"SHC_WARN_AFTER=0.2", NULL};
    assert_fails(shc_comm_create(&peers, &config, &comm), SHC_ERR_PEER, "all_gather returned");
    ck_assert_int_gt(read(ends[0], warning, sizeof warning - 1), 0);
    ck_assert_ptr_nonnull(strstr(warning, "for all 2 ranks to create \"world\""));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_bad_bootstrap_is_refused_by_name);
    tcase_add_test(tests, two_ranks_may_not_share_a_rank_in_the_job);
    tcase_add_test(tests, a_config_without_its_size_is_refused);
    tcase_add_test(tests, the_callback_gets_the_deadline_and_its_failure_is_returned);
    tcase_add_test(tests, a_callback_that_takes_long_is_warned_of);
}
