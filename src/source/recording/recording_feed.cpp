#include "source/recording/recording_feed.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "core/bytes.hpp"
#include "core/units.hpp"
#include "memory/buffer.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMostFramesInABurst = 8192;

/// A bounded set of buffers. Any thread may let go of one, and it is then reused.
class ReplayBuffers {
 public:
  ReplayBuffers(MemoryKind kind, std::size_t count) : kind_(kind), free_(count) {}

  /// Returns null if all are in use for that long.
  std::shared_ptr<Buffer> take(std::size_t bytes, Duration timeout) {
    std::unique_lock lock(mutex_);
    if (!returned_.wait_for(lock, timeout, [&] { return !free_.empty(); })) return nullptr;
    // The latest to return is the likeliest to be in the cache.
    auto buffer = std::make_unique<Buffer>(std::move(free_.back()));
    free_.pop_back();
    lock.unlock();
    if (buffer->size() < bytes) *buffer = Buffer::untouched(kind_, bytes);
    return {buffer.release(), [this](Buffer* used) { give_back(std::unique_ptr<Buffer>(used)); }};
  }

 private:
  void give_back(std::unique_ptr<Buffer> buffer) {
    const std::scoped_lock lock(mutex_);
    free_.push_back(std::move(*buffer));
    returned_.notify_one();
  }

  MemoryKind kind_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Buffer> free_;
};

/// Turns recorded times into the times at which their frames are due.
class ReplayClock {
 public:
  explicit ReplayClock(double speed) : speed_(speed) {}

  /// The recorded time that one burst may span, so that its frames are at most 1 ms late.
  [[nodiscard]] Duration spread() const {
    return Duration(static_cast<std::int64_t>(1e6 * speed_));
  }

  Time due(const std::vector<FrameInfo>& frames) {
    const Time start = start_.emplace(start_.value_or(now()));
    for (const FrameInfo& frame : frames) advance(frame);
    constexpr double kCentury = 3e18;
    const double wait = std::min(static_cast<double>(elapsed_) / speed_, kCentury);
    return start + Duration(static_cast<std::int64_t>(wait));
  }

 private:
  void advance(const FrameInfo& frame) {
    const Wide time = frame.received.time_since_epoch().count();
    const bool restarted = std::exchange(restarts_, frame.restarts) != frame.restarts;
    // Frames may begin slightly out of order. A longer step back means that a clock was set.
    const Wide tolerance = restarted ? 0 : Duration(100ms).count();
    const Wide ahead = time - latest_.value_or(time);
    if (ahead > 0) elapsed_ += ahead;
    if (ahead >= 0 || ahead < -tolerance) latest_ = time;
  }

  double speed_;
  std::optional<Time> start_;
  std::optional<Wide> latest_;
  Wide elapsed_ = 0;
  std::uint32_t restarts_ = 0;
};

class RecordingFeed final : public FrameFeed {
 public:
  RecordingFeed(RecordingReader& reader, std::optional<double> speed, MemoryKind memory,
                std::size_t buffer_bytes, std::size_t buffer_count)
      : reader_(reader), buffer_bytes_(buffer_bytes), buffers_(memory, buffer_count) {
    if (speed) clock_.emplace(*speed);
  }

  std::optional<FrameBurst> read(Duration timeout) override {
    ended_ = ended_ || stopping();
    if (!ended_ && !ahead_) read_ahead(timeout);
    if (ended_ || !ahead_) return std::nullopt;
    if (const Duration early = due_ - now(); early > Duration::zero()) {
      std::this_thread::sleep_for(std::min(early, timeout));
      if (early > timeout) return std::nullopt;
    }
    if (!ahead_->frames.empty()) lost_ = ahead_->lost_before.back();
    return std::exchange(ahead_, std::nullopt);
  }

  [[nodiscard]] bool ended() const override { return ended_; }
  [[nodiscard]] std::uint64_t lost() const override { return lost_; }

 private:
  void read_ahead(Duration timeout) {
    const std::optional<std::uint64_t> size = reader_.next_size();
    if (!size) {
      lost_ = reader_.lost();
      FrameBurst last{.events = reader_.take_last_events()};
      ended_ = last.events.empty();
      if (!ended_) ahead_ = std::move(last);
      return;
    }
    // Only a sparse or compressed frame can be larger than a buffer, which then grows.
    const std::size_t bytes = round_up(std::max(*size, buffer_bytes_), buffer_bytes_);
    const std::shared_ptr<Buffer> buffer = buffers_.take(bytes, timeout);
    if (!buffer) return;
    FrameBurst burst =
        reader_.read({buffer->data(), buffer->size()},
                     {kMostFramesInABurst, clock_ ? clock_->spread() : Duration::max()});
    burst.data = {buffer, buffer->data()};
    if (clock_) due_ = clock_->due(burst.frames);
    ahead_ = std::move(burst);
  }

  RecordingReader& reader_;
  std::size_t buffer_bytes_;
  ReplayBuffers buffers_;
  std::optional<ReplayClock> clock_;
  /// A burst that has been read, and waits until `due_`.
  std::optional<FrameBurst> ahead_;
  Time due_;
  std::uint64_t lost_ = 0;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<FrameFeed> make_recording_feed(RecordingReader& reader, std::optional<double> speed,
                                               const FrameFeedContext& context) {
  constexpr std::size_t kUsualBuffers = 8;
  constexpr std::size_t kMostBuffers = 256;
  const std::size_t ring = context.ring_bytes.value_or(32 * kMiB);
  const std::size_t frame = reader.contents().stream.info.frame_bytes();
  const std::size_t buffer = std::max(frame, std::min(ring / kUsualBuffers, 4 * kMiB));
  // With three, one is read while the engine has another, and the third waits between them.
  const std::size_t least = context.ring_bytes || buffer > 256 * kMiB ? 2 : 3;
  return std::make_unique<RecordingFeed>(reader, speed,
                                         context.gpu ? MemoryKind::pinned : MemoryKind::host,
                                         buffer, std::clamp(ring / buffer, least, kMostBuffers));
}

}  // namespace headrace
