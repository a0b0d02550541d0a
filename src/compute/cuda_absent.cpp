// Stands in for cuda/ in a build without CUDA, where no GPU can be opened to call it with.
#include "compute/backend.hpp"
#include "core/fail.hpp"
#include "pattern/gpu_checker.hpp"
#include "pattern/stamps.hpp"

namespace headrace {
namespace {

[[noreturn]] void no_cuda() { fail("this build has no CUDA"); }

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const BackendSpec&, const Gpu&) { no_cuda(); }
std::unique_ptr<Processor> make_cuda_processor(const std::shared_ptr<CUstream_st>&) { no_cuda(); }
void require_cufft() { no_cuda(); }
Gather make_cuda_gather(int) { no_cuda(); }
std::unique_ptr<GpuChecker> make_gpu_checker(const Pattern&, const Transform&, std::uint32_t) {
  no_cuda();
}
void write_stamps_on_gpu(const StampedFrames&, std::byte*, CUstream_st*) { no_cuda(); }
void check_stamps_on_gpu(const StampedFrames&, const std::byte*, std::uint32_t*, CUstream_st*) {
  no_cuda();
}

}  // namespace headrace
