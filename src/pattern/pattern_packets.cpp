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
  pattern_ = {writer_.payload_bytes(), fields_end - writer_.header_bytes(),
              numbering.counts == Numbering::Counts::frames ? numbering.period : 0, big_endian};
  // A stamp starts at the next whole word.
  longest_head_ = std::min(fields_end + (Pattern::kStampWords + 1) * kWord,
                           writer_.packet_bytes(writer_.pieces().front()));
}

PatternPackets::Packet PatternPackets::make(std::byte* head, std::uint64_t frame, std::size_t piece,
                                            std::uint64_t epoch) const {
  const HeaderWriter::Piece& part = writer_.pieces()[piece];
  const Pattern::Frame content = pattern_.frame(writer_.frame_id(frame));
  const std::uint32_t head_bytes = std::min(longest_head_, writer_.packet_bytes(part));
  const std::uint32_t computed = std::min(head_bytes - writer_.header_bytes(), part.size);

  std::memset(head, 0, head_bytes);
  const std::byte* body = cycle_.at(content, part.position + computed);
  if (!signal_.empty()) {
    const std::byte* const payload =
        &signal_[frame % period() * writer_.layout().frame_bytes() + part.position];
    std::memcpy(head + writer_.header_bytes(), payload, computed);
    body = payload + computed;
  }
  for (std::uint32_t done = 0; signal_.empty() && done < computed;) {
    const std::uint32_t at = part.position + done;
    const std::uint64_t word = pattern_.word(content, at / kWord) >> (8 * (at % kWord));
    const std::uint32_t bytes = std::min(kWord - at % kWord, computed - done);
    std::memcpy(head + writer_.header_bytes() + done, &word, bytes);
    done += bytes;
  }
  writer_.write({head, head_bytes}, frame, piece, epoch);
  const std::uint32_t body_bytes = part.size - computed;
  return {head_bytes, {body, body_bytes}, writer_.packet_bytes(part) - head_bytes - body_bytes};
}

std::uint64_t fresh_epoch() { return static_cast<std::uint64_t>(now().time_since_epoch().count()); }

}  // namespace headrace
