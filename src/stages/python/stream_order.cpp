#include "stages/python/stream_order.hpp"

#ifdef HEADRACE_WITH_CUDA
#include "memory/cuda_check.hpp"
#endif

namespace headrace {

void order_streams(CUstream_st* first, [[maybe_unused]] CUstream_st* then, gpu::Event& scratch) {
  scratch.record(first);
#ifdef HEADRACE_WITH_CUDA
  gpu::check(cudaStreamWaitEvent(then, scratch.get(), 0), "ordering two streams");
#endif
}

}  // namespace headrace
