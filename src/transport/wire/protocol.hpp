// The messages between a relay and a consumer. docs/protocol.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "core/frame_limits.hpp"
#include "headrace/delivery.hpp"
#include "headrace/types.hpp"
#include "transport/wire/shard_rule.hpp"

namespace headrace::protocol {

inline constexpr std::uint32_t kOldestVersion = 1;
inline constexpr std::uint32_t kNewestVersion = 2;
/// The version that added meta, replies and the type bool.
inline constexpr std::uint32_t kVersionWithReplies = 2;

inline constexpr Duration kHeartbeat = 500ms;
/// A peer that has been silent for this long is disconnected.
inline constexpr Duration kSilence = 4s;
/// The same for one data connection, which may be the slowest of several on a congested network.
inline constexpr Duration kDataSilence = 10s;
/// How long the relay waits for a Hello.
inline constexpr Duration kStepDeadline = 5s;
/// The time allowed from a Pass to the first message over UCX, which may have queue pairs to set
/// up.
inline constexpr Duration kConnectDeadline = 10s;
/// The time allowed for the rest of joining, in which a consumer may be allocating a large buffer.
inline constexpr Duration kJoiningDeadline = 30s;

/// The number of the test transfer that shows which path data takes. Batches and all other
/// transfers count from 1.
inline constexpr std::uint64_t kProbe = 0;
inline constexpr std::size_t kMaxParts = 64;
inline constexpr std::size_t kMaxFieldsInAnUpdate = 256;
/// In a stream that varies, each part of a message begins at a multiple of this.
inline constexpr std::uint64_t kAlignment = 256;
inline constexpr std::uint64_t kLargestMessage = kLargestFrame + kMaxParts * kAlignment;
/// Large batches are split, because each completed transfer shows that the peer is alive, however
/// slow the network is.
inline constexpr std::uint64_t kLargestTransfer = std::uint64_t{8} << 20U;
inline constexpr std::size_t kMaxRepliesInFlight = 32;
inline constexpr std::uint64_t kMaxTransfersInAReply = 256;
inline constexpr std::size_t kLargestInlineReply = 16384;
/// The limit that replaces kLargestConsumerMessage for a Reply.
inline constexpr std::size_t kLargestReplyMessage = 131072;
inline constexpr std::uint64_t kMaxCapacity = std::uint64_t{1} << 24U;
inline constexpr std::uint64_t kMaxCapacityBytes = std::uint64_t{1} << 40U;
inline constexpr std::size_t kMaxConsumers = 1024;
inline constexpr std::size_t kLargestConsumerMessage = 65536;
inline constexpr std::size_t kMaxReleasesInAMessage = 4096;
inline constexpr std::size_t kLongestFailure = 1024;
inline constexpr std::uint32_t kMaxDataConnections = 16;
/// A data connection carries a transfer in pieces of at most this many bytes.
inline constexpr std::uint64_t kLargestPiece = std::uint64_t{1} << 20U;

/// A consumer is sent no event while those that it has not taken weigh this much.
inline constexpr std::uint64_t kMostEventWeight = std::uint64_t{16} << 20U;
/// What an event counts against that limit: its bytes, and the cost of keeping it.
inline std::uint64_t weight_of_event(const std::string& json) { return json.size() + 256; }

inline constexpr std::uint64_t kLargestTrial = std::uint64_t{8} << 20U;

struct Versions {
  std::uint32_t oldest = kOldestVersion;
  std::uint32_t newest = kNewestVersion;
};

// These messages travel over the control socket, which is plain TCP.

struct Challenge {
  Versions versions;
  std::string nonce;  ///< Empty if the relay has no token.
  std::string ucx_version;
  std::uint32_t user = 0;
  /// The TCP segment size that the relay proposes for UCX. 0 means a size that a peer with UCX's
  /// defaults can receive.
  std::uint32_t segment_bytes = 0;
  std::string queues;  ///< The sizes of the relay's shared-memory queues in UCX.
};

struct Hello {
  Versions versions;
  std::string proof;
  /// The peer is `headrace doctor`, which measures the path and takes no frames.
  bool probe = false;
  std::uint32_t segment_bytes = 0;  ///< The Challenge's value, repeated to agree to it.
};

/// Admits one consumer. It names the port on which UCX awaits it, and the secret for its Join.
struct Pass {
  std::uint32_t version = 0;
  std::uint16_t port = 0;
  std::string secret;
  /// How many rails the consumer should read over. The relay has to pass this on, because in UCX
  /// the receiver chooses. 0 leaves the choice to UCX.
  std::uint32_t rails = 0;
};

struct Refusal {
  std::string reason;
  bool retry = false;
  bool failed = false;  ///< The cause is a failure of the relay, and `reason` describes it.
};

/// Replaces the Challenge, the Hello and the Pass where there is no listener.
struct Invitation {
  Versions versions;
  std::string secret;
  std::string worker;  ///< The address of the UCX worker that awaits the consumer.
  bool v6 = false;
  bool loopback = false;
  std::uint32_t user = 0;
  std::string queues;  ///< As in Challenge.
};

// These messages travel over UCX.

struct Heartbeat {};

struct Variable {
  std::string name;  ///< Such as UCX_TLS.
  std::string value;
  std::string file;  ///< The ucx.conf that sets it, or empty for the environment.
};

/// An active RDMA port.
struct PortFacts {
  std::string name;
  std::uint32_t mbit_per_s = 0;
  std::vector<std::string> subnets;  ///< Only a RoCE port has any.

