// The messages between a relay and a consumer. docs/protocol.md describes them.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "headrace/types.hpp"

namespace headrace::protocol {

inline constexpr std::uint32_t kOldestVersion = 1;
inline constexpr std::uint32_t kNewestVersion = 1;

inline constexpr Duration kHeartbeat = 500ms;
/// A peer that has said nothing for this long is given up.
inline constexpr Duration kSilence = 4s;
/// Before it has joined, a consumer may be busy allocating a large buffer.
inline constexpr Duration kSilenceWhileJoining = 30s;
/// The transfer that finds out which path data takes. Batches count from 1.
inline constexpr std::uint64_t kProbe = 0;
inline constexpr std::uint64_t kLargestFrame = std::uint64_t{1} << 30U;

struct Heartbeat {};

struct Hello {
  std::uint32_t oldest_version = kOldestVersion;
  std::uint32_t newest_version = kNewestVersion;
  std::string group;
};

struct Welcome {
  std::uint32_t version = 0;
  std::uint64_t relay = 0;  ///< Differs each time a relay starts.
  StreamInfo stream;
};

struct Refusal {
  std::string reason;
};

/// The consumer's buffer. The relay decides where in it each batch goes.
struct Grant {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
};

struct Path {
  std::string transport;
  bool zero_copy = false;
  std::string detail;  ///< In UCX's words.
};

/// Describes the transfer with the same sequence number.
struct Notice {
  std::uint64_t sequence = 0;
  std::uint64_t offset = 0;
  /// The frames lost to the group before the first and before the last of these.
  std::uint64_t lost_before_first = 0;
  std::uint64_t lost_before_last = 0;
  std::vector<FrameInfo> frames;
};

struct Release {
  std::vector<std::uint64_t> sequences;
};

struct End {
  std::uint64_t batches = 0;
  std::uint64_t lost = 0;
};

struct Goodbye {};

/// A type from a later version, which is ignored.
struct Unknown {};

/// The index is the type's number on the wire: add new types only before Unknown.
using Message = std::variant<Heartbeat, Hello, Welcome, Refusal, Grant, Path, Notice, Release, End,
                             Goodbye, Unknown>;

std::vector<std::byte> encode(const Message& message);
/// Throws Error for bytes that are no message.
Message decode(Bytes bytes);

/// Throws InputError unless consumers may use this name.
void check_group_name(const std::string& name);

}  // namespace headrace::protocol
