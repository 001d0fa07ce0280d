/* Which block the pool hands out, and when it grows. */
#include "memory/pool.h"

#include "support/unit.h"

enum {
    SMALL = 5000,
    NEARLY_SMALL = 4100,
    LARGE = 70000
};

static shc_block *take(shc_pool *pool, size_t bytes)
{
    shc_block *block;
    ck_assert_int_eq(shc_pool_take(pool, bytes, &block), SHC_OK);
    return block;
}

static void give(shc_block *block)
{
    shc_pool_give(&block);
    ck_assert_ptr_null(block);
}

START_TEST(a_class_hands_out_its_latest_spare_and_grows_only_without_one)
{
    shc_device device = shc_host_device(NULL);
    shc_pool pool = {.device = &device};
    shc_pool_expect(&pool, SMALL);
    shc_pool_expect(&pool, NEARLY_SMALL);
    shc_pool_expect(&pool, LARGE);
    shc_block *first = take(&pool, NEARLY_SMALL);
    shc_block *second = take(&pool, SMALL);
    shc_block *large = take(&pool, LARGE);
    ck_assert_uint_eq(first->bytes, SMALL);

    give(second);
    give(first);
    give(large);
    ck_assert_ptr_eq(take(&pool, SMALL), first);
    ck_assert_ptr_eq(take(&pool, NEARLY_SMALL), second);
    ck_assert_uint_eq(pool.bytes, 2 * SMALL + LARGE);
    take(&pool, SMALL);
    ck_assert_uint_eq(pool.bytes, 3 * SMALL + LARGE);

    shc_pool_clear(&pool);
    take(&pool, LARGE); /* whose spare has been freed */
    ck_assert_uint_eq(pool.bytes, LARGE);
    shc_pool_clear(&pool);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_class_hands_out_its_latest_spare_and_grows_only_without_one);
}
