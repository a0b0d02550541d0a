#pragma once

#include <functional>
#include <memory>
#include <span>

#include "compute/operations.hpp"
#include "stages/pixel/pixel_map.hpp"
#include "memory/buffer.hpp"
#include "memory/gather.hpp"

struct CUstream_st;

namespace headrace {

struct Stretch {
  std::byte* at;
  std::size_t size;
};

/// Runs the stages' operations in order, on the CPU at once or on a GPU later. Only `load` and
/// `spectra` wait, and no argument need outlive its call. One thread uses it.
class Processor {
 public:
  using Job = std::function<void(const Frames&)>;

  virtual ~Processor() = default;

  /// Of the frames and all else that operations point to.
  [[nodiscard]] virtual MemoryKind memory() const = 0;
  /// Null on the CPU.
  [[nodiscard]] virtual CUstream_st* stream() const = 0;
  /// Constants, copied into such memory.
  virtual Buffer load(Bytes bytes) = 0;

  /// Counts up from 1. Everything before it is done once `completed_fence` has got that far.
  virtual std::uint64_t record_fence() = 0;
  virtual std::uint64_t completed_fence() = 0;
  virtual void wait() noexcept = 0;

  /// On a GPU, either end may be pinned memory.
  virtual void copy(std::span<const Copy> copies) = 0;
  /// With elements of `width` bytes that are the low ones of `bits`.
  virtual void fill(std::span<const Stretch> stretches, std::uint64_t bits, std::size_t width) = 0;

  virtual void map(const PixelMap& map, const Frames& frames) = 0;
  virtual void normalize(const Planes& planes, const Frames& frames) = 0;
  virtual void crop(const Box& box, const Frames& frames) = 0;
  virtual void bin(const Binning& binning, const Frames& frames) = 0;
  /// Vetoes the frames that have fewer than `least`.
  virtual void count(const Selection& selection, std::uint32_t least, const Frames& frames,
                     const Counts& counts) = 0;
  /// After `count`: writes the selected values in order, each frame's into a `room`.
  virtual void gather(const Selection& selection, const SparseLayout& room, const Frames& frames,
                      const Counts& counts) = 0;
  /// Throws InputError if it cannot make such spectra here.
  virtual Job spectra(const Segments& segments, std::span<const float> window,
                      std::uint32_t most_frames) = 0;
};

std::unique_ptr<Processor> make_cpu_processor();
/// The GPU is current.
std::unique_ptr<Processor> make_cuda_processor(const std::shared_ptr<CUstream_st>& stream);
/// Throws InputError, with the cure, if cuFFT cannot be loaded.
void require_cufft();

}  // namespace headrace
