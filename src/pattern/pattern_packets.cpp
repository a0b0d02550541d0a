#include "pattern/pattern_packets.hpp"

#include <algorithm>
#include <utility>

#include "core/clock.hpp"

namespace headrace {
namespace {

constexpr std::uint32_t kWord = Pattern::kWordBytes;

}  // namespace

PatternPackets::PatternPackets(HeaderWriter writer, bool big_endian, Signal signal)
    : writer_(std::move(writer)), signal_(std::move(signal)) {
  const Numbering& numbering = writer_.layout().numbering();
  const std::uint32_t fields_end = std::max(writer_.written_bytes(), writer_.header_bytes());
  pattern_ = {writer_.run_bytes(), fields_end - writer_.header_bytes(),
              numbering.counts == Numbering::Counts::frames ? numbering.period : 0, big_endian};
  // A stamp starts at the next whole word.
  stamped_bytes_ = pattern_.header_bytes + (Pattern::kStampWords + 1) * kWord;
  // Only a payload's last run can be left to the body.
  const std::uint32_t before_last_run = writer_.payload_bytes() - writer_.run_bytes();
  longest_head_ = std::min(writer_.header_bytes() + before_last_run + stamped_bytes_,
                           writer_.packet_bytes(writer_.pieces().front()));
  longest_head_ = std::max(longest_head_, writer_.end_packet_bytes());
}

const std::byte* PatternPackets::body_at(std::uint64_t frame, Pattern::Frame content,
                                         std::uint32_t position) const {
  if (signal_.empty()) return cycle_.at(content, position);
  return &signal_[frame % period() * writer_.layout().frame_bytes() + position];
}

void PatternPackets::stamp(std::byte* to, Pattern::Frame content, std::uint32_t position,
                           std::uint32_t size) const {
  for (std::uint32_t done = 0; done < size;) {
    const std::uint32_t at = position + done;
    const std::uint64_t word = pattern_.word(content, at / kWord) >> (8 * (at % kWord));
    const std::uint32_t bytes = std::min(kWord - at % kWord, size - done);
    std::memcpy(to + done, &word, bytes);
    done += bytes;
  }
}

PatternPackets::Packet PatternPackets::make(std::byte* head, std::uint64_t frame, std::size_t piece,
                                            std::uint64_t epoch) const {
  const HeaderWriter::Piece& part = writer_.pieces()[piece];
  if (part.size == 0) {
    writer_.write({head, writer_.end_packet_bytes()}, frame, piece, epoch);
    return {writer_.end_packet_bytes(), {}, 0};
  }
  const Pattern::Frame content = pattern_.frame(writer_.frame_id(frame));
  const std::uint32_t head_bytes = std::min(longest_head_, writer_.packet_bytes(part));
  const std::uint32_t computed = std::min(head_bytes - writer_.header_bytes(), part.size);
  std::byte* const payload = head + writer_.header_bytes();

  std::memset(head, 0, writer_.header_bytes());
  std::memset(payload + computed, 0, head_bytes - writer_.header_bytes() - computed);
  const std::byte* body = nullptr;
  for (std::uint32_t done = 0; done < computed; done += writer_.run_bytes()) {
    const std::uint32_t position = writer_.position_of(part.position + done);
    const std::uint32_t size = std::min(writer_.run_bytes(), computed - done);
    body = body_at(frame, content, position);
    std::memcpy(payload + done, body, size);
    body += size;
    if (signal_.empty()) stamp(payload + done, content, position, std::min(size, stamped_bytes_));
  }
  writer_.write({head, head_bytes}, frame, piece, epoch);
  const std::uint32_t body_bytes = part.size - computed;
  return {head_bytes, {body, body_bytes}, writer_.packet_bytes(part) - head_bytes - body_bytes};
}

std::uint64_t fresh_epoch() { return static_cast<std::uint64_t>(now().time_since_epoch().count()); }

}  // namespace headrace
