#include "transport/path/path.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "transport/ucx/capabilities.hpp"

namespace headrace {
namespace {

constexpr std::string_view kFromPool = "copy from the pool";

/// UCX writes lanes as `tcp/lo`, as `60% on rc_mlx5/mlx5_0:1 and 40% on rc_mlx5/mlx5_1:1`, or for
/// one device as `rc_mlx5/mlx5_0:1 50% on path0 and 50% on path1`.
void add_lane(std::vector<Rail>& rails, const std::string& word, std::uint32_t percent) {
  const std::size_t slash = word.find('/');
  const std::string transport = word.substr(0, slash);
  const std::string device =
      word.substr(slash + 1, word.find_first_of("/,", slash + 1) - slash - 1);
  const auto known = std::ranges::find_if(rails, [&](const Rail& rail) {
    return rail.transport == transport && rail.device == device;
  });
  if (known == rails.end()) {
    rails.push_back({transport, device, percent});
  } else {
    known->percent = std::min(100U, known->percent + percent);
  }
}

bool has(std::string_view text, std::string_view words) {
  return text.find(words) != std::string_view::npos;
}

/// Whether the bytes land in the receiver's buffer without its CPU. UCX also says "zero-copy" of a
/// rendezvous by active messages, where only the sender avoids a copy.
bool reaches_remote_memory(const protocol::Path& path) {
  const std::string operation = " " + path.detail.substr(0, path.detail.find(" from "));
  return has(path.protocol, "read from remote") || has(path.protocol, "write to remote") ||
         has(operation, " put");
}

Movement movement_of(const protocol::Path& path) {
  const std::string& words = path.protocol;
  if (has(words, "emulation")) return Movement::emulated;
  if (has(words, "cuda_copy") || has(words, "frag host") || has(words, "pipeline"))
    return Movement::staged;
  // UCX calls TCP and cma transfers zero-copy too, though the kernel copies them.
  const bool by_hardware = path.transport == "cuda_ipc" || path.transport == "rdma";
  if (by_hardware && has(words, "zero-copy") && !has(words, "frag") &&
      reaches_remote_memory(path)) {
    return Movement::zero_copy;
  }
  return has(path.detail, "cuda/") ? Movement::staged : Movement::copied;
}

/// Rewrites a description from UCX's old protocols in the form that the new ones use. The old ones
/// name only the lane that announced the data, as in `lane[0]:  1:tcp/lo.0`.
std::string in_new_format(std::string_view description) {
  const std::size_t lane = description.find("lane[");
  if (lane == std::string_view::npos) return std::string(description);
  const std::size_t start = description.find(':', description.find("]:", lane) + 2) + 1;
  const std::string_view name = description.substr(start, description.find(" md[") - start);
  return fmt::format(" length 0 {} {}", kOldProtocol, name.substr(0, name.rfind('.')));
}

}  // namespace

protocol::Path path_from_probe(std::string_view probe) {
  protocol::Path path{.detail = std::string(probe)};
  const std::string description = in_new_format(probe);
  // The text has the operation, `length N`, the protocol, its lanes, and then UCX's estimates of
  // speed.
  const std::size_t length = description.find(" length ");
  const std::size_t start =
      length == std::string_view::npos ? 0 : description.find(' ', length + 8);
  std::istringstream words(description.substr(std::min(start, description.size())));
  std::uint32_t percent = 100;
  bool in_protocol = true;
  for (std::string word; words >> word;) {
    if (word.ends_with('%')) {
      percent = static_cast<std::uint32_t>(std::strtoul(word.c_str(), nullptr, 10));
    } else if (has(word, "/") && !family_of(word.substr(0, word.find('/'))).empty()) {
      add_lane(path.rails, word, percent);
    } else if (in_protocol) {
      path.protocol += (path.protocol.empty() ? "" : " ") + word;
      continue;
    }
    in_protocol = false;
  }
  // The slowest family comes last, and so names the path.
  for (const std::string_view family : {"shm", "cuda_ipc", "rdma", "tcp"}) {
    for (const Rail& rail : path.rails) {
      if (family_of(rail.transport) == family) path.transport = family;
    }
  }
  path.movement = movement_of(path);
  return path;
}

protocol::Path path_in_place(MemoryKind pool) {
  return {.transport = pool == MemoryKind::device ? "cuda_ipc" : "shm",
          .movement = Movement::zero_copy,
          .protocol = "in place"};
}

protocol::Path path_from_pool(MemoryKind pool, MemoryKind consumer) {
  const bool by_gpu = pool == MemoryKind::device || consumer == MemoryKind::device;
  return {.transport = path_in_place(pool).transport,
          .movement = by_gpu ? Movement::zero_copy : Movement::copied,
          .protocol = std::string(kFromPool),
          .rails = {pool == MemoryKind::device ? Rail{"cuda_ipc", "cuda"} : Rail{"shm", "memory"}}};
}

bool maps_pool(const protocol::Path& path) {
  return path.rails.empty() || path.protocol == kFromPool;
}

bool may_share(MemoryKind pool, const protocol::Capabilities& end) {
  return pool != MemoryKind::device || !devices_of(end, "cuda_ipc").empty();
}

PathInfo info_of(const protocol::Path& path) {
  const auto& [id, cause, fix] = path.diagnosis;
  return {path.transport, path.movement, path.protocol, path.rails,
          id.empty() ? "" : fmt::format("{}. Try: {}", cause, fix)};
}

std::string describe(const std::vector<Rail>& rails) {
  std::string text;
  for (const Rail& rail : rails) {
    text += fmt::format("{}{}/{}{}", text.empty() ? "" : " + ", rail.transport, rail.device,
                        rails.size() > 1 ? fmt::format(" {}%", rail.percent) : "");
  }
  return text;
}

std::string describe(const protocol::Path& path) {
  if (path.why_copy.empty()) return fmt::format("over {}, in place", path.transport);
  // Over TCP, `protocol` counts the connections, except from a doctor's probe or an older relay.
  const std::string rails =
      describe(path.rails) + (has(path.protocol, " connection") ? ", " + path.protocol : "");
  if (path.protocol == kFromPool) {
    return fmt::format("over {}, by the {}; frames are copied because {}", path.transport,
                       path.movement == Movement::copied ? "CPU" : "GPU", path.why_copy);
  }
  if (path.movement == Movement::copied) {
    return fmt::format("over {} ({}); frames are copied because {}", path.transport, rails,
                       path.why_copy);
  }
  return fmt::format("over {}, {} on {}; frames are not read in place because {}", path.transport,
                     name_of(path.movement), rails, path.why_copy);
}

std::optional<std::string> shortfall(const protocol::Path& path, Require require) {
  const std::string why = path.diagnosis.id.empty() ? "" : ". " + info_of(path).why_slow;
  if (require == Require::rdma && path.transport != "rdma") {
    const bool local = path.transport != "tcp";
    return fmt::format(
        "rdma is required, but the path is {}{}", path.transport,
        local ? ", as both ends are on one machine; require zero-copy instead" : why);
  }
  if (require == Require::zero_copy && path.movement != Movement::zero_copy) {
    return fmt::format("zero-copy is required, but the path is {}{}", describe(path), why);
  }
  return std::nullopt;
}

Require parse_require(std::string_view text) {
  constexpr std::array<std::string_view, 2> kNames{"rdma", "zero-copy"};
  return choose(text, kNames) == 0 ? Require::rdma : Require::zero_copy;
}

}  // namespace headrace
