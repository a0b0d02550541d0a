#include "source/generator_feed.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace headrace {
namespace {

std::size_t stride_of(const HeaderWriter& writer) {
  return round_up<std::size_t>(writer.packet_bytes(writer.pieces().front()), 64);
}

/// A ring of whole periods never has to rewrite a body. For a long signal that is not worth it.
std::size_t whole_periods(const PatternPackets& packets, std::size_t ring_bytes) {
  const std::size_t frame = packets.writer().pieces().size() * stride_of(packets.writer());
  const bool short_one =
      packets.period() <= Pattern::kPhases || packets.period() * frame <= 8 * ring_bytes;
  return round_up(ring_bytes, (short_one ? packets.period() : 1) * frame);
}

}  // namespace

GeneratorFeed::GeneratorFeed(std::shared_ptr<const PatternPackets> packets,
                             const GeneratorOptions& options, std::uint32_t index,
                             std::uint64_t epoch, MemoryKind memory, std::size_t ring_bytes)
    : Feed(memory, whole_periods(*packets, ring_bytes)),
      packets_(std::move(packets)),
      options_(options),
      index_(index),
      epoch_(epoch),
      stride_(stride_of(packets_->writer())),
      burst_packets_(std::clamp<std::size_t>(kMiB / stride_, 1, 512)),
      bodies_(ring().capacity() / stride_) {
  for (std::size_t number = 0; number < bodies_.size(); ++number) lay(number);
}

std::uint64_t GeneratorFeed::frame_of(std::uint64_t number) const {
  return number / packets_->writer().pieces().size() * options_.threads + index_;
}

Bytes GeneratorFeed::lay(std::uint64_t number) {
  const std::size_t place = number % bodies_.size();
  std::byte* const start = ring().data() + place * stride_;
  const auto packet =
      packets_->make(start, frame_of(number), number % packets_->writer().pieces().size(), epoch_);
  if (std::exchange(bodies_[place], packet.body.data()) != packet.body.data()) {
    std::ranges::copy(packet.body, start + packet.head_bytes);
  }
  return {start, packet.size()};
}

bool GeneratorFeed::read(Burst& burst) {
  const HeaderWriter& writer = packets_->writer();
  const std::size_t pieces = writer.pieces().size();
  const Time time = now();
  const auto due = [&] {
    return opened_ + options_.rate.time_for(frame_of(next_) * writer.layout().frame_bytes());
  };
  const auto ended = [&] {
    return frame_of(next_) >= options_.frames || (stopping() && next_ % pieces == 0);
  };
  const std::size_t count = burst_size();
  while (burst.datagrams.size() < count && !ended() &&
         (!options_.rate.limited() || due() <= time)) {
    __builtin_prefetch(ring().data() + (next_ + 4) % bodies_.size() * stride_, 1);
    const std::uint16_t port = writer.pieces()[next_ % pieces].port.value_or(0);
    burst.datagrams.emplace_back(lay(next_++), time, port);
  }
  ring().commit(burst.datagrams.size() * stride_);
  if (ended()) return false;
  if (burst.datagrams.empty()) std::this_thread::sleep_for(std::min<Duration>(due() - time, 10ms));
  return true;
}

std::size_t GeneratorFeed::burst_size() const {
  return std::min(burst_packets_, bodies_.size() - next_ % bodies_.size());
}

}  // namespace headrace
