// The assembler's rules for streams that count packets, whose payloads have one size, or bytes.
#include <algorithm>
#include <utility>

#include "assemble/assembler.hpp"

namespace headrace {

bool Assembler::add_by_arrival(Port& port, Fragment fragment) {
  if (arrival_.bytes == 0) arrival_.bytes = fragment.size;
  const SenderIndex sender = senders_.index_of(fragment);
  if (arrival_.count > 0 && port.clock >= arrival_.latest + rules_.timeout) {
    warn_of_pause_in_frame();
  } else if (senders_[sender].id != senders_[arrival_.sender].id && senders_[sender].active &&
             fragment.size == arrival_.bytes) {
    // The order of arrival means nothing among senders that take turns.
    senders_.make_rivals(sender, arrival_.sender);
  }
  fragment.id = arrival_.count;
  arrival_.latest = fragment.time;
  if (fragment.size > arrival_.bytes) return has_odd_size(port, arrival_.bytes, fragment);
  if (fragment.size == arrival_.bytes) {
    ++arrival_.count;
    arrival_.sender = sender;
  }
  return admit(port, fragment, false);
}

void Assembler::warn_of_pause_in_frame() {
  if (runs_.empty() || runs_.back().has_ended() || warned_.pause_in_frame) return;
  const SenderRun& run = runs_.back();
  const auto next = static_cast<std::int64_t>(arrival_.count - run.start().id);
  if (run.position_of(next, {}) == 0) return;
  warned_.pause_in_frame = true;
  sink_.warn(
      "the stream paused in the middle of a frame. With `sequence: arrival` it goes on from there, "
      "so if a packet was lost or the sender has restarted, all later frames are shifted. Use a "
      "counter from the header as layout.sequence, or restart the relay between runs");
}

bool Assembler::has_odd_size(Port& port, std::uint32_t expected, const Fragment& fragment) {
  if (expected == 0 || fragment.size == expected) return false;
  port.counters.packets.malformed += fragment.packets;
  if (odd_packet_bytes_ == 0) odd_packet_bytes_ = fragment.size;
  return true;
}

// A short packet is data if the stream ends with it. Anywhere else, nothing says where the bytes
// after it belong, so it is held until one of the two is known.
bool Assembler::divert_odd_size(Port& port, RunPosition where, const Fragment& fragment) {
  const std::uint32_t expected = where.run->packet_bytes();
  if (expected == 0 || fragment.size == expected ||
      rules_.numbering.counts == Numbering::Counts::bytes) {
    return false;
  }
  const bool may_be_last = fragment.size < expected && within_range(port, where) &&
                           where.index >= where.run->front().index &&
                           (!last_packet_ || last_packet_->where.key() != where.key());
  if (!may_be_last) return has_odd_size(port, expected, fragment);
  refuse_last_packet();
  last_packet_ = {where, HeldPackets(rules_.carried_fields())};
  last_packet_->held.add(fragment, sink_);
  return true;
}

void Assembler::refuse_last_packet() {
  if (!last_packet_) return;
  const Fragment& fragment = last_packet_->held.latest();
  has_odd_size(ports_[fragment.port], last_packet_->where.run->packet_bytes(), fragment);
  last_packet_.reset();
}

void Assembler::place_last_packet() {
  if (!last_packet_) return;
  const LastPacket last = std::move(*last_packet_);
  last_packet_.reset();
  const Fragment fragment = last.held.fragments().front();
  Port& port = ports_[fragment.port];
  if (fit(port, last.where, fragment) == FrameTable::Fit::free) {
    place(port, last.where, fragment, Lifetime::call);
    last.where.run->end_at(last.where.index);
  } else {
    has_odd_size(port, last.where.run->packet_bytes(), fragment);
  }
}

// Packets of one size overlap wholly or not at all, but a byte stream may be cut anew.
bool Assembler::overlaps_beyond(FrameKey first, Fragment rest) {
  if (rules_.numbering.counts != Numbering::Counts::bytes) return false;
  std::int64_t left = std::int64_t{rest.position} + rest.total_bytes() - rules_.frame_bytes;
  rest.position = 0;
  for (FrameKey key = first; left > 0; left -= rules_.frame_bytes) {
    ++key.number;
    rest.size = static_cast<std::uint16_t>(std::min<std::int64_t>(left, rules_.frame_bytes));
    if (table_.is_open(key) && table_.fit(key, rest, {}) == FrameTable::Fit::taken) return true;
  }
  return false;
}

// A counted packet may straddle the end of a frame, but coalesced ones never do.
bool Assembler::place_counted(RunPosition where, const Fragment& fragment, SenderIndex sender,
                              Lifetime lifetime) {
  if (last_packet_ && where.key() >= last_packet_->where.key()) refuse_last_packet();
  FrameKey key = where.frame();
  Fragment part = fragment;
  part.position = where.run->position_of(where.index, fragment);
  if (part.count > 1)
    return table_.place(key, static_cast<std::uint64_t>(key.number), part, sender, lifetime);
  bool may_close = false;
  for (std::uint32_t left = fragment.size; left > 0; left -= part.size, ++key.number) {
    part.size = static_cast<std::uint16_t>(std::min(left, rules_.frame_bytes - part.position));
    may_close |= table_.place(key, static_cast<std::uint64_t>(key.number), part, sender, lifetime,
                              fragment.size - left);
    part.data += part.size;
    part.position = 0;
  }
  return may_close;
}

}  // namespace headrace