  bool operator==(const PortFacts&) const = default;
};

/// What one end's UCX can do.
struct Capabilities {
  std::string ucx_version;
  std::vector<Variable> variables;
  std::vector<std::string> resources;   ///< Such as rc_mlx5/mlx5_0:1.
  std::vector<std::string> rdma_ports;  ///< The active ports, whether or not UCX uses them.
  bool cuda = false;
  bool gpu_direct = false;  ///< A NIC can register device memory.
  /// `rails` and `devices` are what the pipeline file asks for.
  std::uint32_t rails = 0;
  std::vector<std::string> devices;
  std::uint32_t user = 0;
  std::vector<PortFacts> ports;  ///< Older peers send none.
};

struct Join {
  std::uint32_t version = 0;
  std::string secret;
  /// The address of the consumer's UCX worker. It is set only with an invitation.
  std::string worker;
  /// The name of the consumer's LivenessSocket.
  std::string liveness;
  std::string group;
  Sharing sharing = Sharing::by_credit;
  Place place;
  Capabilities capabilities;
  MemoryKind memory = MemoryKind::host;
  bool reads_failures = false;         ///< The consumer knows `End::failure`.
  std::uint32_t data_connections = 0;  ///< The most ports that DataPorts may name.
  bool reads_updates = false;          ///< The consumer knows `Notice::update`.
  bool reads_events = false;           ///< The consumer knows Event, and compressed batches.
};

/// What a consumer needs to map the relay's pool.
struct PoolKey {
  MemoryKind memory = MemoryKind::host;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::string remote_key;  ///< Empty for a consumer on another machine.
  std::string gpu;
  std::string gpu_handle;
};

struct Welcome {
  std::uint64_t relay = 0;  ///< A random id, which differs each time a relay starts.
  std::uint32_t restarts = 0;
  StreamInfo stream;
  std::string liveness;
  PoolKey pool;
  /// Only `headrace doctor` uses `capabilities` and `require`.
  Capabilities capabilities;
  Require require = Require::nothing;
  ShardRule shard_rule;         ///< For the place in the consumer's Join.
  bool low_latency = false;     ///< The consumer should poll, unless its user has chosen otherwise.
  bool limits_batches = false;  ///< The relay knows `Grant::largest_batch`.
  std::uint64_t reply_room = 0;  ///< In bytes. It is 0 if the relay takes no replies.
  bool replies_to_device = false;
  std::string announced;  ///< The name under which the relay is in etcd, if it is.
  std::string origin;     ///< `StreamOrigin::json`.
};

/// The capacity that the consumer asks for.
struct Grant {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  /// `bytes` is only a default, so the relay may lower it to let the consumer read in place.
  bool flexible = false;
  /// The consumer may hold this many messages even if they exceed `bytes`.
  std::uint64_t of_any_size = 0;
  bool own_buffers = false;
  Require require = Require::nothing;
  /// Why the consumer needs copies. It is empty if the consumer has mapped the pool.
  std::string why_copy;
  bool keeps_batches = false;       ///< As in SubscriberOptions.
  bool copies_itself = false;       ///< The consumer answers a CopyOffer.
  std::uint64_t largest_batch = 0;  ///< In frames, or 0 if only the capacity limits a batch.
};

/// The capacity that the relay allows.
struct Terms {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  std::string why_copy;
};

/// Explains why a path is slower than it could be. All members are empty if it is not.
struct PathDiagnosis {
  std::string id;
  std::string cause;
  std::string fix;  ///< A shell command.

