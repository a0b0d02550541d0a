#pragma once

#include <memory>
#include <vector>

#include "assemble/assembler.hpp"
#include "layout/parser.hpp"
#include "presets/guess.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// Tests a guessed layout by running packets through the relay's own parser and assembler. It only
/// counts, and copies no payloads.
class Trial final : private FrameSink {
 public:
  struct Outcome {
    PacketCounts packets;
    FrameCounts frames;
    std::uint64_t restarts = 0;
    /// An estimate of the packets that the incomplete and the missing frames lack.
    std::uint64_t lost_packets = 0;
    /// The bytes placed, times the fraction of their frames that they fill. Higher is better.
    double score = 0;
  };

  /// Throws InputError if the guess is not a valid layout.
  explicit Trial(Guess guess);
  Trial(Trial&&) = delete;

  void add(const Sample& sample);
  Outcome finish();
  [[nodiscard]] const Guess& guess() const { return guess_; }

 private:
  SlotIndex open() override { return 0; }
  void place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) override;
  void deliver(SlotIndex /*slot*/, FrameInfo /*frame*/, std::uint64_t /*lost_before*/) override {}
  void discard(SlotIndex /*slot*/) override {}

  Guess guess_;
  std::shared_ptr<const Layout> layout_;
  Parser parser_;
  Assembler assembler_;
  std::vector<Fragment> fragments_;
  std::vector<std::uint16_t> ports_;
  PacketCounts packets_;
  std::uint64_t placed_bytes_ = 0;
};

}  // namespace headrace::inspect
