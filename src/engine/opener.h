/* A communicator that is being opened, and the cards that its ranks show each other. */
#ifndef SHC_ENGINE_OPENER_H
#define SHC_ENGINE_OPENER_H

#include <sched.h>

#include "base/domain.h"
#include "engine/comm.h"
#include "engine/lobby.h"

/* Changes whenever a card, a letter, a message or a plan does. */
#define SHC_PROTOCOL UINT64_C(0x7368630000000005)

enum {
    SHC_SETTING_TEXT_BYTES = 16
};

typedef struct shc_card {
    uint64_t protocol;
    int32_t status;
    int32_t rank;
    char error[320]; /* with SHC_OK, why it could not attach, or is impaired */
    uint64_t job_id;
    int32_t job_rank;
    uint64_t recorded_job; /* which names its record's folder; 0 if it has none yet */
    uint64_t random;       /* rank 0's is the communicator's id */
    char settings[SHC_SETTING_COUNT][SHC_SETTING_TEXT_BYTES]; /* those that must match */
    shc_domain domain;
    cpu_set_t cpus;                  /* that it may run on */
    char gpu[SHC_PCI_ADDRESS_BYTES]; /* of its current context, or "" */
    shc_segment_key bell;
    shc_address address;
    bool has_network;
    bool any_thread;  /* on that network */
    bool goes_direct; /* it would give that network device memory */

    bool attaches;
    shc_segment_key segment;
    shc_location location; /* its host's name is there from the first round */
    shc_contact contact;

    bool is_impaired; /* in its diagnostics */

    /* Between hosts. */
    struct {
        int32_t status; /* of opening it */
        int32_t first_tag;
        uint32_t address_bytes;
        char devices[SHC_DEVICES_BYTES];
        bool has_spare_devices;
        bool goes_direct;
        bool has_needed_any_nic; /* for an earlier communicator */
    } ucx;
    int32_t unreached;       /* a rank that it has greeted in vain, or -1 */
    char network_error[160]; /* why it has no UCX, or has not reached that rank */
    double link_bytes_per_s;
} shc_card;

typedef struct shc_opener {
    shc_bootstrap peers;
    shc_comm *comm;
    shc_comm *parent;
    shc_segment *segment;
    shc_card own;
    shc_card *cards;
    int *members; /* the ranks in the job, ascending */
    shc_lobby lobby;
    shc_network *ucx; /* a share of it, until the communicator takes that */
} shc_opener;

/* One all-gather of the bootstrap, with its failure described. */
shc_status shc_opener_gather(shc_opener *o, const void *send, void *recv, size_t bytes);

/* Ends a round whose outcome on this rank was `status`. If any rank's was an error, all get it. */
shc_status shc_opener_gather_cards(shc_opener *o, shc_status status);

#endif
