/* Maps a board, and gathers through it. */
#include "faults/board.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"

board *board_map(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/board", folder);
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    if (fd < 0) {
        return NULL;
    }
    void *memory = ftruncate(fd, sizeof(board)) != 0
                       ? MAP_FAILED
                       : mmap(NULL, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return memory != MAP_FAILED ? memory : NULL;
}

bool board_has_left(board *b, int rank)
{
    board_seat *seat = &b->seats[rank];
    return seat->ended_ns != 0 || seat->is_frozen || seat->is_gone;
}

void board_await_all(board *b)
{
    for (int rank = 0; rank < b->plan.ranks; rank++) {
        for (unsigned naps = 0; !board_has_left(b, rank);) {
            board_nap(&naps);
        }
    }
}

bool board_has_failure(board *b)
{
    bool has_failure = false;
    for (int rank = 0; rank < b->plan.ranks; rank++) {
        has_failure |= b->seats[rank].failed_ns != 0;
    }
    return has_failure;
}

void board_nap(unsigned *naps)
{
    enum {
        FIRST_US = 100,
        LONGEST_US = 20000
    };
    usleep((useconds_t)shc_min(FIRST_US + (size_t)*naps * *naps * 10, LONGEST_US));
    ++*naps;
}

/* A launcher's store sees a rank hang up that has died or given up. It is told nothing of one that
 * is stopped, and here of none in the first creation, which leaves that to the deadline. */
static shc_status await(const board_place *place, board_seat *seat, uint64_t gathers,
                        uint64_t deadline_ns)
{
    for (unsigned naps = 0;; board_nap(&naps)) {
        bool is_first = place->board->plan.fault == FAULT_KILL && place->board->plan.step == 0;
        bool has_given_up = (seat->is_gone && (place->is_recovering || !is_first)) ||
                            (!place->is_recovering && seat->failed_ns != 0);
        if (seat->gathers >= gathers) {
            return SHC_OK;
        }
        if (has_given_up) {
            return SHC_ERR_PEER;
        }
        if (shc_now_ns() >= deadline_ns) {
            return SHC_ERR_TIMEOUT;
        }
    }
}

/* Two cards are enough: a rank writes its third only once all have read its first. */
shc_status board_all_gather(void *context, const void *send, void *recv, size_t bytes,
                            uint64_t timeout_ns)
{
    const board_place *place = context;
    board_seat *seats = place->board->seats;
    board_seat *own = &seats[place->rank];
    uint64_t deadline_ns = timeout_ns != 0 ? shc_now_ns() + timeout_ns : UINT64_MAX;
    size_t side = own->gathers % 2;
    if (bytes > BOARD_CARD_BYTES) {
        return SHC_ERR_INTERNAL;
    }
    memcpy(own->cards[side], send, bytes);
    own->card_bytes[side] = bytes;
    uint64_t gathers = ++own->gathers;
    for (int i = 0; i < place->member_count; i++) {
        board_seat *seat = &seats[place->members[i]];
        SHC_TRY(await(place, seat, gathers, deadline_ns));
        if (seat->card_bytes[side] != bytes) {
            return SHC_ERR_MISMATCH;
        }
        memcpy((char *)recv + (size_t)i * bytes, seat->cards[side], bytes);
    }
    return SHC_OK;
}

void board_regroup(board_place *place)
{
    board *b = place->board;
    place->is_recovering = true;
    place->member_count = 0;
    for (int rank = 0; rank < b->plan.ranks; rank++) {
        if (b->seats[rank].ended_ns != 0 && !plan_dooms(&b->plan, rank)) {
            place->members[place->member_count++] = rank;
        }
    }
    b->seats[place->rank].gathers = UINT32_MAX; /* past all that were left unfinished */
}
