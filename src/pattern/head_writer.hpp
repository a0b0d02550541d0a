#pragma once

#include <array>
#include <vector>

#include "pattern/pattern_packets.hpp"

namespace headrace {

/// Rewrites the heads of packets whose bodies are in place, several times faster than making them.
/// In most layouts, a header differs from that of the first frame by bits that depend on the frame
/// alone. It finds those from a frame's first packet, and checks them on its last.
class HeadWriter {
 public:
  HeadWriter(const PatternPackets& packets, std::uint64_t epoch);

  /// False if this frame's packets have to be made one by one.
  bool begin(std::uint64_t frame);
  /// The packet must be the same piece of a frame with the same `phase`.
  void write(std::byte* packet, std::size_t piece) const;

 private:
  static constexpr std::size_t kMaxWords = 8;
  using Header = std::array<std::uint64_t, kMaxWords>;

  [[nodiscard]] Header header_of(std::uint64_t frame, std::size_t piece) const;
  [[nodiscard]] Header predicted(std::size_t piece) const;

  const PatternPackets& packets_;
  std::uint64_t epoch_;
  std::size_t words_;
  std::vector<Header> first_frame_;  // Empty where it cannot work.
  Header change_{};
  std::uint64_t stamp_base_ = 0;
};

}  // namespace headrace
