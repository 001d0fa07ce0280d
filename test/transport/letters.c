/* A channel's counts wrap around, a letter's sooner than a receipt's. */
#include "support/unit.h"
#include "transport/shm.h"

START_TEST(a_channel_works_on_when_its_counts_wrap)
{
    const uint32_t start = (_i == 0 ? UINT16_MAX : UINT32_MAX) - 2;
    shc_bell bell = 0;
    shc_letter letter = {.number = (uint16_t)start};
    shc_receipt receipt = {.number = start};
    shc_channel from = {.outgoing = &letter,
                        .outgoing_receipt = &receipt,
                        .posted = start,
                        .known_released = start,
                        .bell = &bell};
    shc_channel to = {
        .incoming = &letter, .incoming_receipt = &receipt, .received = start, .bell = &bell};
    for (int i = 0; i < 6; i++) {
        ck_assert(shc_channel_is_free(&from));
        ck_assert_ptr_null(shc_channel_peek(&to));
        shc_channel_post(&from);
        ck_assert(!shc_channel_is_free(&from));
        ck_assert_ptr_eq(shc_channel_peek(&to), &letter);
        shc_channel_release(&to);
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_channel_works_on_when_its_counts_wrap, 0, 2);
}
