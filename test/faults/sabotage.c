/* Stands between the mix and two of the library's functions (--wrap), and gives them the faults
 * that the harness is there to find. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "faults/strike.h"

enum {
    PAGE_BYTES = 4096
};

static plan_sabotage sabotage;
static volatile char *failed_buffer;

void sabotage_arm(const plan *p)
{
    sabotage = p->sabotage;
}

shc_status real_all_gather(const void *send, void *recv, size_t count, shc_dtype dtype,
                           shc_comm *comm,
                           const shc_options *options) __asm__("__real_shc_all_gather");
shc_status bad_all_gather(const void *send, void *recv, size_t count, shc_dtype dtype,
                          shc_comm *comm,
                          const shc_options *options) __asm__("__wrap_shc_all_gather");
shc_status real_destroy(shc_comm *comm) __asm__("__real_shc_comm_destroy");
shc_status bad_destroy(shc_comm *comm) __asm__("__wrap_shc_comm_destroy");

shc_status bad_all_gather(const void *send, void *recv, size_t count, shc_dtype dtype,
                          shc_comm *comm, const shc_options *options)
{
    shc_status status = real_all_gather(send, recv, count, dtype, comm, options);
    if (sabotage == SABOTAGE_WRONG_DATA && count > 0) {
        ((char *)recv)[count] ^= 1;
    }
    if (sabotage == SABOTAGE_LATE_WRITE && count > 0) {
        failed_buffer = recv;
        return shc_fail(SHC_ERR_PEER, "sabotage");
    }
    return status;
}

shc_status bad_destroy(shc_comm *comm)
{
    if (failed_buffer != NULL) {
        *failed_buffer = 0;
    }
    while (sabotage == SABOTAGE_HANG) {
        pause();
    }
    if (sabotage == SABOTAGE_MAPPING || sabotage == SABOTAGE_DESCRIPTOR) {
        int fd = memfd_create("shardcoll", 0);
        if (sabotage == SABOTAGE_MAPPING && mmap(NULL, PAGE_BYTES, PROT_READ, MAP_SHARED, fd, 0)) {
            close(fd);
        }
    }
    if (sabotage == SABOTAGE_FILE) {
        close(open("/dev/shm/sabotage", O_CREAT | O_WRONLY, 0600));
    }
    if (sabotage == SABOTAGE_SYSTEM_V) {
        (void)shmget(IPC_PRIVATE, PAGE_BYTES, 0600);
    }
    return real_destroy(comm);
}
