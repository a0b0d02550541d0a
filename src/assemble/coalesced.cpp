// The assembler's short cuts for coalesced fragments. In a steady stream, the rules give the same
// answer for every packet, so they are applied once for many. Each short cut returns how many
// packets it took, and takes none unless the result is sure to be that of `add` for each.
#include <algorithm>
#include <utility>

#include "assemble/assembler.hpp"

namespace headrace {

bool Assembler::add_coalesced(Fragment& coalesced, bool may_wait) {
  if (coalesced.size == 0) return add(coalesced);
  const bool own_ids = rules_.numbering.has_own_id(coalesced.size, rules_.frame_bytes);
  while (coalesced.count > 0) {
    if (last_frame_ && is_past_last_frame(coalesced)) return false;
    std::uint16_t taken = deliver_whole_frames(coalesced);
    if (taken == 0)
      taken = own_ids ? place_counted_packets(coalesced) : place_rest_of_frame(coalesced);
    if (taken == 0) {
      if (!add_first_packet(coalesced, may_wait)) return false;
      taken = 1;
    }
    drop_packets(coalesced, taken, rules_);
  }
  return true;
}

bool Assembler::is_past_last_frame(const Fragment& fragment) {
  if (runs_.empty() || fragment.port >= ports_.size() || fragment.epoch != runs_.back().epoch())
    return true;
  const bool by_arrival = rules_.numbering.counts == Numbering::Counts::nothing;
  const std::uint64_t id = by_arrival ? arrival_.count : fragment.id;
  return locate(ports_[fragment.port], runs_.back(), id).frame() > last_frame_;
}

bool Assembler::add_first_packet(Fragment coalesced, bool may_wait) {
  coalesced.count = 1;
  bool taken = true;
  // Only a packet's first line may wait, so that the packet is taken whole or not at all.
  coalesced.for_each_range(
      [&](const Fragment& range) { taken = taken && add(range, std::exchange(may_wait, false)); });
  return taken;
}

Assembler::Port* Assembler::steady_port(const Fragment& fragment) {
  if (holding_ || runs_.empty() || fragment.port >= ports_.size()) return nullptr;
  Port& port = ports_[fragment.port];
  const SenderRun& run = runs_.back();
  const bool steady =
      port.live && !is_silent(port) && port.run == run.number() && run.epoch() == fragment.epoch;
  return steady ? &port : nullptr;
}

std::uint16_t Assembler::place_rest_of_frame(const Fragment& coalesced) {
  Port* const steady =
      coalesced.count > 1 || coalesced.is_tile() ? steady_port(coalesced) : nullptr;
  if (steady == nullptr) return 0;
  Port& port = *steady;
  // The short cut applies once the port's progress is at this frame, because more packets of the
  // same frame then change nothing but its coverage.
  if (!port.progress || port.progress->id != coalesced.id ||
      port.previous.index != port.progress->index) {
    return 0;
  }
  const RunPosition where{&runs_.back(), port.previous.index};
  if (!table_.is_open(where.frame()) || run_still_sent(port, coalesced) != nullptr ||
      fit(port, where, coalesced) != FrameTable::Fit::free) {
    return 0;
  }
  Fragment own = coalesced;
  port.last_heard = own.time = std::max(own.time, port.clock);
  note_sender(port, own);
  place(port, where, own, Lifetime::burst);
  return coalesced.count;
}

std::uint16_t Assembler::place_counted_packets(const Fragment& coalesced) {
  if (coalesced.count < 2 || 2U * coalesced.size > rules_.frame_bytes) return 0;
  Fragment own = coalesced;
  const std::optional<RunPosition> first = next_in_steady_stream(own);
  if (!first || !table_.is_open(first->frame())) return 0;
  Port& port = ports_[own.port];
  const std::uint32_t room = rules_.frame_bytes - first->run->position_of(first->index, own);
  own.count = static_cast<std::uint16_t>(std::min<std::uint32_t>(own.count, room / own.size));
  if (own.count < 2 || fit(port, *first, own) != FrameTable::Fit::free ||
      !table_.agrees(first->frame(), own)) {
    return 0;
  }
  place(port, *first, own, Lifetime::burst);
  move_past(port, *first, own);
  close_ready();
  return own.count;
}

std::uint16_t Assembler::deliver_whole_frames(const Fragment& coalesced) {
  // With several ports, one that lags may hold the others back.
  if (coalesced.total_bytes() < rules_.frame_bytes || rules_.frame_bytes % coalesced.size != 0 ||
      coalesced.kind != Fragment::Kind::payload || coalesced.flagged || coalesced.is_tile() ||
      ports_.size() != 1 || rules_.awaits_end) {
    return 0;
  }
  Fragment own = coalesced;
  const std::optional<RunPosition> first = next_in_steady_stream(own);
  Port& port = ports_.front();
  if (!first || first->run->position_of(first->index, own) != 0) return 0;
  const FrameKey previous = first->run->frame_at(port.previous.index);
  if (!table_.is_idle_after(previous)) return 0;
  own.count -= static_cast<std::uint16_t>(own.count % (rules_.frame_bytes / own.size));
  port.counters.packets.placed += std::uint64_t{own.packets} * own.count;
  table_.deliver_whole(previous, own);
  move_past(port, *first, own);
  return own.count;
}

std::optional<Assembler::RunPosition> Assembler::next_in_steady_stream(Fragment& fragment) {
  const Port* const steady = steady_port(fragment);
  if (steady == nullptr || last_packet_ || rules_.numbering.step == 0 || digests_.wants(fragment))
    return std::nullopt;
  const Port& port = *steady;
  SenderRun& run = runs_.back();
  const auto step = static_cast<std::int64_t>(rules_.numbering.index_step(fragment.size));
  const bool one_size =
      run.packet_bytes() != 0 && rules_.numbering.counts != Numbering::Counts::bytes;
  if (!port.progress || port.previous.index > port.progress->index + step || run.has_ended() ||
      (one_size && run.packet_bytes() != fragment.size)) {
    return std::nullopt;
  }
  // The same sender must have sent the packet before, so that nothing is new about it.
  const SenderIndex index = senders_.index_of(fragment);
  const SenderTable::Sender& sender = senders_[index];
  if (sender.furthest != FrameKey{run.number(), port.previous.index} || !sender.active ||
      sender.leap || sender.rivals.any() || port.clock >= sender.last_heard + rules_.timeout) {
    return std::nullopt;
  }
  if (rules_.numbering.counts == Numbering::Counts::nothing) {
    if (index != arrival_.sender || fragment.size != arrival_.bytes ||
        port.clock >= arrival_.latest + rules_.timeout) {
      return std::nullopt;
    }
    fragment.id = arrival_.count;
  } else if (sender.latest_id != port.previous.id) {
    return std::nullopt;
  }
  fragment.time = std::max(fragment.time, port.clock);
  const RunPosition where = locate(port, run, fragment.id);
  return where.index == port.previous.index + step ? std::optional(where) : std::nullopt;
}

// What the assembler remembers of a port and a sender depends only on their last two packets.
void Assembler::move_past(Port& port, RunPosition first, Fragment packets) {
  const bool own_ids = rules_.numbering.has_own_id(packets.size, rules_.frame_bytes);
  const std::uint64_t step = own_ids ? rules_.numbering.index_step(packets.size) : 0;
  const std::uint64_t span = (packets.count - 1U) * step;
  const RunPosition last{first.run, first.index + static_cast<std::int64_t>(span)};
  packets.id += span;
  if (packets.count > 1)
    port.previous = {packets.id - step, last.index - static_cast<std::int64_t>(step)};
  const SenderIndex index = senders_.index_of(packets);
  SenderTable::Sender& sender = senders_[index];
  if (rules_.numbering.counts == Numbering::Counts::nothing) {
    arrival_.count += packets.count;
    arrival_.latest = packets.time;
  } else {
    sender.latest_id = packets.id;
  }
  if (own_ids) packets.count = 1;
  port.held_back = false;
  port.revisited.reset();
  port.last_heard = sender.last_heard = packets.time;
  port.last_placed = std::max(port.last_placed, packets.time);
  last_placed_ = std::max(last_placed_, packets.time);
  sender.misfits = 0;
  move_sender(index, last, packets, false);
  last.run->reach({packets.id, last.index});
  note_progress(port, last, packets.id);
}

}  // namespace headrace
