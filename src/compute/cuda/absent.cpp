// Stands in for this folder in a build without CUDA, where no GPU can be opened to call it with.
#include "compute/backend.hpp"
#include "core/fail.hpp"
#include "pattern/gpu_checker.hpp"

namespace headrace {

std::unique_ptr<Backend> make_cuda_backend(const BackendSpec&, const Gpu&) {
  fail("this build has no CUDA");
}

std::unique_ptr<Processor> make_cuda_processor(std::shared_ptr<CUstream_st>) {
  fail("this build has no CUDA");
}

void require_cufft() { fail("this build has no CUDA"); }

Gather make_cuda_gather(int) { fail("this build has no CUDA"); }

std::unique_ptr<GpuChecker> make_gpu_checker(const Pattern&, const Transform&, std::uint32_t) {
  fail("this build has no CUDA");
}

}  // namespace headrace
