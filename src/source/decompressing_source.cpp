#include "source/decompressing_source.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "codec/bslz4.hpp"
#include "core/compressed_frame.hpp"
#include "core/thread_pool.hpp"
#include "headrace/error.hpp"
#include "machine/cores.hpp"
#include "memory/frame_pool.hpp"

namespace headrace {
namespace {

class DecompressingFeed final : public FrameFeed {
 public:
  DecompressingFeed(std::unique_ptr<FrameFeed> compressed, const StreamInfo& stream,
                    const FrameFeedContext& context)
      : compressed_(std::move(compressed)),
        element_bytes_(size_of(stream.dtype)),
        frame_bytes_(stream.frame_bytes()),
        burst_frames_(std::max<std::size_t>(kBurstBytes / frame_bytes_, 1)),
        pool_(Buffer(context.gpu ? MemoryKind::pinned : MemoryKind::host,
                     kBurstsAtOnce * burst_frames_ * frame_bytes_)),
        threads_("hr-decompress", thread_count(context)),
        warnings_(context.log, 5, 10s) {}

  void open() override { compressed_->open(); }

  std::optional<FrameBurst> read(Duration timeout) override {
    if (stopping()) compressed_->stop();
    if (!has_waiting()) {
      std::optional<FrameBurst> burst = compressed_->read(timeout);
      if (!burst) return std::nullopt;
      waiting_ = std::move(*burst);
      next_ = 0;
      next_chunk_ = waiting_.data.get();
    }
    FrameBurst burst;
    burst.events = std::exchange(waiting_.events, {});
    for (StreamEvent& event : burst.events) adapt(event);
    if (has_waiting()) {
      const std::size_t count = std::min(waiting_.frames.size() - next_, burst_frames_);
      if (auto lease = pool_.borrow(count, frame_bytes_, timeout)) fill(burst, std::move(*lease));
    }
    if (!has_waiting()) waiting_ = {};
    if (burst.frames.empty() && burst.events.empty()) return std::nullopt;
    return burst;
  }

  [[nodiscard]] bool ended() const override { return !has_waiting() && compressed_->ended(); }
  [[nodiscard]] std::uint64_t lost() const override { return compressed_->lost() + damaged_; }
  [[nodiscard]] PacketCounts messages() const override { return compressed_->messages(); }
  [[nodiscard]] std::vector<std::string> notes() const override {
    std::vector<std::string> notes = compressed_->notes();
    if (const std::uint64_t damaged = damaged_; damaged > 0) {
      notes.push_back(
          fmt::format("{} frame(s) could not be decompressed, and count as missing.", damaged));
    }
    return notes;
  }

 private:
  static constexpr std::size_t kBurstBytes = 8 * kMiB;
  static constexpr std::size_t kBurstsAtOnce = 4;

  struct Task {
    std::size_t frame;
    bslz4::ChunkPart part;
  };

  /// Without a GPU, the stages need their share of the cores.
  static unsigned thread_count(const FrameFeedContext& context) {
    const std::size_t share = allowed_cores().size() * (context.gpu ? 3 : 2) / 4;
    return static_cast<unsigned>(std::clamp<std::size_t>(share, 1, 16));
  }

  [[nodiscard]] bool has_waiting() const { return next_ < waiting_.frames.size(); }

  /// The source's events describe compressed frames, and count those that are dropped here.
  void adapt(StreamEvent& event) {
    event.lost_before += damaged_;
    if (ends_in_compress(event.stages)) event.stages.pop_back();
    if (event.kind == StreamEvent::Kind::start) damaged_since_start_ = {};
    if (event.kind != StreamEvent::Kind::end) return;
    const FrameCounts damaged = std::exchange(damaged_since_start_, {});
    event.frames.complete -= std::min(event.frames.complete, damaged.complete);
    event.frames.incomplete -= std::min(event.frames.incomplete, damaged.incomplete);
    event.frames.published -= std::min(event.frames.published, damaged.missing);
    event.frames.missing += damaged.missing;
  }

