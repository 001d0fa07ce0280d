/* How reports word things, and that users' text stays text in them. */
#include <stdio.h>
#include <stdlib.h>

#include "diag/analysis/mock.h"
#include "diag/analysis/words.h"

static const char *numbers(int *items, size_t count, size_t columns)
{
    static shc_line line;
    line = (shc_line){0};
    shc_say_numbers(&line, &(shc_ranks){items, count, count}, columns);
    return line.text;
}

START_TEST(ranks_are_said_in_runs_and_strides)
{
    ck_assert_str_eq(numbers((int[]){0, 1, 2, 4, 7, 8}, 6, 40), "0-2,4,7-8");
    ck_assert_str_eq(numbers((int[]){0, 4, 8, 12, 16, 20, 24, 28}, 8, 40), "0-28 by 4");
    ck_assert_str_eq(numbers((int[]){0, 4, 8}, 3, 40), "0,4,8");
    ck_assert_str_eq(numbers((int[]){1, 30, 500, 7000, 90000, 90002}, 6, 18), "1,30 and 4 more");
}
END_TEST

START_TEST(an_unresolved_site_is_a_file_and_an_offset)
{
    start_job(2, 2);
    enter(0, WORLD)->site = add_site(0, "", "/opt/lib/libfoo.so", 0);
    state_of(0)->sites[0].kind = SHC_SITE_ADDRESS;
    state_of(0)->sites[0].offset = 0x1a2b;
    judge();
    assert_says(job.details, "at libfoo.so+0x1a2b");
    ck_assert_str_eq(json_at("/parties/1/site/offset"), "6699");
}
END_TEST

START_TEST(equal_stacks_are_merged_across_ranks_and_computing_ones_lead)
{
    start_job(8, 4);
    enter(0, WORLD);
    for (int rank = 1; rank < 8; rank++) {
        shc_stack *idle =
            add_stack(rank, SHC_THREAD_BLOCKED, (const char *[]){"join", "main", NULL});
        strcpy(idle->blocked_in, "futex");
    }
    add_stack(5, SHC_THREAD_COMPUTING, (const char *[]){"autotune", "worker", NULL});
    judge();
    assert_says(job.details, "rank 5, thread 7002: computing\n"
                             "      autotune (train.c:10)\n"
                             "      worker (train.c:11)\n"
                             "  ranks 1-7, 7 threads: blocked in futex\n"
                             "      join (train.c:10)\n");
    ck_assert_str_eq(json_at("/stacks/1/ranks"), "[1,2,3,4,5,6,7]");
    ck_assert_str_eq(json_at("/stacks/2"), "absent");
}
END_TEST

START_TEST(stacks_are_cut_to_the_screen_but_whole_in_json)
{
    start_job(2, 2);
    enter(0, WORLD);
    const char *functions[SHC_MOST_STACK_FRAMES + 1] = {0};
    for (int i = 0; i < SHC_MOST_STACKS; i++) {
        char name[16];
        snprintf(name, sizeof name, "f%d", i);
        for (int frame = 0; frame < SHC_MOST_STACK_FRAMES; frame++) {
            functions[frame] = name;
        }
        add_stack(1, i == 40 ? SHC_THREAD_COMPUTING : SHC_THREAD_BLOCKED, functions);
    }
    judge();
    assert_says(job.details, "f40 (train.c:10)");
    assert_says(job.details, "more stacks");
    assert_says(job.details, "The job is still waiting");
    ck_assert_str_eq(json_at("/stacks/63/frames/47/line"), "57");
}
END_TEST

static void fill(char *text, size_t bytes)
{
    char *long_text = calloc(bytes + 1, 2);
    for (size_t i = 0; i < bytes; i++) {
        memcpy(long_text + 2 * i, "\xc3\xa9", 3);
    }
    shc_copy_text(text, bytes, long_text);
    free(long_text);
}

START_TEST(the_longest_names_leave_room_for_the_timeout)
{
    start_job(8, 1);
    for (int rank = 0; rank < 8; rank++) {
        shc_state_head *head = head_of(rank);
        fill(head->identity.host_name + 5, sizeof head->identity.host_name - 5);
        fill(head->phase.name, sizeof head->phase.name);
        fill(entry_of(rank, WORLD)->facts.name, sizeof entry_of(rank, WORLD)->facts.name);
        head->process = rank > 0 ? SHC_PROCESS_STOPPED : SHC_PROCESS_ALIVE;
    }
    shc_stall *stall = enter(0, WORLD);
    fill(stall->activity, sizeof stall->activity);
    stall->waited_ns = 60 * SECOND_NS;
    assert_verdict(STRAGGLER, "1 2 3 4 5 6 7");
    ck_assert_uint_ge(strlen(job.summary), SHC_SUMMARY_BYTES - 2);
    assert_says(job.summary, "SHC_TIMEOUT (60 s) has passed");
}
END_TEST

