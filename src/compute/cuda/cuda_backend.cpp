#include <algorithm>
#include <vector>

#include "compute/backend.hpp"
#include "compute/cuda/kernels.hpp"
#include "memory/buffer.hpp"
#include "memory/cuda_check.hpp"

namespace headrace {
namespace {

using cuda::Move;
using gpu::check;

// This many submissions keep the copy engine busy while another process has the GPU's time slice.
constexpr std::size_t kDepth = 32;
constexpr std::size_t kWorkBytes = 8 * kMiB;
constexpr std::size_t kStagingBytes = kWorkBytes + kWorkBytes / 2;
// Below this size, starting the copy engine costs more than letting a kernel read across PCIe.
constexpr std::size_t kMinStagedBytes = 128 * kKiB;
constexpr std::size_t kCopyAlignment = 256;
constexpr std::size_t kMovesBytes =
    (Work::kMaxPayloadCopies + Work::kMaxFinishes + Work::kMaxHoles) * sizeof(Move);
constexpr std::size_t kListBytes = kMovesBytes + Work::kMaxCopiedBytes;

/// The GPU starts this stream's blocks before those of a stage that has begun earlier.
std::shared_ptr<CUstream_st> make_urgent_stream() {
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(nullptr, &highest), "creating a stream");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest), "creating a stream");
  return {stream, [](cudaStream_t finished) {
            cudaStreamSynchronize(finished);
            cudaStreamDestroy(finished);
          }};
}

/// Each submission in flight has its own list of moves, staging area and events. One stream copies
/// packets to the staging area. Another runs the kernels, and the processor has a third.
class CudaBackend final : public Backend {
 public:
  CudaBackend(const BackendSpec& spec, const Gpu& gpu)
      : spec_(spec),
        frames_(MemoryKind::device, spec.slots * spec.slot_bytes()),
        // An integrated GPU reads host memory as fast as its own, and without slots no packets
        // come.
        staging_(MemoryKind::device,
                 gpu.integrated || spec.slots == 0 ? 0 : kDepth * kStagingBytes),
        lists_(MemoryKind::pinned, kDepth * kListBytes),
        flights_(kDepth) {
    load_kernels(gpu);
  }

  void submit(const Work& work) override {
    const std::size_t flight = submitted_ % kDepth;
    std::byte* const list = lists_.data() + flight * kListBytes;
    auto* const moves = reinterpret_cast<Move*>(list);
    std::byte* const copies = list + kMovesBytes;
    std::ranges::copy(work.copies, copies);
    copy_to_staging(work, flight);

    Move* next = moves;
    for (const Work::PayloadCopy& payload : work.payloads) {
      const std::byte* from =
          payload.span == Work::kCopied
              ? copies + (payload.from - work.copies.data())
              : readable_[payload.span] + (payload.from - work.spans[payload.span].begin);
      *next++ = {from, slot(payload.slot) + payload.position, payload.size, payload.count,
                 payload.stride};
    }
    if (const std::span placed(moves, next); !placed.empty()) {
      check(cuda::place(placed, work.placed_bytes / placed.size(), kernels_.get()), "placing");
    }
    Move* const finishes = next;
    std::size_t frames = 0;
    for (const Work::Finish& finish : work.finishes) {
      *next++ = {slot(finish.slot), finish.to, finish.frames * spec_.frame_bytes};
      frames += finish.frames;
    }
    if (next != finishes) {
      const auto mean_size =
          static_cast<std::uint32_t>(frames * spec_.frame_bytes / work.finishes.size());
      check(cuda::finish({finishes, next}, mean_size, spec_.transform, kernels_.get()),
            "running the stages");
    }
    Move* const holes = next;
    for (const Work::Hole& hole : work.holes) *next++ = {nullptr, hole.at, hole.size};
    if (next != holes) check(cuda::zero({holes, next}, kernels_.get()), "zeroing missing bytes");
    for (const Work::FrameCopy& copy : work.frame_copies)
      gpu::copy_on(kernels_.get(), copy.to, copy.from, copy.size);
    flights_[flight].done.record(kernels_.get());
    ++submitted_;
  }

