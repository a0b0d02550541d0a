#pragma once

#include <memory>
#include <set>
#include <unordered_set>
#include <vector>

#include "assemble/frame_assembler.hpp"
#include "layout/parser.hpp"
#include "presets/guess.hpp"
#include "presets/sample.hpp"
#include "tools/inspect/frame_log.hpp"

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
    std::uint32_t frame_bytes = 0;
    /// The bytes of all datagrams, and of those that the layout leaves out on purpose.
    std::uint64_t bytes = 0;
    std::uint64_t filtered_bytes = 0;
    /// How many of the other datagrams are copies of an earlier one.
    std::uint64_t copies = 0;
    /// How many flows the datagrams belong to, and the senders of the first few.
    std::size_t flows = 0;
    std::set<SenderId> senders;
    /// The step by which frame ids rise, if the layout expects 1 and they have a steady one.
    std::uint64_t step_seen = 0;
    /// The first ids that the packets carry.
    std::set<std::uint64_t> first_ids;
    /// The fraction of the closed frames' bytes that arrived.
    double filled = 0;
    Faults faults;
    /// What the parser says of the first malformed datagram.
    std::string first_misfit;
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
  void deliver(SlotIndex /*slot*/, FrameInfo frame, std::uint64_t /*lost_before*/) override {
    closed_bytes_ += frame.size;
    log_.add(frame);
  }
  void discard(SlotIndex /*slot*/) override {}

  Datagram restore(const Sample& sample);
  bool is_copy(const Sample& sample);

  Guess guess_;
  std::shared_ptr<const Layout> layout_;
  Parser parser_;
  std::unique_ptr<FrameAssembler> assembler_;
  std::vector<std::uint64_t> carried_;
  std::vector<Fragment> fragments_;
  std::vector<std::uint16_t> ports_;
  FrameLog log_;
  std::vector<std::byte> buffer_;
  std::set<headrace::Flow> flows_;
  // The digests of recent datagrams. The older set is dropped when the newer one is full.
  std::unordered_set<std::uint64_t> digests_;
  std::unordered_set<std::uint64_t> older_digests_;
  Outcome outcome_;
  std::uint64_t placed_bytes_ = 0;
  std::uint64_t closed_bytes_ = 0;  // The lengths of the frames, which may vary.
};

}  // namespace headrace::inspect
