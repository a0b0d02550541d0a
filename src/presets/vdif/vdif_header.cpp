#include "presets/vdif/vdif_header.hpp"

#include <array>
#include <chrono>

namespace headrace::vdif {
namespace {

constexpr std::uint32_t kEpochs = 64;
/// The reference epochs that began just after a leap second.
constexpr std::array<std::uint32_t, 5> kAfterLeapSecond{12, 18, 25, 31, 34};

constexpr auto kEpochStarts = [] {
  std::array<std::uint64_t, kEpochs> starts{};
  for (std::uint32_t epoch = 0; epoch < kEpochs; ++epoch) {
    const std::chrono::sys_days day =
        std::chrono::year(2000 + static_cast<int>(epoch / 2)) / (epoch % 2 == 0 ? 1 : 7) / 1;
    starts.at(epoch) = std::chrono::seconds(day.time_since_epoch()).count();
  }
  return starts;
}();

}  // namespace

std::uint64_t unix_seconds(std::uint32_t reference_epoch, std::uint32_t seconds) {
  std::uint64_t time = kEpochStarts.at(reference_epoch) + seconds;
  for (const std::uint32_t epoch : kAfterLeapSecond)
    time -= epoch > reference_epoch && time >= kEpochStarts.at(epoch) ? 1 : 0;
  return time;
}

}  // namespace headrace::vdif
