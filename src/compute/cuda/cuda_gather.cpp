#include <algorithm>

#include "compute/backend.hpp"
#include "compute/cuda/kernels.hpp"
#include "memory/buffer.hpp"
#include "memory/cuda_check.hpp"

namespace headrace {

Gather make_cuda_gather(int gpu_index) {
  static constexpr std::size_t kMaxCopies = 4096;
  const auto list = std::make_shared<Buffer>(MemoryKind::pinned, kMaxCopies * sizeof(Copy));
  return [list, gpu_index, stream = gpu::make_stream()](std::span<const Copy> copies) {
    gpu::use(gpu_index);
    auto* const listed = reinterpret_cast<Copy*>(list->data());
    while (!copies.empty()) {
      const auto some = copies.first(std::min(copies.size(), kMaxCopies));
      std::ranges::copy(some, listed);
      gpu::check(cuda::place({listed, some.size()}, some.front().size, stream.get()),
                 "fetching headers");
      gpu::check(cudaStreamSynchronize(stream.get()), "fetching headers");
      copies = copies.subspan(some.size());
    }
  };
}

}  // namespace headrace
