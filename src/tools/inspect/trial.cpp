#include "tools/inspect/trial.hpp"

#include <cmath>

#include "config/assembly_rules.hpp"
#include "config/layout_config.hpp"
#include "stages/chain.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxDigests = 1U << 17U;
constexpr std::size_t kMaxIds = 1024;

std::shared_ptr<const Layout> layout_of(const Guess& guess) {
  const auto bytes = protocol::checked_bytes(guess.dtype, guess.shape);
  if (!bytes || *bytes == 0 || *bytes > kLargestFrame) reject("no frame has that size");
  const Setting file = Setting::parse(guess.yaml(), "the guess");
  auto layout = read_layout(file.require("layout", ""), {guess.dtype, guess.shape});
  // A suggestion whose stages the relay would refuse is no better than one with a wrong layout.
  if (const Setting* stages = file.find("stages"))
    Chain::read(*stages, {guess.dtype, guess.shape}, {});
  return layout;
}

AssemblyRules rules_of(const Layout& layout, const Guess& guess) {
  AssemblyRules rules = assembly_rules_of(layout);
  rules.incomplete = Incomplete::deliver;
  if (guess.window != 0) rules.window = guess.window;
  rules.slots = rules.min_slots();
  return rules;
}

std::uint64_t log_step(const Numbering& numbering) {
  return numbering.counts == Numbering::Counts::frames ? numbering.step : 1;
}

/// Returns the usual difference between the ids, if nearly all others are multiples of it.
std::uint64_t steady_step(const std::set<std::uint64_t>& ids) {
  if (ids.size() < 3) return 0;
  ValueCounts<std::uint64_t> steps;
  for (auto next = std::next(ids.begin()); next != ids.end(); ++next)
    steps.add(*next - *std::prev(next));
  const std::uint64_t usual = steps.mode();
  std::size_t multiples = 0;
  for (const auto& [step, count] : steps.all()) multiples += step % usual == 0 ? count : 0;
  // The ids on either side of a wrap or a restart may be any distance apart.
  return steps.weight(usual) > 1 && multiples + ids.size() / 8 + 1 >= ids.size() ? usual : 0;
}

}  // namespace

Trial::Trial(Guess guess)
    : guess_(std::move(guess)),
      layout_(layout_of(guess_)),
      parser_(*layout_),
      assembler_(make_assembler(rules_of(*layout_, guess_), *this)),
      log_(log_step(layout_->numbering())),
      buffer_(0x10000) {}

void Trial::place(SlotIndex /*slot*/, const Fragment& fragment, Lifetime /*lifetime*/) {
  placed_bytes_ += fragment.size;
}

/// The assembler may look at a payload later, when the sample is gone.
Datagram Trial::restore(const Sample& sample) {
  std::ranges::copy(sample.head, buffer_.begin());
  return {Bytes(buffer_).first(sample.size), sample.time, sample.flow};
}

bool Trial::is_copy(const Sample& sample) {
  if (digests_.size() == kMaxDigests) older_digests_ = std::exchange(digests_, {});
  return !digests_.insert(sample.digest).second || older_digests_.contains(sample.digest);
}

void Trial::add(const Sample& sample) {
  fragments_.clear();
  const ParseResult result = parser_.parse(restore(sample), fragments_);
  ++outcome_.packets.received;
  outcome_.bytes += sample.size;
  if (result == ParseResult::fragment) {
    outcome_.copies += is_copy(sample) ? 1 : 0;
    if (flows_.size() < kMaxPorts) flows_.insert(sample.flow);
    if (outcome_.first_ids.size() < kMaxIds && !fragments_.empty())
      outcome_.first_ids.insert(fragments_.front().id);
  } else if (result <= ParseResult::no_frame) {
    ++outcome_.packets.filtered;
    outcome_.filtered_bytes += sample.size;
  } else if (outcome_.packets.malformed++ == 0) {
    outcome_.first_misfit = parser_.explain(result);
  }
  if (std::ranges::count(ports_, sample.port) == 0 && ports_.size() < kMaxPorts)
    ports_.push_back(sample.port);
  const auto port =
      std::min(std::ranges::find(ports_, sample.port), ports_.end() - 1) - ports_.begin();
  carried_.clear();
  parser_.carry(fragments_.size(), carried_);
  const std::uint64_t* carried = carried_.data();
  for (Fragment& fragment : fragments_) {
    fragment.kept = std::exchange(carried, carried + layout_->carried_fields().size());
    fragment.port = static_cast<std::uint16_t>(port);
    assembler_->advance(sample.time);
    assembler_->add_coalesced(fragment, false);
  }
}

Trial::Outcome Trial::finish() {
  assembler_->finish();
  const AssemblyCounters counters = assembler_->counters();
  Outcome outcome = outcome_;
  outcome.frames = counters.frames;
  outcome.restarts = counters.restarts;
  outcome.frame_bytes = layout_->frame_bytes();
  outcome.faults = log_.faults();
  outcome.flows = flows_.size();
  for (const headrace::Flow& flow : flows_) outcome.senders.insert(flow.sender);
  const Numbering& numbering = layout_->numbering();
  if (numbering.counts == Numbering::Counts::frames && numbering.step == 1)
    outcome.step_seen = steady_step(outcome_.first_ids);
  for (const PortCounters& port : counters.ports) outcome.packets += port.packets;
  if (placed_bytes_ == 0) return outcome;
  const auto placed = static_cast<double>(placed_bytes_);
  const auto frame_bytes = static_cast<double>(closed_bytes_);
  const double missing_bytes =
      static_cast<double>(counters.frames.missing) * layout_->frame_bytes();
  outcome.filled = placed / frame_bytes;
  outcome.lost_packets = static_cast<std::uint64_t>(std::llround(std::clamp(
      (frame_bytes + missing_bytes - placed) / placed * static_cast<double>(outcome.packets.placed),
      0.0, 1e18)));
  return outcome;
}

}  // namespace headrace::inspect
