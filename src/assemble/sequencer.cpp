#include "assemble/sequencer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

// `window` counts frames, whose number of packets is not known here.
constexpr std::int64_t kPacketsPerWindow = 8;
constexpr std::int64_t kMaxLead = 4096;
// This many misfits in a row are the stream, and no longer duplicates.
constexpr std::size_t kMisfitsOfNewRun = 16;
// Fewer packets than this that come again are taken for duplicates, unless their payloads differ.
constexpr std::size_t kMisfitsOfDoubt = 3;
constexpr std::size_t kMaxGaps = 256;
// A counter that leaps further than this has restarted, rather than lost so many packets.
constexpr std::int64_t kMaxLoss = std::int64_t{1} << 24U;

}  // namespace

Sequencer::Sequencer(const AssemblyRules& rules, FrameSink& sink, Receiver& receiver,
                     PacketCounts& counts)
    : rules_(rules),
      sink_(sink),
      receiver_(receiver),
      counts_(counts),
      max_lead_(std::min(kPacketsPerWindow * rules.window, kMaxLead)),
      misfits_(rules.carried_fields()),
      digests_(rules, sink) {
  // A gap has to be given up before a narrow counter comes round to it.
  if (const std::uint64_t period = rules.numbering.period; period != 0 && period < 4 * kMaxLead)
    max_lead_ = std::clamp<std::int64_t>(static_cast<std::int64_t>(period / 4), 1, max_lead_);
}

std::optional<std::int64_t> Sequencer::lead_of(const Fragment& fragment) const {
  if (!begun_ || fragment.sender != sender_ || fragment.epoch != epoch_) return std::nullopt;
  return is_counted() ? rules_.numbering.distance(next_id_, fragment.id) : 0;
}

void Sequencer::add(Fragment coalesced) {
  for (; coalesced.count > 0; coalesced.drop_front(1)) {
    if (waiting_.empty() && misfits_.size() == 0 && lead_of(coalesced) == 0)
      return pass(coalesced, Lifetime::burst);
    Fragment packet = coalesced;
    packet.count = 1;
    add_one(packet, Lifetime::burst);
    coalesced.id += rules_.numbering.packet_step(coalesced.size);
    coalesced.kept += rules_.carried_fields();
  }
}

void Sequencer::add_one(const Fragment& packet, Lifetime lifetime) {
  const std::optional<std::int64_t> lead = lead_of(packet);
  if (!lead || *lead < 0 || *lead > 2 * max_lead_) return hold_misfit(packet);
  reject_misfits();
  if (*lead > 0) return wait(packet, *lead);
  pass(packet, lifetime);
  pass_waiting();
}

void Sequencer::pass(const Fragment& packets, Lifetime lifetime) {
  remember(packets);
  next_id_ = rules_.numbering.wrap(packets.id + packets.count);
  next_index_ += packets.count;
  last_passed_ = std::max(last_passed_, packets.time);
  silent_ = false;
  receiver_.take(packets, lifetime);
}

void Sequencer::remember(Fragment packets) {
  for (std::int64_t index = next_index_;
       packets.count > 0 && packets.size > 0 && digests_.wants(packets); packets.drop_front(1)) {
    Fragment packet = packets;
    packet.count = 1;
    digests_.add({run_, index++}, packet, 0);
  }
}

std::optional<bool> Sequencer::is_copy(const Fragment& packet) {
  const std::int64_t lead = lead_of(packet).value_or(0);
  if (lead >= 0 || packet.size == 0) return std::nullopt;
  const auto original = digests_.compare({run_, next_index_ + lead}, packet);
  return original ? std::optional(original->same) : std::nullopt;
}

void Sequencer::pass_waiting() {
  while (!waiting_.empty() && waiting_.begin()->first == next_index_) {
    const HeldPackets held = std::move(waiting_.extract(waiting_.begin()).mapped());
    pass(held.fragments().front(), Lifetime::call);
  }
}

void Sequencer::skip(std::int64_t packets) {
  if (gaps_.size() == kMaxGaps) gaps_.pop_front();
  gaps_.push_back({next_index_, next_index_ + packets});
  next_index_ += packets;
  next_id_ = rules_.numbering.wrap(next_id_ + static_cast<std::uint64_t>(packets));
  receiver_.note_loss(static_cast<std::uint64_t>(packets));
}

void Sequencer::give_up_gap() {
  skip(waiting_.begin()->first - next_index_);
  pass_waiting();
}

void Sequencer::wait(const Fragment& packet, std::int64_t lead) {
  HeldPackets held(rules_.carried_fields());
  held.add(packet, sink_);
  const auto [other, added] = waiting_.try_emplace(next_index_ + lead, std::move(held));
  // NOLINTNEXTLINE(bugprone-use-after-move): `try_emplace` moves only what it adds.
  if (!added && other->second.has_payloads_of(held)) {
    counts_.duplicate += packet.packets;
  } else if (!added) {
    // One of the two has a wrong counter, and nothing says which.
    counts_.stray += packet.packets + other->second.latest().packets;
    waiting_.erase(other);
  }
  while (waiting_.size() > 1 && std::next(waiting_.rbegin())->first - next_index_ >= max_lead_)
    give_up_gap();
}