  /// Returns false if the path is the best that the hardware allows.
  [[nodiscard]] bool is_fault() const { return !id.empty() && id != "no-rdma"; }
};

struct Path {
  std::string transport;
  Movement movement = Movement::copied;
  std::string why_copy;  ///< Why frames are copied. It is empty if they are read in place.
  std::string detail;    ///< UCX's own description of the probe.
  std::string protocol;
  std::vector<Rail> rails;
  PathDiagnosis diagnosis;
};

enum class Where : std::uint8_t {
  pool,            ///< In the relay's pool, where the consumer reads it in place.
  receive_buffer,  ///< In the consumer's receive buffer, at an offset that the relay chooses.
  anywhere,        ///< In memory that the consumer finds for this batch.
};

/// Replaces these parts of the Welcome, for a publisher whose first frames have decided them.
struct StreamUpdate {
  std::vector<std::string> fields;
  bool marks_invalid = false;
  std::string origin;

  bool operator==(const StreamUpdate&) const = default;
};

/// Announces one batch, and says where its bytes are or will go.
template <typename Frames, typename Meta>
struct BasicNotice {
  std::uint64_t sequence = 0;
  Where where = Where::pool;
  std::uint64_t offset = 0;
  /// How many frames the group had lost before this batch's first frame, and before its last.
  std::uint64_t lost_before_first = 0;
  std::uint64_t lost_before_last = 0;
  Frames frames;
  /// The batch's transfers are numbered consecutively from `first_transfer`. Each range says where
  /// in the batch that transfer's bytes belong.
  std::uint64_t first_transfer = 0;
  std::vector<ByteRange> transfers;
  /// Where the batch is in the pool of the CopyOffer, if the consumer is to copy it from there.
  /// Such a batch has no transfers.
  std::uint64_t source = 0;
  Meta meta;  ///< As meta.hpp describes.
  bool awaits_reply = false;
  /// Only a connection's first notice may have one, so all its batches are of the same stream.
  std::vector<StreamUpdate> update;
};
using Notice = BasicNotice<std::vector<FrameInfo>, std::vector<std::string>>;
/// A relay sends this, so that it need not copy the frames' metadata for each consumer.
using NoticeView = BasicNotice<std::span<const FrameInfo>, std::span<const std::string>>;

enum class Fate : std::uint8_t { delivered, declined, skipped };

struct Release {
  std::vector<std::uint64_t> sequences;
  Fate fate = Fate::delivered;
};

/// The consumer has taken all batches up to `sequence`, and is waiting for another.
struct Ask {
  std::uint64_t sequence = 0;
};

struct Restart {
  std::uint32_t restarts = 0;
};

struct Leave {};

struct End {
  std::uint64_t batches = 0;
  std::uint64_t lost = 0;
  std::string failure;  ///< The error that ended the stream, if one did.
};

struct Goodbye {
  /// The batches up to this one count as delivered, although the consumer may still be reading
  /// them.
  std::uint64_t handed_out = 0;
};

/// Another member has the consumer's shard. An empty `holder` means that the consumer has now taken
/// the shard over.
struct Standby {
  std::string holder;
};

/// `headrace doctor` asks the relay to time transfers of this size. The relay uses put if there is
/// a `remote_key`, and active messages otherwise.
struct Trial {
  std::uint64_t bytes = 0;
  std::uint64_t address = 0;
  std::string remote_key;
};

struct Outcome {
  Path path;
  std::uint64_t bytes = 0;
  std::uint64_t nanoseconds = 0;
};

/// Frames are waiting until a consumer that keeps batches releases one. The members give the
/// relay's view, so that the consumer can ignore a Full that is out of date.
struct Full {
  std::uint64_t sequence = 0;
  std::uint64_t held_batches = 0;

