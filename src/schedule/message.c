/* The two schedules of a message. */
#include "schedule/message.h"

#include "base/error.h"
#include "schedule/compile.h"

static shc_status write_receive(shc_schedule *schedule, int peer)
{
    int data = shc_schedule_receive(schedule, peer, SHC_FORM_OUTPUT, schedule->own);
    shc_schedule_deliver(schedule, data, schedule->own);
    return shc_schedule_compile(schedule, 1);
}

static shc_status write_send(shc_schedule *schedule, int peer)
{
    shc_schedule_send(schedule, peer, SHC_INPUT, schedule->own);
    SHC_TRY(shc_schedule_compile(schedule, 1));
    /* The last step awaits the send. The lane may go to another peer next, so that must hold for a
     * host-mate's reading of scratch too. */
    schedule->steps[schedule->step_count - 1].only_if_lent = false;
    return SHC_OK;
}

shc_status shc_message_schedule(const shc_placement *placement, int rank, int peer, bool sends,
                                shc_schedule **result)
{
    shc_schedule *schedule;
    SHC_TRY(shc_schedule_create(placement, SHC_BROADCAST, rank, sends ? rank : peer, &schedule));
    shc_status status = sends ? write_send(schedule, peer) : write_receive(schedule, peer);
    if (status != SHC_OK) {
        shc_schedule_free(schedule);
        return status;
    }
    *result = schedule;
    return SHC_OK;
}
