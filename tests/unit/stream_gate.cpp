#include "stream_gate.hpp"

#include "memory/gpu.hpp"

#ifdef HEADRACE_WITH_CUDA
#include "memory/cuda_check.hpp"
#endif

namespace headrace::test {

StreamGate::StreamGate() : StreamGate(gpu::make_stream()) {}

StreamGate::StreamGate(std::shared_ptr<CUstream_st> stream) : stream_(std::move(stream)) {
#ifdef HEADRACE_WITH_CUDA
  const auto wait = [](void* open) { static_cast<std::atomic<bool>*>(open)->wait(false); };
  gpu::check(cudaLaunchHostFunc(stream_.get(), wait, &open_), "blocking a stream");
#endif
}

}  // namespace headrace::test
