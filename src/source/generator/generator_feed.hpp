#pragma once

#include <limits>
#include <memory>
#include <mutex>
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

/// Where the stream of several feeds ends. They run at their own pace, so after a stop each must go
/// on to the last frame that any has begun. Otherwise the frames between would count as lost.
class StreamEnd {
 public:
  explicit StreamEnd(std::uint64_t frames) : end_(frames) {}

  /// Announces that a feed will begin frames below `wanted`, and returns the end, which it must not
  /// pass.
  std::uint64_t claim(std::uint64_t wanted, bool stopping);

 private:
  std::mutex mutex_;
  std::uint64_t end_;
  std::uint64_t claimed_ = 0;
};

/// Writes test-pattern packets into the ring, as a NIC would. The constructor fills the ring. Later
/// passes usually rewrite only the start of each packet, so the payloads cost the CPU nothing.
class GeneratorFeed final : public Feed {
 public:
  GeneratorFeed(std::shared_ptr<const PatternPackets> packets, const GeneratorOptions& options,
                std::shared_ptr<StreamEnd> end, std::uint32_t index, std::uint64_t epoch,
                MemoryKind memory, std::size_t ring_bytes);

  void open() override { opened_ = now(); }
  bool has_room() override { return ring().reserve(burst_size() * stride_) != nullptr; }
  bool read(Burst& burst) override;

  [[nodiscard]] Pace pace() const override { return Pace::blocking; }
  [[nodiscard]] std::string name() const override { return "generator " + std::to_string(index_); }

 private:
  static constexpr std::size_t kNoPhase = ~std::size_t{0};

  /// Writes the next packets into the ring. They must all belong to one frame.
  void write_packets(std::size_t count);
  /// The most packets that the next burst may have. A burst never wraps around the ring.
  [[nodiscard]] std::size_t burst_size() const;
  [[nodiscard]] Time due(std::uint64_t frame) const;
  /// One more than the last frame that a burst at this time could begin, or 0 if it could begin
  /// none.
  [[nodiscard]] std::uint64_t end_of_burst(Time time) const;

  std::shared_ptr<const PatternPackets> packets_;
  HeadWriter heads_;
  GeneratorOptions options_;
  std::shared_ptr<StreamEnd> end_;
  std::uint32_t index_;
  std::uint64_t epoch_;
  std::size_t stride_;
  std::size_t burst_packets_;
  std::size_t packets_in_ring_;
  std::vector<std::size_t> phases_;  // The pattern's phase for each frame in the ring.
  std::uint64_t frame_;
  std::size_t piece_ = 0;
  std::size_t ring_index_ = 0;
  std::size_t ring_frame_ = 0;  // Where in `phases_` the next frame to begin is.
  bool has_bodies_ = false;
  bool rewrites_ = false;
  Time opened_;
};

}  // namespace headrace
