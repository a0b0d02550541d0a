#include <algorithm>
#include <cstring>

#include "compute/cpu/loops.hpp"
#include "stages/spectrum/spectrometer.hpp"
#include "compute/processor.hpp"

namespace headrace {
namespace {

/// Calls `function` with the input and the output of each frame that is not vetoed.
template <typename Function>
void each_kept(const Frames& frames, std::size_t from_bytes, std::size_t to_bytes,
               Function function) {
  for (std::size_t i = 0; i < frames.count; ++i) {
    if (frames.keep[i] != 0) function(frames.from + i * from_bytes, frames.to + i * to_bytes);
  }
}

class CpuProcessor final : public Processor {
 public:
  [[nodiscard]] MemoryKind memory() const override { return MemoryKind::host; }
  [[nodiscard]] CUstream_st* stream() const override { return nullptr; }

  Buffer load(Bytes bytes) override {
    Buffer buffer(MemoryKind::host, bytes.size());
    std::ranges::copy(bytes, buffer.data());
    return buffer;
  }

  std::uint64_t record_fence() override { return ++marks_; }
  std::uint64_t completed_fence() override { return marks_; }
  void wait() noexcept override {}

  void copy(std::span<const Copy> copies) override {
    for (const Copy& one : copies) std::memcpy(one.to, one.from, one.size);
  }

  void fill(std::span<const Stretch> stretches, std::uint64_t bits, std::size_t width) override {
    for (const auto& [at, size] : stretches) {
      std::memcpy(at, &bits, std::min(size, width));
      for (std::size_t done = width; done < size; done *= 2)
        std::memcpy(at + done, at, std::min(done, size - done));
    }
  }

  void map(const PixelMap& map, const Frames& frames) override {
    const std::size_t bits = map.packing.bits != 0 ? map.packing.bits : 8 * size_of(map.from.dtype);
    each_kept(frames, map.elements * bits / 8, map.elements * size_of(map.to.dtype),
              [&](const std::byte* from, std::byte* to) { cpu::map(map, from, to); });
  }

  void normalize(const Planes& planes, const Frames& frames) override {
    const std::size_t elements = std::size_t{planes.pixels} * planes.channels;
    each_kept(frames, elements * size_of(planes.from.dtype), elements * size_of(planes.to.dtype),
              [&](const std::byte* from, std::byte* to) { cpu::normalize(planes, from, to); });
  }

  void crop(const Box& box, const Frames& frames) override {
    each_kept(frames, box.frame_bytes, std::size_t{box.rows} * box.row_bytes,
              [&](const std::byte* from, std::byte* to) {
                for (std::uint32_t row = 0; row < box.rows; ++row, to += box.row_bytes)
                  std::memcpy(to, from + box.start_of(row), box.row_bytes);
              });
  }

  void bin(const Binning& binning, const Frames& frames) override {
    const std::size_t sums = binning.sums();
    with_type(binning.from.dtype, [&]<typename T>(T) {
      each_kept(frames, sums * binning.high * binning.wide * sizeof(T), sums * sizeof(SumOf<T>),
                [&](const std::byte* from, std::byte* to) { cpu::bin(binning, from, to); });
    });
  }

  void count(const Selection& selection, std::uint32_t least, const Frames& frames,
             const Counts& counts) override {
    const std::size_t bytes = selection.elements * size_of(selection.dtype);
    for (std::size_t i = 0; i < frames.count; ++i) {
      if (frames.keep[i] == 0) continue;
      counts.totals[i] = cpu::count(selection, frames.from + i * bytes,
                                    counts.before_tile + i * selection.tiles());
      if (counts.totals[i] < least) frames.keep[i] = 0;
    }
  }

  void gather(const Selection& selection, const SparseLayout& room, const Frames& frames,
              const Counts& counts) override {
    const std::size_t tiles = selection.tiles();
    with_type(selection.dtype, [&]<typename T>(T) {
      const auto passes = selection.test<T>();
      for (std::size_t frame = 0; frame < frames.count; ++frame) {
        if (frames.keep[frame] == 0) continue;
        const T* const all = reinterpret_cast<const T*>(frames.from) + frame * selection.elements;
        auto* const indices = reinterpret_cast<std::uint32_t*>(frames.to + frame * room.bytes);
        auto* const values = reinterpret_cast<T*>(frames.to + frame * room.bytes + room.values_at);
        const std::uint32_t* const before = counts.before_tile + frame * tiles;
        for (std::uint32_t tile = 0, next = 0; tile < tiles; ++tile) {
          const std::uint32_t end = tile + 1 < tiles ? before[tile + 1] : counts.totals[frame];
          for (std::uint32_t i = tile * Selection::kTile; next < end; ++i) {
            if (!passes(all[i])) continue;
            indices[next] = i;
            values[next++] = all[i];
          }
        }
      }
    });
  }

  Job spectra(const Segments& segments, std::span<const float> window,
              std::uint32_t /*most_frames*/) override {
    return cpu::Spectrometer(segments, window);
  }

 private:
  std::uint64_t marks_ = 0;
};

}  // namespace

std::unique_ptr<Processor> make_cpu_processor() { return std::make_unique<CpuProcessor>(); }

}  // namespace headrace
