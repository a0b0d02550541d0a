#include "tools/inspect/trial.hpp"

#include <cmath>

#include "config/layout_config.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace::inspect {
namespace {

const std::array<std::byte, 0x10000> kNoPayload{};

std::shared_ptr<const Layout> layout_of(const Guess& guess) {
  const auto bytes = protocol::checked_bytes(guess.dtype, guess.shape);
  if (!bytes || *bytes == 0 || *bytes > kLargestFrame) reject("no frame has that size");
  const Setting file = Setting::parse(guess.yaml(), "the guess");
  return read_layout(file.require("layout", ""), {guess.dtype, guess.shape});
}

AssemblyRules rules_of(const Layout& layout) {
  AssemblyRules rules{layout.numbering(), layout.frame_bytes()};
  rules.slots = rules.min_slots();
  return rules;
}

}  // namespace

Trial::Trial(Guess guess)
    : guess_(std::move(guess)),
      layout_(layout_of(guess_)),
      parser_(*layout_),
      assembler_(rules_of(*layout_), *this) {}

void Trial::place(SlotIndex /*slot*/, const Fragment& fragment, Lifetime /*lifetime*/) {
  placed_bytes_ += fragment.size;
}

void Trial::add(const Sample& sample) {
  Datagram datagram(Bytes(kNoPayload).first(sample.size), sample.time, sample.flow);
  datagram.head = sample.head;
  fragments_.clear();
  const ParseResult result = parser_.parse(datagram, fragments_);
  ++packets_.received;
  if (result != ParseResult::fragment)
    ++(result <= ParseResult::no_frame ? packets_.filtered : packets_.malformed);
  if (std::ranges::count(ports_, sample.port) == 0 && ports_.size() < kMaxPorts)
    ports_.push_back(sample.port);
  const auto port =
      std::min(std::ranges::find(ports_, sample.port), ports_.end() - 1) - ports_.begin();
  for (Fragment& fragment : fragments_) {
    fragment.port = static_cast<std::uint16_t>(port);
    assembler_.advance(sample.time);
    assembler_.add(fragment);
  }
}

Trial::Outcome Trial::finish() {
  assembler_.finish();
  const AssemblyCounters counters = assembler_.counters();
  Outcome outcome{packets_, counters.frames, counters.restarts};
  for (const PortCounters& port : counters.ports) outcome.packets += port.packets;
  if (placed_bytes_ == 0) return outcome;
  const auto placed = static_cast<double>(placed_bytes_);
  const auto bytes_of = [&](std::uint64_t frames) {
    return static_cast<double>(frames) * layout_->frame_bytes();
  };
  const double frame_bytes = bytes_of(counters.frames.complete + counters.frames.incomplete);
  outcome.score = placed * placed / frame_bytes;
  outcome.lost_packets = static_cast<std::uint64_t>(
      std::llround(std::clamp((frame_bytes + bytes_of(counters.frames.missing) - placed) / placed *
                                  static_cast<double>(outcome.packets.placed),
                              0.0, 1e18)));
  return outcome;
}

}  // namespace headrace::inspect
