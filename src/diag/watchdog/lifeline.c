/* Makes lifelines, and watches them end. */
#include "diag/watchdog/lifeline.h"

#include <stdlib.h>

#include "base/clock.h"

/* A rank may be stopped just as it is dialled. */
#define DIAL_NS (60 * SHC_SECOND)
/* When a whole job is killed or exits, no rank should live to blame the first that went. */
#define GRACE_NS (50 * SHC_MILLISECOND)

void shc_few_ranks_add(shc_few_ranks *losses, int rank)
{
    bool is_new = losses->count < SHC_FEW_RANKS;
    for (size_t i = 0; i < losses->count; i++) {
        is_new &= losses->ranks[i] != rank;
    }
    if (is_new) {
        losses->ranks[losses->count++] = rank;
    }
}

static void clear(shc_lifeline *line)
{
    shc_dial_end(&line->dial);
    shc_switchboard_hang_up(line->link);
    free(line->farewell.data);
    free(line->will.data);
    *line = (shc_lifeline){0};
}

static shc_lifeline *find_room(shc_lifelines *all)
{
    shc_lifeline *room = NULL;
    for (shc_lifeline *line = all->lines; line < all->lines + SHC_MOST_LIFELINES; line++) {
        if (line->stage == SHC_LIFELINE_NONE) {
            return line;
        }
        bool is_over = line->stage == SHC_LIFELINE_FAILED || line->stage == SHC_LIFELINE_FAREWELL;
        room = is_over && line->due_ns == 0 ? line : room;
    }
    if (room != NULL) {
        clear(room);
    }
    return room;
}

shc_lifeline *shc_lifelines_offer(shc_lifelines *all, shc_switchboard *board,
                                  const shc_contact *self, const shc_contact *to)
{
    for (shc_lifeline *line = all->lines; line < all->lines + SHC_MOST_LIFELINES; line++) {
        if (line->stage != SHC_LIFELINE_NONE && line->token == to->token) {
            return line;
        }
    }
    shc_lifeline *line = find_room(all);
    if (line == NULL || !shc_dial_start(&line->dial, board, self, to)) {
        return NULL;
    }
    line->stage = SHC_LIFELINE_DIALLED;
    line->rank = to->rank;
    line->token = to->token;
    line->due_ns = shc_now_ns() + DIAL_NS;
    return line;
}

void shc_lifelines_accept(shc_lifelines *all, shc_link *link, const shc_bytes *offer)
{
    shc_contact *from;
    size_t count;
    shc_lifeline *line =
        shc_wire_get_contacts(offer, &from, &count) == SHC_OK && count == 1 ? find_room(all) : NULL;
    shc_link_send(link, line != NULL ? SHC_MESSAGE_ANSWER : SHC_MESSAGE_FAREWELL, NULL);
    if (line != NULL) {
        *line = (shc_lifeline){
            .stage = SHC_LIFELINE_HELD, .rank = from->rank, .token = from->token, .link = link};
    } else {
        shc_switchboard_hang_up(link);
    }
    free(from);
}

static void await_pick_up(shc_lifeline *line, const shc_contact *self, uint64_t now_ns)
{
    line->link = shc_dial_take(&line->dial);
    if (line->link != NULL) {
        shc_bytes offer = {0};
        shc_wire_put_contacts(&offer, self, 1);
        shc_link_send(line->link, SHC_MESSAGE_LIFELINE, &offer);
        free(offer.data);
        line->stage = SHC_LIFELINE_OFFERED;
        line->due_ns = 0;
    } else if (!shc_dial_is_ringing(&line->dial) || now_ns >= line->due_ns) {
        shc_dial_end(&line->dial);
        line->stage = SHC_LIFELINE_FAILED;
        line->due_ns = 0;
    }
}

