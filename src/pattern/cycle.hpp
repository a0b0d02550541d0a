#pragma once

#include <cstdint>
#include <vector>

#include "core/bytes.hpp"
#include "pattern/pattern.hpp"

namespace headrace {

/// The pattern's cycle as a table. Its start is repeated at the end, so that any payload is
/// contiguous.
class Cycle {
 public:
  static constexpr std::size_t kBytes = std::size_t{Pattern::kCycleWords} * Pattern::kWordBytes;
  static constexpr std::size_t kMaxPayloadBytes = 0x10000;

  Cycle() : words_((kBytes + kMaxPayloadBytes) / Pattern::kWordBytes) {
    for (std::size_t i = 0; i < words_.size(); ++i)
      words_[i] = Pattern::mix(i % Pattern::kCycleWords);
  }

  [[nodiscard]] const std::byte* at(Pattern::Frame frame, std::uint32_t position) const {
    return std::as_bytes(std::span(words_)).data() +
           (std::size_t{frame.first_word} * Pattern::kWordBytes + position) % kBytes;
  }
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(words_)); }

 private:
  std::vector<std::uint64_t> words_;
};

}  // namespace headrace
