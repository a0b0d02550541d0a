#pragma once

#include <cstdint>
#include <memory>

struct CUstream_st;

namespace headrace::cuda {

/// Throws InputError, with the fix, if cuFFT cannot be loaded.
void require_cufft();

/// Forward transforms of segments that lie back to back. cuFFT takes several hundred megabytes, so
/// it is loaded on demand and never linked.
class CufftPlan {
 public:
  /// Throws InputError if cuFFT cannot be loaded, or cannot make the plan.
  CufftPlan(std::uint32_t size, bool complex, std::uint32_t segments, CUstream_st* stream);
  CufftPlan(CufftPlan&&) = delete;

  void run(float* from, float* to) const;

 private:
  int handle_ = 0;
  std::shared_ptr<int> owner_;
  bool complex_;
};

}  // namespace headrace::cuda