  std::uint64_t completed() override {
    while (completed_ < submitted_ && flights_[completed_ % kDepth].done.done()) ++completed_;
    return completed_;
  }

  Processor& processor() override { return *processor_; }

  void hand_over() override {
    if (submitted_ == completed_) return;
    check(cudaStreamWaitEvent(processor_->stream(), flights_[(submitted_ - 1) % kDepth].done.get()),
          "ordering streams");
  }

  void wait() noexcept override {
    cudaStreamSynchronize(kernels_.get());
    processor_->wait();
  }

  [[nodiscard]] std::uint64_t depth() const override { return kDepth; }
  [[nodiscard]] std::size_t work_bytes() const override { return kWorkBytes; }

 private:
  struct Flight {
    gpu::Event staged;
    gpu::Event done;
  };

  [[nodiscard]] std::byte* slot(std::uint32_t index) const {
    return frames_.data() + index * spec_.slot_bytes();
  }

  /// Has the copy engine fetch the dense spans, since it runs even while another process has the
  /// GPU. Kernels read the others where they are.
  void copy_to_staging(const Work& work, std::size_t flight) {
    readable_.clear();
    std::size_t used = 0;
    for (const Work::Span& span : work.spans) {
      const std::size_t lead = reinterpret_cast<std::uintptr_t>(span.begin) % kCopyAlignment;
      const std::size_t bytes = lead + static_cast<std::size_t>(span.end - span.begin);
      const bool worthwhile = span.residence != Residence::device && bytes >= kMinStagedBytes &&
                              4 * span.payload_bytes >= 3 * bytes;
      if (!worthwhile || staging_.size() == 0 || used + bytes > kStagingBytes) {
        readable_.push_back(span.begin);
        continue;
      }
      std::byte* const to = staging_.data() + flight * kStagingBytes + used;
      check(cudaMemcpyAsync(to, span.begin - lead, bytes, cudaMemcpyHostToDevice, copies_.get()),
            "copying packets");
      readable_.push_back(to + lead);
      used += round_up(bytes, kCopyAlignment);
    }
    if (used == 0) return;
    flights_[flight].staged.record(copies_.get());
    check(cudaStreamWaitEvent(kernels_.get(), flights_[flight].staged.get()), "ordering streams");
  }

  /// CUDA loads a kernel at its first launch, which would stall the first packets.
  void load_kernels(const Gpu& gpu) {
    const std::span nothing(reinterpret_cast<const Move*>(lists_.data()), 1);
    if (cuda::place(nothing, 0, kernels_.get()) == cudaErrorNoKernelImageForDevice) {
      reject(
          "this build has no kernels for {}; run ./dev build on this machine, or set "
          "compute.device: cpu",
          gpu.name);
    }
    check(cuda::finish(nothing, 0, spec_.transform, kernels_.get()), "loading kernels");
    check(cuda::zero(nothing, kernels_.get()), "loading kernels");
    check(cudaStreamSynchronize(kernels_.get()), "loading kernels");
  }

  BackendSpec spec_;
  Buffer frames_;
  Buffer staging_;
  Buffer lists_;
  std::vector<Flight> flights_;
  std::vector<const std::byte*> readable_;  // Where the kernel finds each span's first byte.
  std::uint64_t submitted_ = 0;
  std::uint64_t completed_ = 0;
  // The streams come last, so that their work ends before the buffers are freed.
  std::shared_ptr<CUstream_st> copies_ = gpu::make_stream();
  std::shared_ptr<CUstream_st> kernels_ = make_urgent_stream();
  std::unique_ptr<Processor> processor_ = make_cuda_processor(gpu::make_stream());
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const BackendSpec& spec, const Gpu& gpu) {
  return std::make_unique<CudaBackend>(spec, gpu);
}

}  // namespace headrace
