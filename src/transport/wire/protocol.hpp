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

namespace headrace::protocol {

inline constexpr std::uint32_t kOldestVersion = 1;
inline constexpr std::uint32_t kNewestVersion = 1;

inline constexpr Duration kHeartbeat = 500ms;
/// A peer that has said nothing for this long is given up.
inline constexpr Duration kSilence = 4s;
/// For each message of a call.
inline constexpr Duration kStepDeadline = 5s;
/// From a pass to the first message over UCX, which has queue pairs to set up.
inline constexpr Duration kConnectDeadline = 10s;
/// From then on until it has joined, a consumer may be busy with a large buffer.
inline constexpr Duration kJoiningDeadline = 30s;

/// The transfer that finds out which path data takes. Batches and other transfers count from 1.
inline constexpr std::uint64_t kProbe = 0;
inline constexpr std::size_t kMaxParts = 64;
/// Of each part of a stream that varies.
inline constexpr std::uint64_t kAlignment = 256;
inline constexpr std::uint64_t kMaxCapacity = std::uint64_t{1} << 24U;
inline constexpr std::uint64_t kMaxCapacityBytes = std::uint64_t{1} << 40U;
inline constexpr std::size_t kMaxConsumers = 1024;
inline constexpr std::size_t kLargestConsumerMessage = 65536;
inline constexpr std::size_t kMaxReleasesInAMessage = 4096;

inline constexpr std::uint64_t kLargestTrial = std::uint64_t{8} << 20U;

struct Versions {
  std::uint32_t oldest = kOldestVersion;
  std::uint32_t newest = kNewestVersion;
};

// Over the listener's TCP connection.

struct Challenge {
  Versions versions;
  std::string nonce;  ///< Empty if the relay has no token.
  std::string ucx_version;
  std::uint32_t user = 0;
  /// The TCP segments that it would like; 0 for no longer ones than UCX receives by default.
  std::uint32_t segment_bytes = 0;
};

struct Hello {
  Versions versions;
  std::string proof;
  bool examine = false;             ///< It is a doctor, and takes no frames.
  std::uint32_t segment_bytes = 0;  ///< The same, to agree.
};

/// Where UCX awaits this one consumer.
struct Pass {
  std::uint32_t version = 0;
  std::uint16_t port = 0;
  std::string secret;
  /// The receiver chooses how many it reads over. 0 leaves that to UCX.
  std::uint32_t rails = 0;
};

struct Refusal {
  std::string reason;
  bool retry = false;
};

/// Stands in for all of the above where there is no listener.
struct Invitation {
  Versions versions;
  std::string secret;
  std::string worker;  ///< UCX's address.
  bool v6 = false;
  bool loopback = false;
  std::uint32_t user = 0;
};

// Over UCX.

struct Heartbeat {};

struct Variable {
  std::string name;  ///< Such as UCX_TLS.
  std::string value;
  std::string file;  ///< Empty for the environment.
};

/// What one end's UCX can do.
struct Capabilities {
  std::string ucx_version;
  std::vector<Variable> variables;
  std::vector<std::string> resources;   ///< Such as rc_mlx5/mlx5_0:1.
  std::vector<std::string> rdma_ports;  ///< The active ones, whether or not UCX has them.
  bool cuda = false;
  bool gpu_direct = false;  ///< A NIC can register device memory.
  /// These two are what the pipeline file asks for.
  std::uint32_t rails = 0;
  std::vector<std::string> devices;
  std::uint32_t user = 0;
};

struct Join {
  std::uint32_t version = 0;
  std::string secret;
  std::string worker;  ///< Only with an invitation.
  std::string liveness;
  std::string group;
  Sharing sharing = Sharing::by_credit;
  Place place;
  Capabilities capabilities;
  MemoryKind memory = MemoryKind::host;
};

/// What it takes to map the relay's pool.
struct PoolKey {
  MemoryKind memory = MemoryKind::host;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::string remote_key;  ///< Empty for a consumer on another machine.
  std::string gpu;
  std::string gpu_handle;
};

struct Welcome {
  std::uint64_t relay = 0;  ///< Differs each time a relay starts.
  std::uint32_t restarts = 0;
  StreamInfo stream;
  std::string liveness;
  PoolKey pool;
  /// These two are for a doctor.
  Capabilities capabilities;
  Require require = Require::nothing;
};

/// The capacity that the consumer asks for.
struct Grant {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  /// The bytes are a default, so less will do in place.
  bool flexible = false;
  /// It may hold so many messages whatever their size.
  std::uint64_t of_any_size = 0;
  bool own_buffers = false;
  Require require = Require::nothing;
  std::string why_copy;        ///< Empty if it has mapped the pool.
  bool keeps_batches = false;  ///< As in SubscriberOptions.
};

/// The capacity that it gets.
struct Terms {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  std::string why_copy;
};

/// Why a path is slower than it might be. All empty if it is not.
struct PathDiagnosis {
  std::string id;
  std::string cause;
  std::string fix;  ///< A shell command.

