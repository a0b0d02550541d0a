#include "memory/trace.hpp"

#ifdef HEADRACE_WITH_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace headrace {

#ifdef HEADRACE_WITH_CUDA
namespace {

nvtxDomainHandle_t trace_domain() {
  static auto* const domain = nvtxDomainCreateA("headrace");
  return domain;
}

}  // namespace

TraceRange::TraceRange(const char* name) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  nvtxDomainRangePushEx(trace_domain(), &event);
}

TraceRange::~TraceRange() { nvtxDomainRangePop(trace_domain()); }
#else
TraceRange::TraceRange(const char* /*name*/) {}
TraceRange::~TraceRange() = default;
#endif

}  // namespace headrace
