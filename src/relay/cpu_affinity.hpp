#pragma once

#include <optional>
#include <string>

#include "config/config.hpp"
#include "machine/cores.hpp"
#include "memory/gpu.hpp"

namespace headrace {

/// The cores that a relay's threads run on, and that its host memory is near.
struct CpuAffinity {
  CpuAffinity() = default;
  /// Throws InputError for cores that this process may not use.
  CpuAffinity(const Config& config, const std::optional<Gpu>& gpu, std::size_t threads);

  Cores cores;
  /// Why these cores were chosen, such as "near eth2, cuda:0".
  std::string reason;
  /// It is empty unless a device is far from the others.
  std::string warning;
};

}  // namespace headrace
