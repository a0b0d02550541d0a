#include "tools/send/faulty_wire.hpp"

#include "pattern/pattern.hpp"

namespace headrace {

bool Faults::hits(double chance, std::uint64_t fault, std::uint64_t packet) const {
  if (chance <= 0 || (skip_first_packet && packet == 0)) return false;
  const std::uint64_t bits = Pattern::mix(Pattern::mix(3 * seed + fault) + packet);
  return static_cast<double>(bits >> 11U) * 0x1p-53 < chance;
}

SendCounts& SendCounts::operator+=(const SendCounts& other) {
  frames += other.frames;
  frames_hit += other.frames_hit;
  bytes += other.bytes;
  sent += other.sent;
  dropped += other.dropped;
  reordered += other.reordered;
  duplicated += other.duplicated;
  return *this;
}

void FaultyWire::send(const Outgoing& datagram, std::uint64_t number, SendCounts& counts) {
  if (faults_.drops(number)) {
    ++counts.dropped;
    return;
  }
  ++counts.sent;
  if (packets_until_release_ == 0 && faults_.delays(number)) {
    ++counts.reordered;
    delayed_.assign(datagram.head.begin(), datagram.head.end());
    delayed_.insert(delayed_.end(), datagram.body.begin(), datagram.body.end());
    delayed_.resize(datagram.size());
    packets_until_release_ = 1 + static_cast<unsigned>(Pattern::mix(number) % 3);
    return;
  }
  sender_->send(datagram);
  if (faults_.duplicates(number)) {
    ++counts.duplicated;
    ++counts.sent;
    sender_->send(datagram);
  }
  if (packets_until_release_ == 0) return;
  if (--packets_until_release_ == 0) sender_->send({delayed_, {}, 0});
}

void FaultyWire::finish() {
  if (std::exchange(packets_until_release_, 0) > 0) sender_->send({delayed_, {}, 0});
  flush();
}

}  // namespace headrace
