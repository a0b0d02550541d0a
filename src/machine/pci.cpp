#include "machine/pci.hpp"

#include <algorithm>
#include <fstream>

namespace headrace {

std::uint64_t largest_bar(const std::filesystem::path& device) {
  constexpr int kBars = 6;  // The lines after these are for the ROM and for virtual functions.
  std::ifstream lines(device / "resource");
  std::uint64_t largest = 0;
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::uint64_t flags = 0;
  for (int bar = 0; bar < kBars && lines >> std::hex >> first >> last >> flags; ++bar) {
    if (last > first) largest = std::max(largest, last - first + 1);
  }
  return largest;
}

}  // namespace headrace
