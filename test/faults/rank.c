/* A rank plays the mix until the fault has had its effect, and writes on the board what came of it.
 */
#include "faults/rank.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/open.h"
#include "faults/holdings.h"
#include "faults/strike.h"
#include "shardcoll_mpi.h"
#include "support/ranks.h"

#define LINGER_NS (300 * SHC_MILLISECOND)

enum {
    STEPS_PER_VOTE = 8,
    FUSE_STEPS = 64, /* that the victim takes while its fuse burns, at most */
    STEPS_AFTER = 40,
    MOST_STEPS = 400,
    STEPS_OF_RECOVERY = 8
};

static board_place place;
static board_seat *seat;
static mix game = {.upheaval_odds = 5, .large_odds = 10, .lock = PTHREAD_MUTEX_INITIALIZER};

static void publish_failure(void)
{
    if (game.status != SHC_OK && seat->failed_ns == 0) {
        seat->status = game.status;
        memcpy(seat->failed_call, seat->call, sizeof seat->call);
        memcpy(seat->error, game.error, sizeof seat->error);
        seat->failed_ns = shc_now_ns();
    }
}

/* A complaint goes on the board at once, since this rank may be killed. */
static void note(const char *call)
{
    publish_failure();
    memcpy(seat->complaint, game.complaint, sizeof seat->complaint);
    snprintf(seat->call, sizeof seat->call, "%.*s", (int)strcspn(call, "("), call);
    seat->steps = game.steps;
    seat->call_ns = shc_now_ns();
}

/* Whatever is still on its way to the failed calls gets its chance to arrive. */
static void linger(void)
{
    publish_failure();
    uint64_t end_ns = shc_now_ns() + (place.board->plan.is_tour ? 0 : LINGER_NS);
    for (unsigned naps = 0; shc_now_ns() < end_ns; board_nap(&naps)) {
        (void)shc_engine_poll(SHC_MPI_JOB_ID, place.rank);
    }
}

static shc_status create(mix *m, shc_comm **comm)
{
    static const char *const patience[] = {"SHC_TIMEOUT=600", "SHC_CONNECT_TIMEOUT=600", NULL};
    if (place.board->plan.starts_with_mpi && !place.is_recovering) {
        return shc_comm_create_mpi(MPI_COMM_WORLD, NULL, comm);
    }
    shc_bootstrap peers = {.size = sizeof peers,
                           .rank = m->rank,
                           .ranks = m->ranks,
                           .job_id = SHC_MPI_JOB_ID,
                           .job_rank = place.rank,
                           .all_gather = board_all_gather,
                           .context = &place,
                           .job_ranks = place.members};
    shc_config config = {.size = sizeof config, .settings = place.is_recovering ? patience : NULL};
    return shc_comm_create(&peers, &config, comm);
}

/* The victim decides how long the run is. */
static bool wants_more(const plan *p)
{
    static uint64_t last_step = MOST_STEPS;
    if (place.rank != p->victim || p->ends_at_step) {
        return game.steps < p->step;
    }
    if (game.steps >= p->step + FUSE_STEPS) {
        strike_await();
    }
    if (strike_has_landed()) {
        last_step = shc_min(last_step, game.steps + STEPS_AFTER);
    }
    return game.steps < last_step;
}

static void arm_if(bool is_due)
{
    if (is_due && place.rank == place.board->plan.victim) {
        strike_arm(place.board, &game);
    }
}

static shc_status take_steps(const plan *p)
{
    for (bool goes_on = true; goes_on;) {
        for (int i = 0; i < STEPS_PER_VOTE; i++) {
            arm_if(!p->ends_at_step && game.steps + 1 == p->step);
            SHC_TRY(mix_step(&game));
        }
        goes_on = wants_more(p);
        SHC_TRY(mix_vote(&game, &goes_on));
    }
    arm_if(p->ends_at_step);
    return SHC_OK;
}

