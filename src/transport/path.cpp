#include "transport/path.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "core/fail.hpp"
#include "core/names.hpp"

namespace headrace {

protocol::Path path_from_probe(std::string_view description) {
  const auto mentions = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) {
      return description.find(word) != std::string_view::npos;
    });
  };
  protocol::Path path{"", false, "", std::string(description)};
  if (mentions({"cuda_ipc/"})) {
    path.transport = "cuda_ipc";
  } else if (mentions({"rc_verbs/", "rc_mlx5/", "dc_mlx5/", "ud_verbs/", "ud_mlx5/", "srd/"})) {
    path.transport = "rdma";
  } else if (mentions({"tcp/"})) {
    path.transport = "tcp";
  } else if (mentions({"sysv/", "posix/", "cma/", "xpmem/", "knem/"})) {
    path.transport = "shm";
  }
  // UCX calls TCP and cma transfers zero-copy too, though the kernel copies them.
  path.zero_copy = (path.transport == "cuda_ipc" || path.transport == "rdma") &&
                   mentions({"zero-copy"}) && !mentions({"cuda_copy", "frag"});
  return path;
}

protocol::Path path_in_place(MemoryKind pool) {
  return {pool == MemoryKind::device ? "cuda_ipc" : "shm", true, "", ""};
}

std::string describe(const protocol::Path& path) {
  return fmt::format("over {}, {}", path.transport,
                     path.why_copy.empty() ? "in place" : "by copy, as " + path.why_copy);
}

std::optional<std::string> shortfall(const protocol::Path& path, Require require) {
  if (require == Require::rdma && path.transport != "rdma") {
    return fmt::format(
        "rdma is required, but the path is {}. Connect two machines by their RDMA interfaces' "
        "addresses, and check UCX_TLS and UCX_NET_DEVICES; on one machine, require zero-copy",
        path.transport);
  }
  if (require == Require::zero_copy && !path.zero_copy) {
    return fmt::format("zero-copy is required, but frames would come {}", describe(path));
  }
  return std::nullopt;
}

Require parse_require(std::string_view text) {
  constexpr std::array<std::string_view, 2> kNames{"rdma", "zero-copy"};
  return choose(text, kNames) == 0 ? Require::rdma : Require::zero_copy;
}

}  // namespace headrace
