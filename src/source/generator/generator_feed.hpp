#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "pattern/head_writer.hpp"
#include "source/feed.hpp"

namespace headrace {

struct GeneratorOptions {
  std::uint64_t frames = std::numeric_limits<std::uint64_t>::max();
  Rate rate;
  /// The number of feeds, which take the frames round-robin.
  std::uint32_t threads = 1;
};

/// Writes test-pattern packets into the ring, as a NIC would. The constructor fills the ring. Later
/// passes usually rewrite only the start of each packet, so the payloads cost the CPU nothing.
class GeneratorFeed final : public Feed {
 public:
  GeneratorFeed(std::shared_ptr<const PatternPackets> packets, const GeneratorOptions& options,
                std::uint32_t index, std::uint64_t epoch, MemoryKind memory,
                std::size_t ring_bytes);

  void open() override { opened_ = now(); }
  bool has_room() override { return ring().reserve(burst_size() * stride_) != nullptr; }
  bool read(Burst& burst) override;

  [[nodiscard]] Pace pace() const override { return Pace::blocking; }
  [[nodiscard]] std::string name() const override { return "generator " + std::to_string(index_); }

 private:
  static constexpr std::size_t kNoPhase = ~std::size_t{0};

  /// Writes the next packet into the ring, and returns its bytes.
  Bytes write_next_packet();
  /// The most packets that the next burst may have. A burst never wraps around the ring.
  [[nodiscard]] std::size_t burst_size() const;

  std::shared_ptr<const PatternPackets> packets_;
  HeadWriter heads_;
  GeneratorOptions options_;
  std::uint32_t index_;
  std::uint64_t epoch_;
  std::size_t stride_;
  std::size_t burst_packets_;
  std::size_t packets_in_ring_;
  std::vector<std::size_t> phases_;  // The pattern's phase for each frame in the ring.
  std::uint64_t frame_;
  std::size_t piece_ = 0;
  std::size_t ring_index_ = 0;
  bool has_bodies_ = false;
  bool rewrites_ = false;
  Time opened_;
};

}  // namespace headrace
