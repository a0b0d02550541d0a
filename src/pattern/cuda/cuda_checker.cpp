#include <algorithm>

#include "memory/buffer.hpp"
#include "memory/cuda_check.hpp"
#include "memory/gpu.hpp"
#include "pattern/cuda/kernels.hpp"
#include "pattern/gpu_checker.hpp"

namespace headrace {
namespace {

class CudaChecker final : public GpuChecker {
 public:
  CudaChecker(const Pattern& pattern, const Transform& transform, std::uint32_t frame_bytes)
      : pattern_(pattern), transform_(transform) {
    frames_.count = 1;  // Checking an empty frame loads the kernel before the stream starts.
    launch();
    frames_.frame_bytes = frame_bytes;
  }

  void check(const std::byte* data, std::span<const FrameInfo> frames) override {
    for (std::size_t first = 0; first < frames.size(); first += frames_.count) {
      frames_.data = data + first * frames_.frame_bytes;
      const std::span rest = frames.subspan(first);
      const std::size_t most = std::min<std::size_t>(rest.size(), cuda::FramesToCheck::kMax);
      frames_.first_id = rest[0].id;
      frames_.id_step = most > 1 ? rest[1].id - rest[0].id : 0;
      frames_.count = 1;
      while (frames_.count < most &&
             rest[frames_.count].id - rest[frames_.count - 1].id == frames_.id_step)
        ++frames_.count;
      launch();
    }
  }

  Invalid invalid() override {
    cuda::Findings findings{};
    gpu::check(cudaStreamSynchronize(stream()), "verifying frames");
    gpu::copy(reinterpret_cast<std::byte*>(&findings), findings_.data(), sizeof findings);
    return {findings.invalid, findings.first_invalid_id};
  }

  [[nodiscard]] CUstream_st* stream() const override { return stream_.get(); }

 private:
  void launch() {
    frames_.launch = std::max(frames_.launch + 1, 1U);
    gpu::check(
        cuda::check_pattern(frames_, pattern_, transform_,
                            reinterpret_cast<cuda::Findings*>(findings_.data()), stream_.get()),
        "verifying frames");
  }

  Pattern pattern_;
  Transform transform_;
  cuda::FramesToCheck frames_{};
  Buffer findings_{MemoryKind::device, sizeof(cuda::Findings)};
  std::shared_ptr<CUstream_st> stream_ = gpu::make_stream();
};

}  // namespace

void write_stamps_on_gpu(const StampedFrames& frames, std::byte* data, CUstream_st* stream) {
  gpu::check(cuda::write_stamps(frames, data, stream), "writing frames");
}

void check_stamps_on_gpu(const StampedFrames& frames, const std::byte* data, std::uint32_t* faults,
                         CUstream_st* stream) {
  gpu::check(cuda::check_stamps(frames, data, faults, stream), "verifying frames");
}

std::unique_ptr<GpuChecker> make_gpu_checker(const Pattern& pattern, const Transform& transform,
                                             std::uint32_t frame_bytes) {
  return std::make_unique<CudaChecker>(pattern, transform, frame_bytes);
}

}  // namespace headrace
