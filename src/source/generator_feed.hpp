#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "pattern/pattern_packets.hpp"
#include "source/feed.hpp"

namespace headrace {

struct GeneratorOptions {
  std::uint64_t frames = std::numeric_limits<std::uint64_t>::max();
  Rate rate;
  /// Frames are dealt over this many feeds.
  std::uint32_t threads = 1;
};

/// Test-pattern packets lying in the ring as a NIC would have left them. Each lap rewrites only
/// their heads, so the payloads cost the CPU nothing.
class GeneratorFeed final : public Feed {
 public:
  GeneratorFeed(std::shared_ptr<const PatternPackets> packets, const GeneratorOptions& options,
                std::uint32_t index, std::uint64_t epoch, MemoryKind memory,
                std::size_t ring_bytes);

  void open() override { opened_ = now(); }
  bool has_room() override { return ring().reserve(burst_size() * stride_) != nullptr; }
  bool read(Burst& burst) override;

  [[nodiscard]] Pace pace() const override { return Pace::patient; }
  [[nodiscard]] std::string name() const override { return "generator " + std::to_string(index_); }

 private:
  /// Leaves this feed's `number`th packet in its place in the ring.
  Bytes lay(std::uint64_t number);
  /// A burst ends where the ring does.
  [[nodiscard]] std::size_t burst_size() const;
  [[nodiscard]] std::uint64_t frame_of(std::uint64_t number) const;

  std::shared_ptr<const PatternPackets> packets_;
  GeneratorOptions options_;
  std::uint32_t index_;
  std::uint64_t epoch_;
  std::size_t stride_;
  std::size_t burst_packets_;
  std::vector<const std::byte*> bodies_;  // What each place in the ring holds a copy of.
  std::uint64_t next_ = 0;
  Time opened_;
};

}  // namespace headrace
