#include "stages/launch.hpp"

#include "memory/cuda_check.hpp"

namespace headrace {

void check_launch() { gpu::check(cudaGetLastError(), "running the stages"); }

}  // namespace headrace
