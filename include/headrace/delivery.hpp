// What publishers and subscribers both speak of.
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
  by_credit,    ///< Each batch goes to the member with the most room.
  by_id,        ///< Each frame goes to the member whose `Place` its id names.
  latest_only,  ///< A preview: the newest frame when it asks, and nobody waits for it.
};

/// A member's place in a group that shares by id: it gets the frames for which
/// `id / run % count == index`.
struct Place {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  /// So many consecutive ids stay together, and can travel as one batch.
  std::uint32_t run = 1;
};

/// The path that frames must take. Any other is refused.
enum class Require : std::uint8_t {
  nothing,
  rdma,
  zero_copy,  ///< Read in place, or moved by a NIC or GPU without passing through a CPU.
};

/// What carries the bytes.
enum class Movement : std::uint8_t {
  copied,     ///< A CPU, in UCX or in the kernel.
  zero_copy,  ///< Nothing, as they are read in place; or a NIC or GPU, straight from end to end.
  staged,     ///< Device memory goes through buffers of the host's.
  emulated,   ///< Both CPUs imitate an RDMA operation.
};

HEADRACE_API std::string_view name_of(Movement movement);

struct Rail {
  std::string transport;  ///< In UCX's words, such as rc_mlx5.
  std::string device;
  std::uint32_t percent = 100;  ///< Of each batch.
};

/// The way that frames really take, from a probe.
struct PathInfo {
  std::string transport;  ///< "shm", "cuda_ipc", "rdma" or "tcp". Empty before connecting.
  Movement movement = Movement::copied;
  std::string protocol;     ///< "in place", or in UCX's words.
  std::vector<Rail> rails;  ///< None in place.
  /// The cause and the cure, if the two ends could have a faster one.
  std::string why_slow;

  [[nodiscard]] bool zero_copy() const { return movement == Movement::zero_copy; }
};

/// What an output does with frames for which a group has no room.
enum class WhenFull : std::uint8_t { drop, wait };

/// What became of the published frames, for one group.
struct GroupCounts {
  std::uint64_t delivered = 0;    ///< A consumer gave them back.
  std::uint64_t no_consumer = 0;  ///< Nobody was there to take them.
  std::uint64_t no_credit = 0;    ///< The group was too slow.
  std::uint64_t skipped = 0;      ///< A preview passed over them.
  std::uint64_t declined = 0;     ///< By a consumer, or too large for every member's capacity.
  std::uint64_t unconfirmed = 0;  ///< Their holder died, was evicted or left without them.
  /// The group is a preview, so what it misses is no loss to the stream.
  bool latest_only = false;

  [[nodiscard]] std::uint64_t lost() const { return no_consumer + no_credit + unconfirmed; }
  [[nodiscard]] std::uint64_t total() const { return delivered + skipped + declined + lost(); }
};

/// Takes each line about connections, one at a time, on a thread of the library's, which it must
/// not hold up.
using Log = std::function<void(std::string_view)>;

/// A token file's content, less trailing white space. Throws InputError if that is nothing.
HEADRACE_API std::string read_token(const std::filesystem::path& file);

}  // namespace headrace
