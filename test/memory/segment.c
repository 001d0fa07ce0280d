/* Where a segment's pages are to lie. On a machine with one NUMA node, only the policy shows. */
#include "memory/segment.h"

#include <errno.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "support/unit.h"

enum {
    BYTES = 3 << 20,
    MOST_NODES = 1024,
    WORD_BITS = sizeof(unsigned long) * CHAR_BIT,
    REFUSED = -1 /* by this kernel or container: then all that can be asked is a working segment */
};

typedef struct policy {
    int mode;
    unsigned long nodes[MOST_NODES / WORD_BITS];
} policy;

static policy ask(void *address, unsigned long flags)
{
    policy found = {.mode = 0};
    if (syscall(SYS_get_mempolicy, &found.mode, found.nodes, MOST_NODES + 1UL, address, flags) !=
        0) {
        found.mode = REFUSED;
    }
    return found;
}

static bool has_node(const policy *of, int node)
{
    return of->nodes[node / WORD_BITS] >> node % WORD_BITS & 1;
}

/* The last, which on a larger machine is unlikely to be where the pages would go anyway. */
static int last_allowed_node(void)
{
    policy allowed = ask(NULL, MPOL_F_MEMS_ALLOWED);
    int node = MOST_NODES - 1;
    while (node > 0 && !has_node(&allowed, node)) {
        node--;
    }
    return node;
}

/* That of the last page of a new segment, which must work. */
static policy policy_on(int node)
{
    shc_segment *segment;
    assert_ok(shc_segment_create(BYTES, SHC_SEGMENT_DATA, node, &segment));
    ck_assert_int_eq(segment->base[BYTES - 1]++, 0);
    policy found = ask(segment->base + BYTES - 1, MPOL_F_ADDR);
    shc_segment_release(segment);
    return found;
}

static void assert_no_policy(policy found)
{
    ck_assert_msg(found.mode == REFUSED || found.mode == MPOL_DEFAULT, "mode %d", found.mode);
}

START_TEST(a_segment_prefers_its_owners_node)
{
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL); /* in case the tests run under numactl */
    int node = last_allowed_node();
    policy found = policy_on(node);
    ck_assert(found.mode == REFUSED || (found.mode == MPOL_PREFERRED && has_node(&found, node)));
    assert_no_policy(ask(NULL, 0)); /* the thread's own is as it was */
}

START_TEST(no_node_or_an_absent_one_is_no_preference)
{
    assert_no_policy(policy_on(SHC_ANY_NODE));
    assert_no_policy(policy_on(last_allowed_node() + 1));
    assert_no_policy(policy_on(INT_MAX));
}

START_TEST(a_policy_of_the_users_is_left_to_decide)
{
    policy allowed = ask(NULL, MPOL_F_MEMS_ALLOWED);
    long set = syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, allowed.nodes, MOST_NODES + 1UL);
    ck_assert(set == 0 || allowed.mode == REFUSED);
    assert_no_policy(policy_on(last_allowed_node()));
}

/* As a container's default profile does. It holds for this test's process alone. */
START_TEST(a_refusal_does_no_harm)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mbind, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {.len = SHC_COUNT_OF(steps), .filter = steps};
    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, (unsigned long)SECCOMP_MODE_FILTER, &filter), 0);
    assert_no_policy(policy_on(last_allowed_node()));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_segment_prefers_its_owners_node);
    tcase_add_test(tests, no_node_or_an_absent_one_is_no_preference);
    tcase_add_test(tests, a_policy_of_the_users_is_left_to_decide);
    tcase_add_test(tests, a_refusal_does_no_harm);
}