#define AWKWARD "a\"]; \\N\\l <b>{x|y}&lt; \\"

/* What Graphviz would draw. */
static json_object *lay_out(const char *graph)
{
    char path[] = "waits-XXXXXX";
    FILE *file = fdopen(mkstemp(path), "w");
    ck_assert(file != NULL && fputs(graph, file) >= 0 && fclose(file) == 0);
    char command[64];
    snprintf(command, sizeof command, "dot -Tjson %s", path);
    FILE *dot = popen(command, "r");
    ck_assert_ptr_nonnull(dot);
    json_object *drawing = json_object_from_fd(fileno(dot));
    int status = pclose(dot);
    remove(path);
    ck_assert_msg(status == 0 && drawing != NULL, "Graphviz's dot is missing, or refuses: %s",
                  graph);
    return drawing;
}

static size_t count_drawn(json_object *drawing, const char *words)
{
    size_t count = 0;
    json_object *boxes = json_object_object_get(drawing, "objects");
    for (size_t box = 0; box < json_object_array_length(boxes); box++) {
        json_object *steps =
            json_object_object_get(json_object_array_get_idx(boxes, box), "_ldraw_");
        for (size_t i = 0; i < json_object_array_length(steps); i++) {
            json_object *text = json_object_object_get(json_object_array_get_idx(steps, i), "text");
            count += text != NULL && strstr(json_object_get_string(text), words) != NULL;
        }
    }
    return count;
}

START_TEST(names_stay_text_in_json_and_in_the_graph)
{
    start_job(2, 1);
    uint64_t comm = add_comm("c" AWKWARD, 0, 1, 2);
    strcpy(head_of(0)->identity.host_name, "h" AWKWARD);
    strcpy(head_of(0)->phase.name, "p" AWKWARD);
    post(0, comm, call_of(SHC_CALL_ALL_REDUCE, 1, "l" AWKWARD));
    block(0, comm);
    enter(1, WORLD);
    assert_verdict(DEADLOCK, "0 1");
    ck_assert_str_eq(json_at("/parties/0/comm"), "c" AWKWARD);
    ck_assert_str_eq(json_at("/parties/0/hosts/0"), "h" AWKWARD);
    ck_assert_str_eq(json_at("/parties/0/phase"), "p" AWKWARD);
    ck_assert_str_eq(json_at("/parties/0/call/label"), "l" AWKWARD);

    json_object *drawing = lay_out(job.dot);
    ck_assert_uint_eq(json_object_array_length(json_object_object_get(drawing, "objects")), 2);
    ck_assert_uint_eq(json_object_array_length(json_object_object_get(drawing, "edges")), 2);
    static const char *const names[] = {"c" AWKWARD, "h" AWKWARD, "p" AWKWARD, "l" AWKWARD};
    for (size_t i = 0; i < SHC_COUNT_OF(names); i++) {
        ck_assert_msg(count_drawn(drawing, names[i]) == 1, "%s is not drawn", names[i]);
    }
    json_object_put(drawing);
}
END_TEST

START_TEST(a_name_cannot_drive_the_terminal)
{
    start_job(2, 1);
    enter(0, WORLD);
    strcpy(head_of(1)->identity.host_name, "a\033[2J\nb");
    judge();
    assert_says(job.summary, "a?[2J?b");
    assert_says(job.details, "a?[2J?b");
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, ranks_are_said_in_runs_and_strides);
    tcase_add_test(tests, an_unresolved_site_is_a_file_and_an_offset);
    tcase_add_test(tests, equal_stacks_are_merged_across_ranks_and_computing_ones_lead);
    tcase_add_test(tests, stacks_are_cut_to_the_screen_but_whole_in_json);
    tcase_add_test(tests, the_longest_names_leave_room_for_the_timeout);
    tcase_add_test(tests, names_stay_text_in_json_and_in_the_graph);
    tcase_add_test(tests, a_name_cannot_drive_the_terminal);
}
