// The private state behind a public Batch.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/compressed_frame.hpp"
#include "core/frame_span.hpp"
#include "core/spare_fields.hpp"
#include "core/stream_origin.hpp"
#include "headrace/subscriber.hpp"
#include "transport/batch/relay_event.hpp"
#include "transport/batch/release_queue.hpp"
#include "transport/batch/reply_outbox.hpp"

namespace headrace {

inline constexpr std::string_view kHowToExpectReplies =
    "give the publisher `replies=True`, or call its `expect_replies`";

/// Whether the frames are a publisher's messages, for which the stream has no type or shape.
inline bool has_messages(const StreamInfo& stream) {
  return stream.varies && !stream.sparse && !is_compressed(stream);
}

/// What a publisher that passes a connection's batches on keeps of that connection.
struct ConnectionRecord {
  std::string address;  ///< It is empty for a publisher that was reached by invitation.
  std::string group;
  /// All that the relay lost to the group. It is 0 until the stream has ended.
  std::atomic<std::uint64_t> lost_at_end{0};
};

/// What the batches of one connection have in common.
struct ConnectionState {
  [[nodiscard]] const StreamInfo& stream_in(const EventContext& context) const {
    return context.stream ? *context.stream : stream;
  }
  [[nodiscard]] Offer offer(std::span<const FrameInfo> frames, std::span<const std::string> meta,
                            const EventContext& context) const {
    return {frames, FrameSpan(frames).bytes(), relay, &stream_in(context), meta};
  }

  StreamInfo stream;  ///< Its stages have the values that they had at first.
  MemoryKind memory;
  std::size_t relay = 0;
  std::uint64_t relay_id = 0;
  std::optional<StreamOrigin> origin;  ///< A relay of release 0.1 gives none.
  ReleaseQueue release_queue;
  /// The sequence number of the last batch that the user took.
  std::atomic<std::uint64_t> handed_out{0};
  /// It is null if the batches cannot be replied to, for the reason below.
  std::shared_ptr<ReplyOutbox> replies;
  std::string why_no_replies;
  std::shared_ptr<const ConnectionRecord> upstream = std::make_shared<ConnectionRecord>();
};

struct Batch::State {
  ~State() { recycle_fields(frames); }

  static const State& of(const Batch& batch) { return batch.held(); }
  static Batch adopt(std::unique_ptr<State> state) { return Batch(std::move(state)); }
  /// Like `release_after_all`, but the GPU's work is recorded now and on this thread, so that it
  /// cannot spoil the capture of a CUDA graph which this thread begins later.
  static void release_after_queued_work(Batch& batch);

  std::shared_ptr<ConnectionState> connection;
  std::uint64_t sequence = 0;
  /// Keeps alive the pool's mapping, the receive buffer or the user's allocation.
  std::shared_ptr<const std::byte> data;
  std::vector<FrameInfo> frames;
  std::vector<std::string> meta;
  bool awaits_reply = false;
  std::shared_ptr<const void> ahead;  ///< As in OfferQueue.
  /// The relay's `RelayReport::gaps` before the first frame, and before the last.
  std::uint64_t gaps_before_first = 0;
  std::uint64_t gaps_before_last = 0;
  /// The notice's count, which begins with the relay and not with this consumer's first frame.
  std::optional<std::uint64_t> lost_before_last;
  EventContext context;
};

/// A batch or an event on its way to the user, or neither.
struct StreamItem {
  explicit operator bool() const { return batch || event; }

  std::unique_ptr<Batch::State> batch{};
  std::shared_ptr<const RelayEvent::State> event{};
  /// The event holds its credit for as long as this lives.
  std::shared_ptr<const void> credit{};
};

/// Returns the relay's `RelayReport::gaps` before each frame. A notice gives only the first and the
/// last count, so the losses between them are placed where the ids leave room, earliest first. If
/// the ids have no even step, they are placed at the widest step.
std::vector<std::uint64_t> gaps_before_each(const Batch& batch);

}  // namespace headrace
