#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "core/clock.hpp"
#include "presets/gvsp/gvsp_header.hpp"

namespace headrace::gvsp {

/// What is known of a block's image.
enum class Standing : std::uint8_t {
  unannounced,  ///< The flow has had no leader at all.
  announced,    ///< The block's leader fits the frame.
  presumed,     ///< Its leader has not come, and the latest one fitted.
  doubted,      ///< Its leader has not come, and the latest one did not fit.
  refused,      ///< Its leader does not fit.
};

/// Remembers the leaders of one flow's recent blocks, and the sizes that its packets show. A flow
/// may be spread over threads, which share this. They lock it once for each block, and use
/// `version` to see whether what they were told still holds.
class Camera {
 public:
  struct Known {
    Standing standing = Standing::unannounced;
    Leader leader;  ///< The block's own, or else the latest.
  };
  /// What a leader means for blocks whose data has come already.
  struct Consequence {
    bool block_has_ended = false;
    /// A block to refuse. It is the one before, if that had no leader and so may have been the
    /// first of a new kind, or this one, if its data was looked for in the wrong place.
    std::optional<std::uint64_t> suspect;
  };

  Consequence on_leader(std::uint64_t id, const Leader& leader, bool fits, Time time);
  /// `continues` says that the packet follows an earlier one of its block, however late it is.
  Known on_data(const Header& header, bool continues, Time time);
  Known on_trailer(std::uint64_t id, bool continues, Time time);
  [[nodiscard]] std::uint32_t version() const { return version_.load(std::memory_order_relaxed); }

  /// Returns the payload size of a full packet, which no header gives. It is 0 if that is still
  /// unknown, and this packet may be the shorter last one of an image that ends at `image_end`.
  std::uint32_t full_size(std::uint64_t packets_before, std::uint32_t size,
                          std::uint64_t image_end);

  /// Takes the bytes from `start` to `end` of a block, which reach the end of its image or lie
  /// beyond. Returns whether they show the block to be too large for an image that ends at
  /// `image_end`.
  bool overruns(const Known& known, std::uint64_t start, std::uint64_t end,
                std::uint64_t image_end);
  [[nodiscard]] bool has_overrun() const { return has_overrun_.load(std::memory_order_relaxed); }

  /// Takes what a packet shows of whether the image's chunk has the right length, and returns the
  /// latest answer. A block whose own packet does not show it is presumed to be like the last.
  bool chunk_fits(std::optional<bool> seen) {
    if (seen) chunk_fits_.store(*seen, std::memory_order_relaxed);
    return seen.value_or(chunk_fits_.load(std::memory_order_relaxed));
  }

 private:
  struct Block {
    std::uint64_t id = 0;
    std::optional<Leader> leader;
    Time time;
    bool fits = false;
    bool has_data = false;
    bool has_first_packet = false;
    bool ended = false;
    Origin origin;  // As it was known or presumed when the first data came.
  };
  static constexpr std::size_t kBlocksRemembered = 16;

  Block& recall(std::uint64_t id, bool continues, Time time);
  [[nodiscard]] Known known_of(const Block& block) const;

  std::mutex mutex_;
  std::array<Block, kBlocksRemembered> blocks_;
  std::optional<Leader> latest_;
  bool latest_fits_ = false;
  std::optional<std::uint64_t> leaderless_;  // The latest block with data, if it had no leader.
  std::optional<std::uint64_t> just_led_;  // The block of the latest packet, if that was a leader.
  std::atomic<std::uint32_t> version_{0};
  std::atomic<std::uint32_t> full_{0};
  std::atomic<std::uint64_t> longest_{0};  // Of announced blocks, with padding and chunks.
  std::atomic<bool> has_overrun_{false};
  std::atomic<bool> chunk_fits_{true};
};

}  // namespace headrace::gvsp
