/* libucp, loaded at run time. Linking it would not do: its constructors take signals and patch
 * mmap() in every process that has it. */
#ifndef SHC_TRANSPORT_UCX_LIBRARY_H
#define SHC_TRANSPORT_UCX_LIBRARY_H

#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#include "base/util.h"

#define SHC_UCX_FUNCTIONS(F)      \
    F(ucp_cleanup)                \
    F(ucp_config_print)           \
    F(ucp_config_read)            \
    F(ucp_config_release)         \
    F(ucp_context_query)          \
    F(ucp_ep_close_nbx)           \
    F(ucp_ep_create)              \
    F(ucp_ep_evaluate_perf)       \
    F(ucp_get_version)            \
    F(ucp_init_version)           \
    F(ucp_mem_map)                \
    F(ucp_mem_unmap)              \
    F(ucp_request_cancel)         \
    F(ucp_request_check_status)   \
    F(ucp_request_free)           \
    F(ucp_tag_msg_recv_nbx)       \
    F(ucp_tag_probe_nb)           \
    F(ucp_tag_recv_nbx)           \
    F(ucp_tag_send_nbx)           \
    F(ucp_tag_send_sync_nbx)      \
    F(ucp_worker_arm)             \
    F(ucp_worker_create)          \
    F(ucp_worker_destroy)         \
    F(ucp_worker_flush_nbx)       \
    F(ucp_worker_get_efd)         \
    F(ucp_worker_progress)        \
    F(ucp_worker_query)           \
    F(ucp_worker_release_address) \
    F(ucs_status_string)          \
    F(uct_component_query)        \
    F(uct_config_release)         \
    F(uct_md_close)               \
    F(uct_md_config_read)         \
    F(uct_md_open)                \
    F(uct_md_query_tl_resources)  \
    F(uct_query_components)       \
    F(uct_release_component_list) \
    F(uct_release_tl_resource_list)

typedef struct shc_ucx_functions {
#define MEMBER(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    SHC_UCX_FUNCTIONS(MEMBER)
#undef MEMBER
} shc_ucx_functions;

/* Never changes once shc_ucx_load() has succeeded. */
extern shc_ucx_functions shc_ucx;

/* `path` may be "". Calls must not overlap. */
shc_status shc_ucx_load(const char *path);

/* SHC_OK for UCS_OK, and otherwise an error that says what could not be done, and quotes UCX. */
shc_status shc_ucx_check(ucs_status_t status, const char *task);

#endif
