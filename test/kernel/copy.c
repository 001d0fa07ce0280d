/* The copies, at every alignment and every length around a few lines. */
#include "kernel/copy.h"

#include "base/util.h"
#include "support/unit.h"

enum {
    PAGE = 4096,
    MOST_SHIFT = 70,
    MOST_BYTES = 300,
    UNTOUCHED = 0xee
};

static _Alignas(PAGE) unsigned char source[PAGE];
static _Alignas(PAGE) unsigned char targets[2][PAGE];

static bool holds_only(const unsigned char *target, size_t start, const unsigned char *from,
                       size_t bytes)
{
    for (size_t at = 0; at < 2 * (size_t)MOST_SHIFT + shc_max(bytes, MOST_BYTES); at++) {
        if (target[at] != (at >= start && at < start + bytes ? from[at - start] : UNTOUCHED)) {
            return false;
        }
    }
    return true;
}

static bool all_are_exact(size_t to, const unsigned char *from, size_t bytes)
{
    memset(targets, UNTOUCHED, sizeof targets);
    shc_copy(targets[0] + to, from, bytes);
    shc_copy_streaming(targets[1] + to, from, bytes);
    bool exact = holds_only(targets[0], to, from, bytes) && holds_only(targets[1], to, from, bytes);

    memset(targets, UNTOUCHED, sizeof targets);
    shc_copy_twice(targets[0] + to, targets[1] + MOST_SHIFT - to, from, bytes);
    return exact && holds_only(targets[0], to, from, bytes) &&
           holds_only(targets[1], MOST_SHIFT - to, from, bytes);
}

START_TEST(a_copy_writes_its_bytes_and_no_others)
{
    /* From 2 KiB on, shc_copy() has a loop of its own for some alignments. */
    static const size_t lengths[][2] = {{0, MOST_BYTES}, {2047, 2047 + MOST_SHIFT}};
    for (size_t at = 0; at < PAGE; at++) {
        source[at] = (unsigned char)(at % 233);
    }
    for (size_t to = 0; to < MOST_SHIFT; to++) {
        for (size_t from = 0; from < MOST_SHIFT; from += 23) {
            for (size_t bytes = lengths[_i][0]; bytes < lengths[_i][1]; bytes++) {
                if (!all_are_exact(to, source + from, bytes)) {
                    ck_abort_msg("%zu bytes from offset %zu to offset %zu", bytes, from, to);
                }
            }
        }
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_copy_writes_its_bytes_and_no_others, 0, 2);
}
