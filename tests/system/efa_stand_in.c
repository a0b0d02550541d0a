// Preloaded, this makes the real UCX behave as it does on an EFA in one respect: its transports
// carry messages but raise no events. It also adds $EFA_RESOURCE to UCX's list of resources.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

ucs_status_t uct_iface_query(uct_iface_h iface, uct_iface_attr_t* iface_attr) {
  __typeof__(uct_iface_query)* real = dlsym(RTLD_NEXT, "uct_iface_query");
  const ucs_status_t status = real(iface, iface_attr);
  iface_attr->cap.event_flags = 0;
  return status;
}

void ucp_context_print_info(ucp_context_h context, FILE* stream) {
  __typeof__(ucp_context_print_info)* real = dlsym(RTLD_NEXT, "ucp_context_print_info");
  real(context, stream);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  fprintf(stream, "#      resource 99 :  md 0  dev 0  flags -- %s\n", getenv("EFA_RESOURCE"));
}
