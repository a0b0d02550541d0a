#pragma once

#include <array>
#include <vector>

#include "pattern/pattern_packets.hpp"

namespace headrace {

/// Rewrites the header and the stamp of packets whose bodies are already in place, which is several
/// times faster than making the packets again.
///
/// In most layouts, a header differs from the same header of the first frame by bits that depend
/// only on the frame. The writer finds those bits from a frame's first packet, and checks them on
/// its last.
class HeadWriter {
 public:
  HeadWriter(const PatternPackets& packets, std::uint64_t epoch);

  /// Prepares for a frame. It returns false if the frame's packets have to be made one by one.
  bool begin(std::uint64_t frame);
  /// `packet` must already hold the packet with this index from a frame with the same `phase`.
  void write(std::byte* packet, std::size_t piece) const;

 private:
  static constexpr std::size_t kMaxWords = 8;
  using Header = std::array<std::uint64_t, kMaxWords>;

  [[nodiscard]] Header header_of(std::uint64_t frame, std::size_t piece) const;
  [[nodiscard]] Header predicted(std::size_t piece) const;

  const PatternPackets& packets_;
  std::uint64_t epoch_;
  std::size_t words_;
  std::vector<Header> first_frame_;  // Empty if the layout does not allow this shortcut.
  Header change_{};
  std::uint64_t stamp_base_ = 0;
};

}  // namespace headrace
