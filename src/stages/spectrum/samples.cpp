#include "stages/spectrum/samples.hpp"

#include "stages/launch.hpp"
#include "stages/spectrum/cufft_plan.hpp"
#include "stages/spectrum/fft.hpp"

namespace headrace {

Samples Samples::of(const StageRequest& request) {
  const FrameType& input = request.input;
  std::vector<std::uint64_t> shape = input.shape;
  const bool pairs = !is_complex(input.dtype) && shape.size() > 1 && shape.back() == 2;
  if (pairs) shape.pop_back();
  const auto per_row = static_cast<std::uint32_t>(shape.back());
  if (per_row < 2) request.refuse_input("at least 2 samples along its last axis");
  shape.pop_back();
  return {{component_of(input.dtype), input.marks},
          pairs || is_complex(input.dtype),
          shape,
          input.elements() / (pairs ? 2 : 1) / per_row,
          per_row};
}

bool is_quick_transform(std::size_t size) {
  return cpu::Fft::factors_of(size).back() <= kMaxPrimeFactor;
}

void check_fft_device([[maybe_unused]] bool on_gpu) {
  if constexpr (kWithCuda) {
    if (on_gpu) cuda::require_cufft();
  }
}

}  // namespace headrace