  /// Decompresses the next `count` frames. Returns for each why that failed, or an empty text.
  std::vector<std::string> decompress(std::size_t count, std::byte* to) {
    std::vector<std::string> errors(count);
    tasks_.clear();
    for (std::size_t i = 0; i < count; ++i) {
      const FrameInfo& frame = waiting_.frames[next_ + i];
      const Bytes chunk(std::exchange(next_chunk_, next_chunk_ + frame.size),
                        chunk_bytes_of(frame));
      try {
        for (const bslz4::ChunkPart& part : bslz4::split(chunk, element_bytes_, frame_bytes_))
          tasks_.push_back({i, part});
      } catch (const Error& error) {
        errors[i] = error.what();
      }
    }
    std::mutex mutex;
    threads_.parallel_ranges(
        tasks_.size(), count * frame_bytes_, [&](std::size_t first, std::size_t end) {
          for (const Task& task : std::span(tasks_).subspan(first, end - first)) {
            try {
              bslz4::decompress_part(task.part, element_bytes_, to + task.frame * frame_bytes_);
            } catch (const Error& error) {
              const std::scoped_lock lock(mutex);
              errors[task.frame] = error.what();
            }
          }
        });
    return errors;
  }

  void fill(FrameBurst& burst, FramePool::Lease lease) {
    std::byte* const data = lease.data();
    const std::vector<std::string> errors = decompress(lease.range().size / frame_bytes_, data);
    for (std::size_t i = 0; i < errors.size(); ++i, ++next_) {
      FrameInfo& frame = waiting_.frames[next_];
      if (!errors[i].empty()) {
        ++damaged_;
        ++damaged_since_start_.missing;
        ++(frame.complete() ? damaged_since_start_.complete : damaged_since_start_.incomplete);
        warnings_.warn("frame {} counts as missing, as {}; check what wrote it", frame.id,
                       errors[i]);
        continue;
      }
      if (const std::size_t place = burst.frames.size(); place != i)
        std::memcpy(data + place * frame_bytes_, data + i * frame_bytes_, frame_bytes_);
      frame.parts.clear();
      frame.size = frame_bytes_;
      burst.frames.push_back(std::move(frame));
      burst.lost_before.push_back(waiting_.lost_before[next_] + damaged_);
      if (!waiting_.meta.empty()) burst.meta.push_back(std::move(waiting_.meta[next_]));
    }
    burst.data = {std::make_shared<FramePool::Lease>(std::move(lease)), data};
  }

  std::unique_ptr<FrameFeed> compressed_;
  std::size_t element_bytes_;
  std::size_t frame_bytes_;
  std::size_t burst_frames_;
  FramePool pool_;
  ThreadPool threads_;
  log::Throttle warnings_;
  /// The latest compressed burst, of which the frames from `next_` on are still to be given.
  FrameBurst waiting_;
  std::size_t next_ = 0;
  const std::byte* next_chunk_ = nullptr;
  std::vector<Task> tasks_;
  std::atomic<std::uint64_t> damaged_{0};
  FrameCounts damaged_since_start_;
};

class DecompressingSource final : public FrameSource {
 public:
  explicit DecompressingSource(std::shared_ptr<const FrameSource> compressed)
      : compressed_(std::move(compressed)), stream_(compressed_->stream()) {
    describe_as_plain(stream_);
  }

  [[nodiscard]] const StreamInfo& stream() const override { return stream_; }
  [[nodiscard]] StreamOrigin origin() const override { return compressed_->origin(); }
  [[nodiscard]] std::string describe() const override {
    return compressed_->describe() + ", decompressed on the CPU";
  }
  [[nodiscard]] std::unique_ptr<FrameFeed> make_feed(
      const FrameFeedContext& context) const override {
    FrameFeedContext on_host = context;
    on_host.gpu.reset();
    on_host.memory = MemoryKind::host;
    return std::make_unique<DecompressingFeed>(compressed_->make_feed(on_host), stream_, context);
  }

 private:
  std::shared_ptr<const FrameSource> compressed_;
  StreamInfo stream_;
};

}  // namespace

std::shared_ptr<const FrameSource> make_decompressing_source(
    std::shared_ptr<const FrameSource> compressed) {
  return std::make_shared<DecompressingSource>(std::move(compressed));
}

}  // namespace headrace