void Sequencer::hold_misfit(const Fragment& packet) {
  if (misfits_.size() > 0) {
    const Fragment& latest = misfits_.latest();
    const std::int64_t step = rules_.numbering.distance(latest.id, packet.id);
    const bool continues = packet.sender == latest.sender && packet.epoch == latest.epoch &&
                           step >= -max_lead_ && step <= max_lead_;
    if (!continues) reject_misfits();
  }
  if (misfits_.size() == 0) differing_misfits_ = 0;
  misfits_.add(packet, sink_);
  if (is_copy(packet) == false) ++differing_misfits_;
  // After a silence there is no stream to disturb, but a single packet may only be late.
  const std::size_t needed = !silent_ ? kMisfitsOfNewRun : lead_of(packet) ? kMisfitsOfDoubt : 1;
  if (misfits_.size() >= needed || differing_misfits_ > 1) accept_misfits();
}

void Sequencer::accept_misfits() {
  while (!waiting_.empty()) give_up_gap();
  const HeldPackets held = std::exchange(misfits_, HeldPackets(rules_.carried_fields()));
  const std::vector<Fragment> packets = held.fragments();
  const Fragment& earliest = *std::ranges::min_element(packets, {}, [&](const Fragment& packet) {
    return rules_.numbering.distance(packets.front().id, packet.id);
  });
  // A counter that goes back to its beginning from its upper half looks like a leap forwards.
  const std::int64_t lead = lead_of(earliest).value_or(0);
  if (lead > 0 && lead < kMaxLoss && earliest.id != rules_.numbering.lowest) {
    skip(lead);
  } else {
    if (std::exchange(begun_, true)) receiver_.note_restart();
    sender_ = earliest.sender;
    epoch_ = earliest.epoch;
    next_id_ = earliest.id;
    next_index_ = 0;
    gaps_.clear();
    ++run_;
    if (is_counted()) digests_.sample(false);
  }
  silent_ = false;
  for (const Fragment& packet : packets) add_one(packet, Lifetime::call);
}

void Sequencer::reject_misfits() {
  if (misfits_.size() == 0) return;
  const HeldPackets held = std::exchange(misfits_, HeldPackets(rules_.carried_fields()));
  std::size_t presumed_duplicates = 0;
  for (const Fragment& packet : held.fragments()) {
    const std::optional<std::int64_t> lead = lead_of(packet);
    const bool recent = lead && *lead < 0 && *lead >= -kMaxLead;
    const std::int64_t index = recent ? next_index_ + *lead : 0;
    const bool lost =
        index < 0 ||
        std::ranges::any_of(
            gaps_, [&](const Gap& gap) { return gap.begin <= index && index < gap.end; });
    const std::optional<bool> copy = is_copy(packet);
    (!recent || copy == false ? counts_.stray
     : lost                   ? counts_.late
                              : counts_.duplicate) += packet.packets;
    if (recent && !lost && !copy) ++presumed_duplicates;
    if (packet.sender == sender_ || std::exchange(warned_of_senders_, true)) continue;
    sink_.warn(fmt::format(
        "packets come from both {} and {}, but frames that vary in length take one sender at a "
        "time, so the others' packets count as stray; choose one with layout.accept: {{sender: "
        "ADDRESS}}, or give each its own port and relay",
        sender_.text(), packet.sender.text()));
  }
  // A sender that has gone back a little comes up to where it stopped, and then seems to go on.
  if (differing_misfits_ > 0 || presumed_duplicates >= kMisfitsOfDoubt) receiver_.note_doubt();
  // A network that repeats packets will do so again, and then they can be compared.
  if (presumed_duplicates > 0) digests_.sample(false);
}

void Sequencer::advance(Time time) {
  const auto is_over = [&](Time since) { return time >= since + rules_.timeout; };
  while (!waiting_.empty() && is_over(waiting_.begin()->second.latest().time)) give_up_gap();
  if (misfits_.size() > 0 && is_over(misfits_.latest().time)) {
    // Packets that came just as the stream stopped are its duplicates, unless they are new to it.
    const bool is_new = lead_of(misfits_.latest()).value_or(1) > 0;
    if (misfits_.size() > 1 && (silent_ || is_new)) {
      accept_misfits();
      return advance(time);
    }
    reject_misfits();
  }
  if (silent_ || !waiting_.empty() || !is_over(last_passed_)) return;
  silent_ = true;
  receiver_.note_silence();
}

}  // namespace headrace
