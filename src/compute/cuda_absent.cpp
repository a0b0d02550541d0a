// Stands in for cuda/ in a build without CUDA. Such a build cannot open a GPU, so nothing calls
// these functions.

#include "compute/backend.hpp"
#include "core/fail.hpp"

namespace headrace {

std::unique_ptr<Backend> make_cuda_backend(const BackendSpec&, const Gpu&) {
  fail("this build has no CUDA");
}
Gather make_cuda_gather(int) { fail("this build has no CUDA"); }
std::unique_ptr<Processor> make_cuda_processor(const std::shared_ptr<CUstream_st>&) {
  fail("this build has no CUDA");
}

}  // namespace headrace