/* Says whose code it was: the innermost that is neither this handler nor the C library's. */
static void report_crash(int signal_number)
{
    void *frames[32];
    int count = backtrace(frames, SHC_COUNT_OF(frames));
    for (int i = count - 1; i >= 2; i--) {
        Dl_info code;
        const char *name = dladdr(frames[i], &code) ? basename(code.dli_fname) : "";
        if (name[0] != '\0' && strncmp(name, "libc.", strlen("libc.")) != 0) {
            shc_copy_text(seat->crashed_in, sizeof seat->crashed_in, name);
        }
    }
    backtrace_symbols_fd(frames, count, STDERR_FILENO);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static void prepare_for_crashes(void)
{
    /* A stack cannot grow past RLIMIT_AS, and backtrace() loads a library when first called. */
    volatile char stack[512 << 10];
    stack[0] = 0;
    void *frame;
    backtrace(&frame, 1 + stack[0]);
    if (!SANITIZED) {
        const struct sigaction on_crash = {.sa_handler = report_crash};
        sigaction(SIGSEGV, &on_crash, NULL);
        sigaction(SIGBUS, &on_crash, NULL);
        sigaction(SIGABRT, &on_crash, NULL);
    }
}

static void check_holdings(holdings before)
{
    const plan *p = &place.board->plan;
    holdings now = holdings_take();
    if (p->moves_with_mpi && game.status != SHC_OK) {
        seat->kept_mappings = (int)now.shared_mappings;
    } else if (now.shared_mappings > 0) {
        mix_complain(&game, "%ld mappings of shared memory are left", now.shared_mappings);
    }
    /* MPI and UCX keep some of their own. */
    long left = p->ground == GROUND_ONE_HOST ? now.descriptors - before.descriptors
                                             : now.shared_descriptors;
    if (left > 0) {
        mix_complain(&game, "%ld descriptors are left", left);
    }
}

/* A launcher is slow and uneven, and that must not count against SHC_TIMEOUT or the fuse. */
static void start_together(const plan *p)
{
    if (p->starts_with_mpi) {
        int level;
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    }
    if (p->ground == GROUND_LOOPBACK) {
        char host[16];
        snprintf(host, sizeof host, "loop%d", p->hosts[place.rank]);
        setenv("SHC_HOST", host, 1);
    }
    char all[PLAN_MOST_RANKS];
    (void)board_all_gather(&place, "", all, 1, 0);
}

static void meet_fault(const plan *p)
{
    game.seed = p->seed;
    game.rank = place.rank;
    game.ranks = p->ranks;
    game.retries = p->retries;
    game.aborts = p->aborts;
    game.protects = p->protects;
    game.create = create;
    game.note = note;
    game.linger = linger;
    if (place.rank == p->victim) {
        sabotage_arm(p);
    }
    shc_status status = mix_open(&game);
    arm_if(p->step == 0);
    status = status == SHC_OK ? mix_begin(&game) : status;
    if (status == SHC_OK) {
        status = p->is_tour ? mix_tour(&game) : take_steps(p);
    }
    (void)mix_end(&game, status);
    publish_failure();
    seat->call_ns = 0;
    seat->ended_ns = shc_now_ns();
}

/* The survivors start afresh, in the same processes. Nothing of the failed job may show there. */
static void recover(const plan *p)
{
    board_regroup(&place);
    mix again = {.seed = ~p->seed,
                 .ranks = place.member_count,
                 .upheaval_odds = game.upheaval_odds,
                 .large_odds = game.large_odds,
                 .create = create,
                 .note = note,
                 .lock = PTHREAD_MUTEX_INITIALIZER};
    while (place.members[again.rank] != place.rank) {
        again.rank++;
    }
    shc_status status = mix_open(&again);
    status = status == SHC_OK ? mix_begin(&again) : status;
    while (status == SHC_OK && again.steps < STEPS_OF_RECOVERY) {
        status = mix_step(&again);
    }
    seat->has_recovered = mix_end(&again, status) == SHC_OK && again.complaint[0] == '\0';
    seat->call_ns = 0;
    mix_free(&again);
    if (!seat->has_recovered) {
        mix_complain(&game, "the survivors cannot start afresh: %s%s", again.complaint,
                     again.error);
    }
}

/* It ends with no MPI_Finalize(), which would wait for the dead. */
void rank_play(board *b, int rank)
{
    const plan *p = &b->plan;
    place = (board_place){.board = b, .rank = rank};
    for (; place.member_count < p->ranks; place.member_count++) {
        place.members[place.member_count] = place.member_count;
    }
    seat = &b->seats[rank];
    start_together(p);
    prepare_for_crashes();
    holdings before = holdings_take();
    meet_fault(p);
    strike_end();
    check_holdings(before);
    board_await_all(b);
    strike_mend();
    if (plan_recovers(p) && board_has_failure(b)) {
        recover(p);
    }
    mix_free(&game);
    memcpy(seat->complaint, game.complaint, sizeof seat->complaint);
}
