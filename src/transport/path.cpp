#include "transport/path.hpp"

#include <algorithm>
#include <initializer_list>

namespace headrace {

protocol::Path path_from_probe(std::string_view description) {
  const auto mentions = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) {
      return description.find(word) != std::string_view::npos;
    });
  };
  protocol::Path path{"", false, std::string(description)};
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

}  // namespace headrace
