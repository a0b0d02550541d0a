#include <algorithm>
#include <deque>
#include <utility>

#include "stages/spectrum/cufft_plan.hpp"
#include "compute/cuda/stage_kernels.hpp"
#include "memory/cuda_check.hpp"
#include "memory/gpu.hpp"

namespace headrace {
namespace {

template <typename T, typename Launch>
void in_lists(std::span<const T> entries, Launch launch) {
  for (std::size_t first = 0; first < entries.size(); first += cuda::kLongestList) {
    gpu::check(launch(entries.subspan(first, std::min(cuda::kLongestList, entries.size() - first))),
               "moving frames");
  }
}

class CudaProcessor final : public Processor {
 public:
  explicit CudaProcessor(std::shared_ptr<CUstream_st> stream) : stream_(std::move(stream)) {}

  [[nodiscard]] MemoryKind memory() const override { return MemoryKind::device; }
  [[nodiscard]] CUstream_st* stream() const override { return stream_.get(); }

  Buffer load(Bytes bytes) override {
    Buffer buffer(MemoryKind::device, bytes.size());
    gpu::copy(buffer.data(), bytes.data(), bytes.size());
    return buffer;
  }

  std::uint64_t record_fence() override {
    if (spare_.empty()) spare_.emplace_back();
    pending_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    pending_.back().record(stream());
    return reached_ + pending_.size();
  }

  std::uint64_t completed_fence() override {
    for (; !pending_.empty() && pending_.front().done(); pending_.pop_front(), ++reached_)
      spare_.push_back(std::move(pending_.front()));
    return reached_;
  }

  void wait() noexcept override { cudaStreamSynchronize(stream()); }

  void copy(std::span<const Copy> copies) override {
    in_lists(copies, [&](auto some) { return cuda::copy(some, stream()); });
  }
  void fill(std::span<const Stretch> stretches, std::uint64_t bits, std::size_t width) override {
    in_lists(stretches, [&](auto some) { return cuda::fill(some, bits, width, stream()); });
  }

  void map(const PixelMap& map, const Frames& frames) override {
    launched(cuda::map(map, frames, stream()));
  }
  void normalize(const Planes& planes, const Frames& frames) override {
    launched(cuda::normalize(planes, frames, stream()));
  }
  void crop(const Box& box, const Frames& frames) override {
    launched(cuda::crop(box, frames, stream()));
  }
  void bin(const Binning& binning, const Frames& frames) override {
    launched(cuda::bin(binning, frames, stream()));
  }
  void count(const Selection& selection, std::uint32_t least, const Frames& frames,
             const Counts& counts) override {
    launched(cuda::count(selection, least, frames, counts, stream()));
  }
  void gather(const Selection& selection, const SparseLayout& room, const Frames& frames,
              const Counts& counts) override {
    launched(cuda::gather(selection, room, frames, counts, stream()));
  }

  Job spectra(const Segments& segments, std::span<const float> window,
              std::uint32_t most_frames) override {
    const std::uint32_t most = most_frames * segments.rows * segments.per_row;
    const std::size_t sample_bytes = (segments.complex ? 2 : 1) * sizeof(float);
    struct Means {
      Buffer window;
      Buffer cut;
      Buffer transformed;
      cuda::CufftPlan plan;
    };
    const std::shared_ptr<Means> means(
        new Means{load(std::as_bytes(window)),
                  {MemoryKind::device, sample_bytes * most * segments.size},
                  {MemoryKind::device, 2 * sizeof(float) * most * segments.bins()},
                  {segments.size, segments.complex, most, stream()}});
    return [segments, means, own = stream()](const Frames& frames) {
      auto* const cut = means->cut.as<float>();
      auto* const transformed = means->transformed.as<float>();
      launched(cuda::cut_segments(segments, means->window.as<float>(), frames, cut, own));
      // A plan is for one number of segments. A partial batch means that there is time to spare.
      means->plan.run(cut, transformed);
      launched(cuda::average_power(segments, transformed, frames, own));
    };
  }

 private:
  static void launched(cudaError_t status) { gpu::check(status, "running the stages"); }

  std::shared_ptr<CUstream_st> stream_;
  std::deque<gpu::Event> pending_;
  std::vector<gpu::Event> spare_;
  std::uint64_t reached_ = 0;
};

}  // namespace

std::unique_ptr<Processor> make_cuda_processor(const std::shared_ptr<CUstream_st>& stream) {
  return std::make_unique<CudaProcessor>(stream);
}

}  // namespace headrace