  /// False where the hardware has nothing better.
  [[nodiscard]] bool is_fault() const { return !id.empty() && id != "no-rdma"; }
};

struct Path {
  std::string transport;
  Movement movement = Movement::copied;
  std::string why_copy;  ///< Empty in place.
  std::string detail;    ///< In UCX's words.
  std::string protocol;
  std::vector<Rail> rails;
  PathDiagnosis diagnosis;
};

enum class Where : std::uint8_t {
  pool,            ///< In place.
  receive_buffer,  ///< In the consumer's buffer, of which the relay keeps the map.
  anywhere,        ///< In memory that the consumer finds for this batch.
};

struct Notice {
  std::uint64_t sequence = 0;
  Where where = Where::pool;
  std::uint64_t offset = 0;
  /// The frames lost to the group before the first and before the last of these.
  std::uint64_t lost_before_first = 0;
  std::uint64_t lost_before_last = 0;
  std::vector<FrameInfo> frames;
  /// Where in the batch each transfer belongs. Their numbers follow one another.
  std::uint64_t first_transfer = 0;
  std::vector<ByteRange> transfers;
};

enum class Fate : std::uint8_t { delivered, declined, skipped };

struct Release {
  std::vector<std::uint64_t> sequences;
  Fate fate = Fate::delivered;
};

/// The consumer has used up the batches to this one, and waits for another.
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
};

struct Goodbye {
  /// The batches up to this one have been delivered, though they may still be read.
  std::uint64_t handed_out = 0;
};

/// Another member has the consumer's place; or, with nobody named, it has that place now.
struct Standby {
  std::string holder;
};

/// A doctor asks for transfers of this size for a moment: by put, if it gives a key.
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

/// Frames wait for a consumer that keeps batches, has had those to `sequence`, and holds so many.
struct Full {
  std::uint64_t sequence = 0;
  std::uint64_t held_batches = 0;

  bool operator==(const Full&) const = default;
};

/// A type from a later version, which is ignored.
struct Unknown {};

/// The index is the type's number on the wire: add new types only before Unknown.
using Message = std::variant<Heartbeat, Challenge, Hello, Pass, Refusal, Invitation, Join, Welcome,
                             Grant, Terms, Path, Notice, Release, Ask, Restart, Leave, End, Goodbye,
                             Standby, Trial, Outcome, Full, Unknown>;

std::vector<std::byte> encode(const Message& message);
/// Throws Error for bytes that are no message.
Message decode(Bytes bytes);

/// The highest version that both speak. Throws Error if there is none.
std::uint32_t agree(Versions relay, Versions consumer);
/// Throws InputError unless a consumer may join so.
void check_membership(const std::string& group, Sharing sharing, const Place& place);
/// Nothing for an array that no frame may be.
std::optional<std::uint64_t> checked_bytes(DType dtype, const std::vector<std::uint64_t>& shape);

}  // namespace headrace::protocol
