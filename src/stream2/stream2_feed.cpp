#include "stream2/stream2_feed.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/guarded.hpp"
#include "memory/frame_pool.hpp"
#include "stream2/series_tracker.hpp"

namespace headrace::stream2 {
namespace {

constexpr std::size_t kDefaultRingBytes = 32 * kMiB;
constexpr std::size_t kUsualBurstBytes = kMiB;
constexpr std::size_t kMostInABurst = 1024;
// After a stop, the messages that have already arrived are taken for at most this long.
constexpr Duration kDrainingTime = 1s;

class Stream2Feed final : public FrameFeed {
 public:
  Stream2Feed(FeedOptions options, const FrameFeedContext& context)
      : options_(std::move(options)),
        log_(context.log),
        burst_bytes_(
            round_up<std::size_t>(std::max(options_.format.most_bytes(), kUsualBurstBytes), kKiB)),
        // With three, one is filled while the engine has another, and the third waits between them.
        ring_(Buffer(context.gpu ? MemoryKind::pinned : MemoryKind::host,
                     std::max(context.ring_bytes.value_or(kDefaultRingBytes), 3 * burst_bytes_))),
        tracker_(options_.format, options_.timeout, log_) {}

  void open() override {
    if (options_.receiver) return;
    options_.receiver = std::make_shared<Receiver>(options_.endpoint, log_);
    options_.receiver->limit_queue(options_.format.plain_bytes());
  }

  std::optional<FrameBurst> read(Duration timeout) override {
    const Time deadline = now() + timeout;
    // What is already waiting is taken even if there is no time to wait.
    for (std::size_t step = 0; step < kMostInABurst && !has_results() && !finished_; ++step) {
      if (!receive(deadline - now()) && now() >= deadline) break;
    }
    std::optional<FrameBurst> burst = has_results() ? fill_burst(timeout) : std::nullopt;
    share_counts();
    return burst;
  }

  [[nodiscard]] bool ended() const override { return ended_; }
  [[nodiscard]] std::uint64_t lost() const override { return tracker_.lost(); }
  [[nodiscard]] PacketCounts messages() const override { return shared_.get().counts; }
  [[nodiscard]] std::vector<std::string> notes() const override {
    const std::string fault = shared_.get().first_fault;
    if (fault.empty()) return {};
    return {"the first bad message was refused because " + fault};
  }

 private:
  struct Shared {
    PacketCounts counts;
    std::string first_fault;
  };

  bool has_results() { return !tracker_.results().empty(); }

  /// Gives the tracker the next message. Returns false if none was waiting.
  bool receive(Duration timeout) {
    if (stopping() && !draining_deadline_) draining_deadline_ = now() + kDrainingTime;
    Receiver& receiver = *options_.receiver;
    if (auto message = receiver.next(timeout)) tracker_.take(std::move(*message), now());
    if (receiver.drained()) tracker_.idle(now());
    finished_ = draining_deadline_ && (receiver.drained() || now() >= *draining_deadline_);
    if (finished_) tracker_.finish();
    return !receiver.drained();
  }

  std::optional<FrameBurst> fill_burst(Duration timeout) {
    std::optional<FramePool::Lease> room = ring_.borrow(1, burst_bytes_, timeout);
    if (!room) return std::nullopt;
    FrameBurst burst;
    std::size_t used = 0;
    // Text also takes its share of the ring, so that the bursts are bounded even without frames.
    std::size_t text_bytes = 0;
    for (std::size_t step = 0; step < kMostInABurst && used + text_bytes < kUsualBurstBytes;
         ++step) {
      if (!has_results() && (finished_ || !receive(Duration::zero()))) break;
      if (!has_results()) continue;
      SeriesTracker::Result& result = tracker_.results().front();
      if (auto* frame = std::get_if<SeriesTracker::Frame>(&result)) {
        if (used + options_.format.most_bytes(frame->image) > burst_bytes_) break;
        text_bytes += frame->image.meta.size();
        used += add_frame(*frame, room->data() + used, burst);
      } else {
        if (!burst.frames.empty()) break;
        burst.events.push_back(std::move(std::get<StreamEvent>(result)));
        text_bytes += kKiB + burst.events.back().acquisition.metadata.size();
      }
      tracker_.results().pop_front();
    }
    room->shrink(round_up(used + text_bytes, kKiB));
    const auto lease = std::make_shared<FramePool::Lease>(std::move(*room));
    burst.data = {lease, lease->data()};
    if (!burst.meta.empty()) burst.meta.resize(burst.frames.size());
    return burst;
  }

  std::size_t add_frame(SeriesTracker::Frame& from, std::byte* to, FrameBurst& burst) {
    Image& image = from.image;
    FrameInfo frame{.id = image.id,
                    .restarts = from.restarts,
                    .received = image.received,
                    .fields = std::move(image.fields)};
    options_.format.write(image, to, frame, scratch_);
    if (!image.meta.empty()) {
      burst.meta.resize(burst.frames.size());
      burst.meta.push_back(std::move(image.meta));
    }
    burst.lost_before.push_back(from.lost_before);
    return burst.frames.emplace_back(std::move(frame)).size;
  }

  void share_counts() {
    const Receiver& receiver = *options_.receiver;
    Shared latest{tracker_.counts(), receiver.first_fault()};
    latest.counts += {.received = receiver.malformed(), .malformed = receiver.malformed()};
    shared_.set(latest);
    ended_ = finished_ && !has_results();
  }

  FeedOptions options_;
  log::Logger log_;
  std::size_t burst_bytes_;
  FramePool ring_;
  SeriesTracker tracker_;
  std::vector<std::byte> scratch_;
  std::optional<Time> draining_deadline_;
  bool finished_ = false;
  bool ended_ = false;
  Guarded<Shared> shared_;
};

}  // namespace

std::unique_ptr<FrameFeed> make_feed(FeedOptions options, const FrameFeedContext& context) {
  return std::make_unique<Stream2Feed>(std::move(options), context);
}

}  // namespace headrace::stream2
