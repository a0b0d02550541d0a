#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <vector>

#include "core/units.hpp"

namespace headrace {

/// Hands out packet memory in blocks, and reuses the block that was freed last. While the engine
/// keeps up, a few blocks take all packets and stay in the cache, where the kernel writes them
/// faster. The others absorb stalls.
///
/// Bytes are in use until a mark, which is a number that never falls. One thread uses the stack.
class BlockStack {
 public:
  static constexpr std::size_t kBlockBytes = kMiB;

  explicit BlockStack(std::span<std::byte> memory) {
    for (std::size_t block = memory.size() / kBlockBytes; block-- > 0;)
      free_.push_back(&memory[block * kBlockBytes]);
  }

  /// Returns the rest of the current block. If that is less than `bytes`, it begins a free block,
  /// of which there must be one.
  std::span<std::byte> room(std::size_t bytes) {
    if (room_.size() < bytes) {
      room_ = {free_.back(), kBlockBytes};
      used_.push_back({free_.back(), 0});
      free_.pop_back();
    }
    return room_;
  }
  /// Takes the first bytes of the room.
  void use(std::size_t bytes) {
    if (bytes > 0) used_.back().mark = kNoMark;
    room_ = room_.subspan(bytes);
  }
  /// Gives a mark to the bytes that were taken since the last call.
  void keep_until(std::uint64_t mark) {
    for (auto block = used_.rbegin(); block != used_.rend() && block->mark == kNoMark; ++block)
      block->mark = mark;
  }
  /// Frees the blocks whose marks have been reached, and returns how many are free.
  std::size_t free_until(std::uint64_t mark) {
    for (; used_.size() > 1 && used_.front().mark <= mark; used_.pop_front())
      free_.push_back(used_.front().data);
    return free_.size();
  }

  [[nodiscard]] bool nearly_full() const { return used_.size() > free_.size(); }

 private:
  static constexpr std::uint64_t kNoMark = std::numeric_limits<std::uint64_t>::max();

  struct Block {
    std::byte* data;
    std::uint64_t mark;
  };

  std::vector<std::byte*> free_;
  std::deque<Block> used_;  // The last one is the current block.
  std::span<std::byte> room_;
};

}  // namespace headrace
