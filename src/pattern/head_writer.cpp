#include "pattern/head_writer.hpp"

#include <algorithm>

#include "core/units.hpp"

namespace headrace {

HeadWriter::HeadWriter(const PatternPackets& packets, std::uint64_t epoch)
    : packets_(packets),
      epoch_(epoch),
      words_(divide_up(packets.writer().header_bytes(), Pattern::kWordBytes)) {
  const HeaderWriter& writer = packets.writer();
  const auto has_whole_stamp = [&](const HeaderWriter::Piece& piece) {
    const std::uint32_t run = std::min(piece.size, writer.run_bytes());
    return (run == piece.size || run % Pattern::kWordBytes == 0) &&
           writer.position_of(piece.position) % Pattern::kWordBytes == 0 &&
           run >= Pattern::kStampWords * Pattern::kWordBytes;
  };
  if (packets.plays_signal() || packets.pattern().header_bytes != 0 || words_ > kMaxWords ||
      !std::ranges::all_of(writer.pieces(), has_whole_stamp)) {
    return;
  }
  for (std::size_t piece = 0; piece < writer.pieces().size(); ++piece)
    first_frame_.push_back(header_of(0, piece));
  for (const std::uint64_t frame : {1U, 2U, 3U, 1000U}) {
    bool right = begin(frame);
    for (std::size_t piece = 0; right && piece < first_frame_.size(); ++piece)
      right = predicted(piece) == header_of(frame, piece);
    if (!right) first_frame_.clear();
  }
}

HeadWriter::Header HeadWriter::header_of(std::uint64_t frame, std::size_t piece) const {
  Header header{};
  packets_.writer().write(std::as_writable_bytes(std::span(header)), frame, piece, epoch_);
  return header;
}

HeadWriter::Header HeadWriter::predicted(std::size_t piece) const {
  Header header{};
  std::ranges::transform(first_frame_[piece], change_, header.begin(), std::bit_xor<>());
  return header;
}

bool HeadWriter::begin(std::uint64_t frame) {
  if (first_frame_.empty()) return false;
  std::ranges::transform(header_of(frame, 0), first_frame_[0], change_.begin(), std::bit_xor<>());
  stamp_base_ = Pattern::mix(packets_.pattern().frame(packets_.writer().frame_id(frame)).id);
  const std::size_t last = first_frame_.size() - 1;
  return predicted(last) == header_of(frame, last);
}

void HeadWriter::write(std::byte* packet, std::size_t piece) const {
  const HeaderWriter& writer = packets_.writer();
  // The header's last word may overlap the stamp, so the stamp is written second.
  for (std::size_t i = 0; i < words_; ++i) {
    const std::uint64_t word = first_frame_[piece][i] ^ change_[i];
    std::memcpy(packet + i * sizeof word, &word, sizeof word);
  }
  const HeaderWriter::Piece& part = writer.pieces()[piece];
  for (std::uint32_t run = 0; run < part.size; run += writer.run_bytes()) {
    const std::uint64_t first =
        stamp_base_ + writer.position_of(part.position + run) / Pattern::kWordBytes;
    for (std::size_t i = 0; i < Pattern::kStampWords; ++i) {
      const std::uint64_t word = Pattern::mix(first + i);
      std::memcpy(packet + writer.header_bytes() + run + i * sizeof word, &word, sizeof word);
    }
  }
}

}  // namespace headrace
