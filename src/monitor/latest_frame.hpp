#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "core/thread.hpp"
#include "memory/frame_pool.hpp"
#include "monitor/sample_rate.hpp"

namespace headrace {

/// Periodically makes a picture of a published frame for the live page. It keeps its lease on the
/// frame only until it has copied it.
class LatestFrame {
 public:
  LatestFrame(StreamInfo stream, const Sampling& sampling, std::span<const ArrayType> stage_inputs,
              MemoryKind memory, std::optional<int> gpu);
  ~LatestFrame();

  /// Only one thread may call this. It never waits for the drawing.
  void offer(const FrameBatch& batch, Time time);
  /// The latest picture, or `null` before the first. A call makes pictures more frequent for a
  /// while.
  std::string json();

 private:
  struct Taken {
    FramePool::Lease memory;
    FrameInfo frame;
    Time time;
  };

  void draw_all();
  void draw(std::unique_ptr<Taken> taken);

  StreamInfo stream_;
  std::optional<CurveAxis> axis_;
  SampleRate sample_rate_;
  MemoryKind memory_;
  std::optional<int> gpu_;
  std::vector<std::byte> copy_;
  Time last_taken_;
  std::atomic<Time> last_asked_{};
  std::atomic<Time> next_draw_{};
  std::atomic<bool> closing_{false};
  Doorbell doorbell_;
  Guarded<std::unique_ptr<Taken>> taken_;
  Guarded<std::string> json_;
  NamedThread thread_;
};

}  // namespace headrace
