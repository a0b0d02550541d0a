// Stands in for cuda/ in a build without CUDA. Such a build cannot open a GPU, so nothing calls
// these functions.

#include "core/fail.hpp"
#include "pattern/gpu_checker.hpp"
#include "pattern/stamps.hpp"

namespace headrace {

std::unique_ptr<GpuChecker> make_gpu_checker(const Pattern&, const Transform&, std::uint32_t) {
  fail("this build has no CUDA");
}
void write_stamps_on_gpu(const StampedFrames&, std::byte*, CUstream_st*) {
  fail("this build has no CUDA");
}
void check_stamps_on_gpu(const StampedFrames&, const std::byte*, std::uint32_t*, CUstream_st*) {
  fail("this build has no CUDA");
}

}  // namespace headrace
