/* Does with the real libnccl.so.2 what that can do without a GPU, and prints what came of it. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>

enum {
    NCCL_ID_BYTES = 40 /* those that NCCL uses */
};

/* Through the global scope, as a call from a linked program goes. */
#define CALL(name, ...) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, #name))(__VA_ARGS__)

int main(void)
{
    if (dlopen("libnccl.so.2", RTLD_NOW | RTLD_GLOBAL) == NULL) {
        printf("no library: %s\n", dlerror());
        return 0;
    }
    ncclUniqueId id;
    ncclComm_t comm = NULL;
    printf("result of ncclGetUniqueId: %d\n", CALL(ncclGetUniqueId, &id));
    int used = 0;
    for (int i = NCCL_ID_BYTES; i < NCCL_UNIQUE_ID_BYTES; i++) {
        used |= id.internal[i];
    }
    printf("the rest of the id is %s\n", used ? "used" : "zero");
    printf("result of an end with no start: %d\n", CALL(ncclGroupEnd, ));
    printf("result of ncclGroupStart: %d\n", CALL(ncclGroupStart, ));
    printf("result of ncclGroupEnd: %d\n", CALL(ncclGroupEnd, ));
    printf("result of ncclBcast: %d\n", CALL(ncclBcast, NULL, 1, ncclInt8, 0, NULL, NULL));
    printf("result of ncclCommInitRank: %d\n", CALL(ncclCommInitRank, &comm, 1, id, 0));
    printf("result of ncclCommDestroy: %d\n", CALL(ncclCommDestroy, comm));
    return 0;
}
