#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/guarded.hpp"
#include "core/histogram.hpp"
#include "core/liveness_socket.hpp"
#include "transport/publish/credit.hpp"
#include "transport/publish/host_staging.hpp"
#include "transport/publish/outgoing_batch.hpp"
#include "transport/publish/pending_copies.hpp"
#include "transport/publish/pool_usage.hpp"
#include "transport/publish/reply_receiver.hpp"
#include "transport/publish/stream_description.hpp"
#include "transport/ucx/channel.hpp"
#include "transport/ucx/shared_pool.hpp"

namespace headrace {

class Acceptor;
struct Admitted;

/// The state that all connections of one hub share.
struct HubState {
  std::uint64_t relay;
  StreamInfo stream;
  std::uint64_t batch_bytes;
  bool whole_slots;
  WhenFull when_full;
  Require require;
  SharedPool& pool;
  ReplyInbox* replies;  ///< Null if the hub takes none.
  /// What new consumers are told. The producer's thread may change it.
  SharedDescription description;
  /// As in Hub::end_in_failure, whose thread sets it.
  std::atomic<bool> cut_short{false};
  /// As in Hub::set_low_latency, whose thread sets it.
  std::atomic<bool> low_latency{false};
  /// As in Hub::set_announced, whose thread sets it.
  Guarded<std::string> announced{};
  std::uint32_t restarts = 0;
  /// How many bytes may be in flight to one consumer: its part of the pool's `copying_limit`.
  std::uint64_t max_in_flight = 0;
  /// The time from sending each frame until its consumer released it.
  Histogram turnaround{};
  EventLog events{};
  /// The frames that the stream had lost before the latest batch's last frame, or the latest event.
  std::uint64_t lost_upstream = 0;
};

/// The relay's end of one consumer's connection: the handshake, and the batches that it is sent.
class ConsumerLink {
 public:
  ConsumerLink(Admitted admitted, HubState& state, Acceptor& acceptor);
  ConsumerLink(ConsumerLink&&) = delete;
  /// Returns the channel to the acceptor, and quarantines what the consumer may still read.
  ~ConsumerLink();

  // The steps of joining, in order. `refuse` may be called at any time.
  /// `position` is where the consumer's first frame will lie at the earliest.
  void welcome(const EventPosition& position);
  [[nodiscard]] bool ready() const {
    return state_ == State::ready && !gone() && !channel_->data_connections().connecting();
  }
  void start();
  void refuse(const protocol::Refusal& refusal);

  /// Handles the consumer's messages. Returns whether anything happened.
  bool progress(Time time);
  Channel& channel() { return *channel_; }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const protocol::Join& join_request() const { return join_; }
  [[nodiscard]] const protocol::Path& path() const { return path_; }
  bool take_path_changed() { return std::exchange(path_changed_, false); }
  /// Returns something about this consumer that the user should know, once, or else empty text.
  std::string take_warning() { return std::exchange(warning_, {}); }
  /// Whether `start` has been called.
  [[nodiscard]] bool joined() const { return state_ >= State::streaming; }
  [[nodiscard]] bool streaming() const { return state_ == State::streaming && !gone(); }
  [[nodiscard]] bool ended() const { return state_ == State::ended; }
  [[nodiscard]] bool wants_to_leave() const { return wants_to_leave_; }
  [[nodiscard]] bool said_goodbye() const { return said_goodbye_; }
  [[nodiscard]] const std::optional<protocol::Refusal>& refusal() const { return refusal_; }
  [[nodiscard]] bool gone() const { return said_goodbye_ || refusal_ || channel_->failure(); }

  /// Whether the consumer has been disconnected so that it connects again.
  [[nodiscard]] bool will_return() const { return will_return_; }

  /// Sends the events before `goal` that the consumer has credit for, and returns whether it may be
  /// sent the frames that lie there. With `last`, no frame will come, and credit is ignored.
  ///
  /// A consumer that knows no events is instead disconnected when the stages' values change, once
  /// it has taken its batches. It then connects again, and its new Welcome has the right values.
  bool catch_up(const EventPosition& goal, std::uint64_t lost_to_group, Time time,
                bool last = false);
  [[nodiscard]] std::uint64_t events_sent() const { return events_.told().events; }

  [[nodiscard]] const Credit& credit() const { return credit_; }
  /// Whether the consumer is waiting for a batch, with none in flight to it.
  [[nodiscard]] bool starved() const { return asked_after_ == sequence_; }
  /// Decides how many of the `wanted` frames can be sent now as one batch, and where they go.
  ///
  /// It never allows more than the consumer's Credit does, and it adds the limits that protect the
  /// pool. A consumer reads in place only while the slots that it keeps fit its reservation, give
  /// or take one. Beyond that it has to release some, or it gets a copy if it is `starved` for
  /// capacity that it was promised. No new copy starts while more than `max_in_flight` bytes are in
  /// flight. Less than half of a possible batch is not sent within 1 ms of the last batch.
  ///
  /// A result with no frames is `full` if only a release by the consumer can make room. Otherwise
  /// the caller should simply try again later.
  [[nodiscard]] Credit::Room room_for(const OutgoingBatch& outgoing, FrameSpan wanted,
                                      Time time) const;
  /// Call this when `room_for` was `full`. It sends a Full, once, to a consumer that keeps batches.
  void send_full();
  /// Sends `room.frames` frames, from index `first` on. `lost_to_group` counts the frames that the
  /// group has lost at this relay's output.
  void send(const OutgoingBatch& outgoing, std::size_t first, const Credit::Room& room,
            std::uint64_t lost_to_group, Time time);
  /// A consumer counts gaps from its first frame. If an event or the end comes first, the losses
  /// upstream of the hub since this call are its gaps too.
  void count_gaps_from_now() { lost_at_joining_ = shared_.lost_upstream; }
  /// Sends the Begin for that, if the consumer has been sent no batch and no event yet.
  void send_begin(std::uint64_t lost_to_group);
  /// Ends the consumer's stream, with an error unless `failure` is empty. Call it again for as long
  /// as the link is `streaming`.
  void end(std::uint64_t lost, const std::string& failure);
  /// Makes `announce_restart` leave out restarts that were over before the stream began.
  void overlook_restarts(std::uint32_t restarts) { overlooked_restarts_ = restarts; }
  void announce_restart(std::uint32_t restarts) {
    channel_->send(protocol::Restart{restarts - overlooked_restarts_});
  }
  /// Adds to `counts` the frames that the consumer has released since the last call.
  void collect_released(GroupCounts& counts);

