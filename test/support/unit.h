/* What every Check program shares: main(), and assertions about statuses. */
#ifndef SHC_TEST_UNIT_H
#define SHC_TEST_UNIT_H

#include <check.h>
#include <string.h>

#include "shardcoll.h"

/* Each program defines this, and adds its tests to `tests`. */
void unit_add_tests(TCase *tests);

#define assert_ok(call)                                                                 \
    do {                                                                                \
        shc_status status_ = (call);                                                    \
        ck_assert_msg(status_ == SHC_OK, "%s: %s: %s", #call, shc_status_name(status_), \
                      shc_last_error());                                                \
    } while (0)

/* Asserts that `call` returns `expected`, with an error text that contains `words`. */
#define assert_fails(call, expected, words)                                                      \
    do {                                                                                         \
        shc_status status_ = (call);                                                             \
        ck_assert_msg(status_ == (expected) && strstr(shc_last_error(), (words)) != NULL,        \
                      "%s: wanted %s with \"%s\", got %s: %s", #call, shc_status_name(expected), \
                      (words), shc_status_name(status_), shc_last_error());                      \
    } while (0)

#endif