/* Of a rank that has destroyed all its communicators without a fault, nobody needs to hear. */
static void hear_farewell(shc_lifeline *line, const shc_bytes *farewell, uint64_t now_ns)
{
    shc_survey heard = {0};
    clear(line);
    if (shc_wire_get_states(farewell, &heard) == SHC_OK && heard.count == 1) {
        shc_state_head *head = &heard.states->head;
        if (head->presence.life != SHC_LIFE_LEFT || head->failure.status != SHC_OK) {
            head->source = SHC_SOURCE_FAREWELL;
            head->leader = -1;
            shc_wire_put_state(&line->farewell, heard.states);
            line->stage = SHC_LIFELINE_FAREWELL;
            line->is_urgent = head->presence.exit_status != 0;
            line->due_ns = now_ns + GRACE_NS;
        }
    }
    shc_survey_free(&heard);
}

static void listen_to(shc_lifeline *line, uint64_t now_ns)
{
    shc_message_kind kind;
    shc_bytes message;
    if (shc_link_receive(line->link, &kind, &message)) {
        if (kind == SHC_MESSAGE_ANSWER) {
            line->stage = SHC_LIFELINE_HELD;
        } else if (kind == SHC_MESSAGE_WILL) {
            shc_bytes earlier = line->will;
            line->will = message;
            message = earlier;
        } else {
            hear_farewell(line, &message, now_ns);
        }
        free(message.data);
    } else if (line->link->fd < 0 && line->will.size > 0) {
        message = line->will;
        line->will = (shc_bytes){0};
        hear_farewell(line, &message, now_ns);
        free(message.data);
    } else if (line->link->fd < 0 && line->link->error == 0 && line->stage == SHC_LIFELINE_HELD) {
        line->stage = SHC_LIFELINE_CUT;
        line->is_urgent = true;
        line->due_ns = now_ns + GRACE_NS;
    } else if (line->link->fd < 0) {
        clear(line);
    }
}

void shc_lifelines_set_will(shc_lifelines *all, shc_bytes will)
{
    all->wills += will.size > 0 || all->will.size > 0;
    free(all->will.data);
    all->will = will;
}

static void send_will(const shc_lifelines *all, shc_lifeline *line)
{
    if (line->wills_sent != all->wills && line->link->fd >= 0) {
        shc_link_send(line->link, SHC_MESSAGE_WILL, &all->will);
        line->wills_sent = all->wills;
    }
}

static void tell_of_end(shc_lifeline *line, shc_lifeline_news *news)
{
    news->has_news = true;
    news->is_urgent |= line->is_urgent;
    line->due_ns = 0;
    if (line->stage == SHC_LIFELINE_CUT) {
        shc_few_ranks_add(&news->deaths, line->rank);
        clear(line);
    }
}

uint64_t shc_lifelines_advance(shc_lifelines *all, const shc_contact *self, shc_lifeline_news *news)
{
    uint64_t now_ns = shc_now_ns();
    uint64_t next_ns = UINT64_MAX;
    for (shc_lifeline *line = all->lines; line < all->lines + SHC_MOST_LIFELINES; line++) {
        if (line->stage == SHC_LIFELINE_DIALLED) {
            await_pick_up(line, self, now_ns);
        } else if (line->stage == SHC_LIFELINE_OFFERED || line->stage == SHC_LIFELINE_HELD) {
            send_will(all, line);
            listen_to(line, now_ns);
        } else if (line->due_ns != 0 && now_ns >= line->due_ns) {
            tell_of_end(line, news);
        }
        next_ns = line->due_ns != 0 ? shc_min(next_ns, line->due_ns) : next_ns;
    }
    return next_ns;
}

void shc_lifelines_put_farewells(const shc_lifelines *all, shc_bytes *to)
{
    for (const shc_lifeline *line = all->lines; line < all->lines + SHC_MOST_LIFELINES; line++) {
        shc_bytes_add(to, line->farewell.data, line->farewell.has_failed ? 0 : line->farewell.size);
    }
}

void shc_lifelines_end(shc_lifelines *all, const shc_bytes *farewell)
{
    for (shc_lifeline *line = all->lines; line < all->lines + SHC_MOST_LIFELINES; line++) {
        if (line->link != NULL && farewell != NULL) {
            shc_link_send(line->link, SHC_MESSAGE_FAREWELL, farewell);
        }
        clear(line);
    }
    shc_lifelines_set_will(all, (shc_bytes){0});
}
