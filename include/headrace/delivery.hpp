// The types that publishers and subscribers have in common.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/export.h"

namespace headrace {

/// How the consumers of one group divide its frames. All its members must agree.
enum class Sharing : std::uint8_t {
  by_credit,  ///< Each batch goes to the member that is using the least of its capacity.
  by_id,      ///< Each frame goes to the member whose shard (`Place`) has the frame's id.
  /// A member gets the newest frame when it asks for one. The stream never waits for it.
  latest_only,
};

/// A member's shard in a group that shares by id. The member gets the frames for which `id / run %
/// count == index`. Where the declared step of the ids would make those shares uneven, another
/// rule applies, which docs/delivery.md gives.
struct Place {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  /// The number of consecutive ids that go to the same shard, and so can travel as one batch.
  std::uint32_t run = 1;
};

/// A requirement on the path that frames take. A consumer whose path does not meet it is refused.
enum class Require : std::uint8_t {
  nothing,
  rdma,
  zero_copy,  ///< Frames are read in place, or a NIC or GPU moves them without a CPU copy.
};

/// How a frame's bytes get to the consumer.
enum class Movement : std::uint8_t {
  copied,     ///< A CPU copies them, in UCX or in the kernel.
  zero_copy,  ///< They are read in place, or a NIC or GPU moves them directly from end to end.
  staged,     ///< They pass through host buffers on their way to or from device memory.
  emulated,   ///< UCX emulates an RDMA operation in software, using both CPUs.
};

HEADRACE_API std::string_view name_of(Movement movement);

/// One of the devices that carry a connection's data.
struct Rail {
  std::string transport;  ///< UCX's name for the transport, such as rc_mlx5.
  std::string device;
  std::uint32_t percent = 100;  ///< The part of each batch that this rail carries.
};

/// The path that frames take, as UCX reported it for a real transfer.
struct PathInfo {
  /// "shm", "cuda_ipc", "rdma" or "tcp". It is empty before the first connection.
  std::string transport;
  Movement movement = Movement::copied;
  std::string protocol;     ///< UCX's name for its protocol, or "in place".
  std::vector<Rail> rails;  ///< Empty if frames are read in place.
  /// If the two ends could have a faster path, this gives the cause and a fix. Otherwise it is
  /// empty.
  std::string why_slow;

  [[nodiscard]] bool zero_copy() const { return movement == Movement::zero_copy; }
};

/// What a relay or a publisher does when a group has no room for more frames: it drops them for
/// that group, or makes the whole stream wait.
enum class WhenFull : std::uint8_t { drop, wait };

/// What became of the published frames, for one group.
struct GroupCounts {
  std::uint64_t delivered = 0;    ///< A consumer received and released them.
  std::uint64_t no_consumer = 0;  ///< The group, or their shard, had no member to take them.
  std::uint64_t no_credit = 0;    ///< They were dropped because the group was too slow.
  std::uint64_t skipped = 0;      ///< A latest-only group did not need them.
  /// A consumer declined them, or they were too large for every member's capacity.
  std::uint64_t declined = 0;
  /// Their consumer died, was evicted or closed before releasing them.
  std::uint64_t unconfirmed = 0;
  /// Whether the group is latest-only. The frames that such a group misses are not a loss to the
  /// stream.
  bool latest_only = false;

  [[nodiscard]] std::uint64_t lost() const { return no_consumer + no_credit + unconfirmed; }
  [[nodiscard]] std::uint64_t total() const { return delivered + skipped + declined + lost(); }
};

/// A callback for log lines about connections. The library calls it from its own threads, with one
/// line at a time. It must return quickly.
using Log = std::function<void(std::string_view)>;

/// Returns the content of a token file without trailing white space. Throws InputError if the file
/// cannot be read, is empty, or has more than 4,096 bytes.
HEADRACE_API std::string read_token(const std::filesystem::path& file);

}  // namespace headrace