  bool operator==(const Full&) const = default;
};

struct DataPort {
  std::string host;  ///< The 4 or 16 bytes of an IP address.
  std::uint16_t port = 0;
};

/// Asks the consumer to make one data connection to each port.
struct DataPorts {
  std::vector<DataPort> ports;
  /// The first bytes on each connection are the consumer's `secret` and then the relay's `answer`.
  std::string secret;
  std::string answer;
  /// If any of the connections is made, they carry every transfer of at least this many bytes.
  std::uint64_t smallest_transfer = 0;
};

/// Asks a consumer that gets copies to map this pool, and to make the copies itself.
struct CopyOffer {
  PoolKey pool;
};

struct CopyAnswer {
  std::string why_not;  ///< Empty if the consumer has mapped the pool, and is ready for batches.
};

/// The consumer has copied all batches up to `sequence`, so their part of the pool is free.
struct Copied {
  std::uint64_t sequence = 0;
};

/// The consumer cannot connect to some of the DataPorts, so the relay need not wait for them.
struct UnusedPorts {
  std::vector<std::uint32_t> indices;
  std::string why;
};

/// A message from a consumer, in answer to a frame of a batch that it holds.
struct Reply {
  std::uint64_t number = 0;  ///< A connection's replies count from 1.
  std::uint64_t sequence = 0;
  /// The id and the restarts are those of the frame that is answered. The rest describes the reply.
  FrameInfo frame;
  std::string meta;
  std::string bytes;  ///< All of the reply's bytes, or none if they come as transfers.
};

/// The publisher has all replies up to this one.
struct ReplyTaken {
  std::uint64_t number = 0;
};

/// Takes a sequence number as a Notice does, which places it among the batches.
struct Event {
  std::uint64_t sequence = 0;
  /// How many frames the group had lost before it.
  std::uint64_t lost_before = 0;
  /// How many events the relay has left out just before it.
  std::uint64_t missed = 0;
  std::string json;  ///< `StreamEvent::json`.
};

/// Returns credit for events.
struct EventsTaken {
  std::uint64_t weight = 0;  ///< Of all that the consumer has taken on this connection.
};

/// Tells a new member how many frames its group had lost before it, which are none of its gaps.
struct Begin {
  std::uint64_t lost = 0;
};

/// Stands for a message type of a later version, which is ignored.
struct Unknown {};

/// The index is the type's number on the wire: add new types only before Unknown.
using Message =
    std::variant<Heartbeat, Challenge, Hello, Pass, Refusal, Invitation, Join, Welcome, Grant,
                 Terms, Path, Notice, Release, Ask, Restart, Leave, End, Goodbye, Standby, Trial,
                 Outcome, Full, DataPorts, CopyOffer, CopyAnswer, Copied, UnusedPorts, Reply,
                 ReplyTaken, Event, EventsTaken, Begin, Unknown>;

/// These write what a peer that speaks `version` can read.
std::vector<std::byte> encode(const Message& message, std::uint32_t version = kNewestVersion);
std::vector<std::byte> encode(const NoticeView& notice, std::uint32_t version = kNewestVersion);
/// Throws Error if the bytes are not a valid message.
Message decode(Bytes bytes);
/// Looks only at the message's type.
bool is_reply(Bytes bytes);

struct Transfer {
  std::uint64_t number;
  ByteRange range;
};
std::vector<Transfer> transfers_of(const Reply& reply);
/// Returns the number of the reply that a transfer belongs to.
inline std::uint64_t reply_of(std::uint64_t transfer) { return transfer / kMaxTransfersInAReply; }

/// Returns a failure's text as one line of at most kLongestFailure bytes.
std::string printable(const std::string& failure);
/// Returns the highest version that both ends speak. Throws Error if there is none.
std::uint32_t agree(Versions relay, Versions consumer);
/// Throws InputError unless the group's name and the shard are valid for this way of sharing.
void check_membership(const std::string& group, Sharing sharing, const Place& place);
/// Returns the array's size, or nothing if it has more bytes or axes than a frame may have.
std::optional<std::uint64_t> checked_bytes(DType dtype, const std::vector<std::uint64_t>& shape);

}  // namespace headrace::protocol
