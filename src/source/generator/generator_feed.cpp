#include "source/generator/generator_feed.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace headrace {
namespace {

std::size_t stride_of(const HeaderWriter& writer) {
  return round_up<std::size_t>(writer.longest_packet(), 64);
}

/// Rounds the ring up to whole periods of the pattern, so that no payload ever has to be rewritten.
/// If a long signal would make the ring too large, it is rounded up to whole frames.
std::size_t whole_periods(const PatternPackets& packets, std::size_t ring_bytes) {
  const std::size_t frame = packets.writer().pieces().size() * stride_of(packets.writer());
  const bool short_period =
      packets.period() <= Pattern::kPhases || packets.period() * frame <= 8 * ring_bytes;
  return round_up(ring_bytes, (short_period ? packets.period() : 1) * frame);
}

}  // namespace

std::uint64_t StreamEnd::claim(std::uint64_t wanted, bool stopping) {
  const std::scoped_lock lock(mutex_);
  if (stopping) end_ = claimed_;
  claimed_ = std::max(claimed_, std::min(wanted, end_));
  return end_;
}

GeneratorFeed::GeneratorFeed(std::shared_ptr<const PatternPackets> packets,
                             const GeneratorOptions& options, std::shared_ptr<StreamEnd> end,
                             std::uint32_t index, std::uint64_t epoch, MemoryKind memory,
                             std::size_t ring_bytes)
    : Feed(memory, whole_periods(*packets, ring_bytes)),
      packets_(std::move(packets)),
      heads_(*packets_, epoch),
      options_(options),
      end_(std::move(end)),
      index_(index),
      epoch_(epoch),
      stride_(stride_of(packets_->writer())),
      burst_packets_(std::clamp<std::size_t>(kMiB / stride_, 1, 1024)),
      packets_in_ring_(ring().capacity() / stride_),
      phases_(packets_in_ring_ / packets_->writer().pieces().size(), kNoPhase),
      frame_(index) {
  do {
    write_packets(packets_->writer().pieces().size());
  } while (ring_index_ != 0);
  frame_ = index;
}

void GeneratorFeed::write_packets(std::size_t count) {
  const std::size_t pieces = packets_->writer().pieces().size();
  if (piece_ == 0) {
    const std::size_t phase = packets_->phase(frame_);
    has_bodies_ = std::exchange(phases_[ring_frame_++], phase) == phase;
    rewrites_ = has_bodies_ && heads_.begin(frame_);
  }
  std::byte* start = ring().data() + ring_index_ * stride_;
  if (rewrites_) heads_.write(start, stride_, piece_, count);
  for (std::size_t i = 0; !rewrites_ && i < count; ++i, start += stride_) {
    const auto packet = packets_->make(start, frame_, piece_ + i, epoch_);
    if (!has_bodies_) std::ranges::copy(packet.body, start + packet.head_bytes);
  }
  ring_index_ += count;
  piece_ += count;
  if (ring_index_ == packets_in_ring_) ring_index_ = ring_frame_ = 0;
  if (piece_ == pieces) {
    piece_ = 0;
    frame_ += options_.threads;
  }
}

Time GeneratorFeed::due(std::uint64_t frame) const {
  return opened_ + options_.rate.time_for(frame * packets_->writer().layout().frame_bytes());
}

std::uint64_t GeneratorFeed::end_of_burst(Time time) const {
  const std::size_t pieces = packets_->writer().pieces().size();
  const std::size_t room = burst_size();
  std::uint64_t end = 0;
  std::uint64_t frame = piece_ == 0 ? frame_ : frame_ + options_.threads;
  for (std::size_t used = (pieces - piece_) % pieces; used < room; used += pieces) {
    if (options_.rate.limited() && due(frame) > time) break;
    end = frame + 1;
    frame += options_.threads;
  }
  return end;
}

bool GeneratorFeed::read(Burst& burst) {
  const HeaderWriter& writer = packets_->writer();
  const Time time = now();
  const std::uint64_t wanted = end_of_burst(time);
  const std::uint64_t end = end_->claim(wanted, stopping());
  const std::uint64_t allowed = std::min(wanted, end);
  const std::byte* start = ring().data() + ring_index_ * stride_;
  for (std::size_t left = burst_size(); left > 0 && (piece_ != 0 || frame_ < allowed);) {
    std::size_t index = piece_;
    const auto pieces =
        writer.pieces().subspan(piece_, std::min(left, writer.pieces().size() - piece_));
    write_packets(pieces.size());
    for (const HeaderWriter::Piece& piece : pieces) {
      burst.datagrams.emplace_back(Bytes{start, writer.packet_bytes(piece)}, time,
                                   writer.flow_of(index++));
      start += stride_;
    }
    left -= pieces.size();
  }
  ring().commit(burst.datagrams.size() * stride_);
  // A feed that is merely behind makes no promise, or its frames would be late for the others'.
  if (options_.rate.limited() && piece_ == 0 && due(frame_) > time) burst.drained = time;
  if (piece_ == 0 && frame_ >= end) return false;
  if (burst.datagrams.empty())
    std::this_thread::sleep_for(std::min<Duration>(due(frame_) - time, 10ms));
  return true;
}

std::size_t GeneratorFeed::burst_size() const {
  return std::min(burst_packets_, packets_in_ring_ - ring_index_);
}

}  // namespace headrace
