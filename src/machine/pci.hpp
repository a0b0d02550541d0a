#pragma once

#include <cstdint>
#include <filesystem>

namespace headrace {

/// Returns the size of the largest window (BAR) through which other devices reach a PCI device's
/// memory, or 0 if it is unknown. NVIDIA calls a GPU's largest window BAR1. `device` is a folder of
/// /sys/bus/pci/devices.
std::uint64_t largest_bar(const std::filesystem::path& device);

}  // namespace headrace