 private:
  enum class State : std::uint8_t { welcomed, offered, probing, ready, streaming, ended };

  void handle(const protocol::Grant& grant);
  void handle(const protocol::CopyAnswer& answer);
  void handle(const protocol::Copied& copied) { copies_.end_up_to(copied.sequence); }
  void handle(const protocol::UnusedPorts& unused) { channel_->data_connections().give_up(unused); }
  void handle(const protocol::Release& release);
  void handle(const protocol::Ask& ask);
  void handle(const protocol::Leave&) { wants_to_leave_ = true; }
  void handle(const protocol::Goodbye&);
  void handle(const protocol::Reply& reply);
  void handle(const protocol::EventsTaken& taken);
  void handle(const auto&) {}
  void send_event(const LoggedEvent& event, std::uint64_t lost_to_group);
  void ask_to_return(Time time);
  bool receive_replies(Time time);
  /// Adds to a notice what only version 2 has, or tells the user that this consumer misses it.
  void attach(const OutgoingBatch& outgoing, std::size_t first, protocol::NoticeView& notice);
  /// Adds to the first notice what has changed since the Welcome, if the consumer can take that.
  void attach_update(protocol::NoticeView& notice);
  [[nodiscard]] protocol::Terms terms_for(const protocol::Grant& grant) const;
  void send_probe();
  /// Starts the transfers of `part` of the batch, and lists them in the notice.
  void send_transfers(const OutgoingBatch& outgoing, ByteRange part, protocol::NoticeView& notice);
  /// Like Channel::send_bulk, but it stages device memory where UCX would do that badly or fail.
  void send_transfer(std::uint64_t number, Bytes bytes, const ucx::Registration& memory,
                     std::shared_ptr<const void> owner, bool probe);
  /// Returns whether to ask UCX which path this transfer takes. The producer's own buffers may take
  /// another path than the pool does, so host and device buffers are each probed once.
  bool should_probe(const ucx::Registration& memory, bool from_user, std::uint64_t bytes);
  void learn_path(protocol::Path path);
  void offer_data_connections(const std::vector<Rail>& rails);
  void refuse_violation(std::string_view violation);

  HubState& shared_;
  Acceptor& acceptor_;
  std::unique_ptr<Channel> channel_;
  protocol::Join join_;
  std::string name_;
  Time arrived_ = now();
  std::optional<LivenessSocket> liveness_;  // Set only for a consumer on this machine.
  State state_ = State::welcomed;
  Require require_ = Require::nothing;
  protocol::Path path_;
  std::string why_copy_;
  std::string why_unmapped_;
  bool path_changed_ = false;
  bool probed_ = false;
  bool probed_user_host_ = false;
  bool probed_user_device_ = false;
  std::uint64_t reserved_ = 0;  // Bytes of the pool. It is above 0 if the consumer reads in place.
  bool flexible_ = false;
  bool keeps_batches_ = false;
  bool copies_itself_ = false;       // The consumer has accepted a CopyOffer.
  std::uint64_t largest_batch_ = 0;  // In frames.
  std::uint64_t probe_bytes_ = 0;
  protocol::Full last_full_sent_;
  Credit credit_;
  PoolUsage in_place_{shared_.whole_slots};
  PoolUsage in_flight_{shared_.whole_slots};
  PendingCopies copies_;
  std::optional<HostStaging> staging_;  // Set once a transfer has been staged.
  std::optional<ReplyReceiver> replies_;
  std::string warning_;
  bool warned_of_version_ = false;
  protocol::StreamUpdate welcomed_with_;
  bool strips_fields_ = false;
  bool strips_missing_ = false;
  std::optional<std::uint64_t> lost_at_joining_;
  EventCursor events_;
  std::uint64_t event_weight_sent_ = 0;
  std::uint64_t event_weight_taken_ = 0;
  std::optional<Time> outdated_since_;  // When the values in the Welcome stopped being true.
  bool will_return_ = false;
  std::uint32_t overlooked_restarts_ = 0;
  Ticker stall_warning_{1min};
  GroupCounts released_;
  std::uint64_t sequence_ = 0;
  std::uint64_t transfers_ = protocol::kProbe;
  std::optional<std::uint64_t> asked_after_;
  Time last_sent_;
  bool wants_to_leave_ = false;
  bool said_goodbye_ = false;
  std::optional<protocol::Refusal> refusal_;
};

}  // namespace headrace
