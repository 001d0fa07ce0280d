#!/bin/bash
# Jobs in which a message goes wrong.
# shellcheck source=test/diag/jobs/jobs.sh
. "${top_srcdir:?}/test/diag/jobs/jobs.sh"

both_sides_send_before_they_receive() {
    is_a_deadlock "$1,$(($1 + 1))"
    line_says '^shardcoll: ' "send \"h.11\" of f32 x 1 to rank $1 with tag 4" \
        "f32 x 1 to rank $(($1 + 1)) with tag 4"
    says "$(site messages.c send_activations)"
}

the_sender_is_in_a_collective() {
    is_a_deadlock "$1"
    says "receive of f32 x 8 from rank $(($1 + 1))" barrier \
        "$(site messages.c receive_activations)" "$(site messages.c end_step)"
}

the_sides_have_other_dtypes() {
    is_a_mismatch "$1,$(($1 + 1))"
    line_says '^shardcoll: ' 'f32 x 1048576 sent' 'bf16 x 1048576 expected'
    says "$(site messages.c send_activations)" "$(site messages.c receive_activations)"
}

the_sender_is_late() {
    only_warns straggler "$1"
    says "receive of f32 x 1048576 from rank $1"
}

the_sender_is_killed() {
    is_dead "$1"
}

the_sender_goes_to_finalize() {
    is_a_deadlock "$1" "$1"
    says MPI_Finalize
}

scenarios=(both_sides_send_before_they_receive:2 the_sides_have_other_dtypes:2)
if [[ ${CHECK_FULL-} == 1 ]]; then
    scenarios+=(the_sender_is_in_a_collective:2 the_sender_is_late:2)
    play 3,1,2 "${scenarios[@]}" the_sender_is_killed:2
    play 4 "${scenarios[@]}" the_sender_goes_to_finalize:1
else
    play 3,1,2 "${scenarios[@]}"
fi
finish
