#include "pattern/head_writer.hpp"

#include <algorithm>
#include <array>

#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::uint32_t kWordBytes = Pattern::kWordBytes;
constexpr std::uint32_t kStampBytes = Pattern::kStampWords * kWordBytes;
constexpr std::size_t kMaxHeaderWords = 32;

void store(std::byte* at, std::uint64_t word) { std::memcpy(at, &word, sizeof word); }

}  // namespace

HeadWriter::HeadWriter(const PatternPackets& packets, std::uint64_t epoch)
    : packets_(packets),
      writer_(packets.writer()),
      epoch_(epoch),
      words_(std::max(divide_up(writer_.header_bytes(), kWordBytes), 1U)),
      payload_bits_(writer_.header_bytes() == words_ * kWordBytes
                        ? 0
                        : ~std::uint64_t{0} << (8 * (writer_.header_bytes() % kWordBytes))),
      change_(words_),
      made_(words_),
      predicted_(words_) {
  if (packets.plays_signal() || packets.pattern().header_bytes != 0 || words_ > kMaxHeaderWords ||
      writer_.run_bytes() < kStampBytes + kWordBytes) {
    return;
  }
  const std::size_t pieces = writer_.pieces().size();
  first_frame_.resize(pieces * words_);
  for (std::size_t piece = 0; piece < pieces; ++piece)
    make_header(std::span(first_frame_).subspan(piece * words_, words_), 0, piece);

  const LayoutSpec& spec = writer_.layout().spec();
  for (const std::size_t index : writer_.layout().fields_in_use()) {
    const Field& field = spec.fields[index];
    if (spec.id.fields()[index] && pieces > 1 &&
        field.read(first_header(0)) != field.read(first_header(1))) {
      counters_.push_back({&field});
    }
  }
  for (const std::uint64_t frame : {1U, 2U, 3U, 1000U}) {
    bool right = begin(frame);
    for (std::size_t piece = 0; right && piece < pieces; ++piece) right = predicts(piece);
    if (!right) first_frame_.clear();
  }
}

void HeadWriter::make_header(std::span<std::uint64_t> header, std::uint64_t frame,
                             std::size_t piece) const {
  std::ranges::fill(header, 0);
  writer_.write(std::as_writable_bytes(header), frame, piece, epoch_);
}

void HeadWriter::predict_header(std::byte* packet, std::size_t piece) const {
  const std::uint64_t* const first = &first_frame_[piece * words_];
  const std::uint64_t* const change = change_.data();
  const std::size_t last = words_ - 1;
  for (std::size_t i = 0; i < last; ++i) store(packet + i * kWordBytes, first[i] ^ change[i]);
  const std::uint64_t payload = load<std::uint64_t>(packet + last * kWordBytes) & payload_bits_;
  store(packet + last * kWordBytes, (first[last] ^ change[last]) | payload);
  for (const auto& [field, by] : counters_)
    field->write({packet, words_ * kWordBytes}, field->read(first_header(piece)) + by);
  writer_.write_counters({packet, writer_.header_bytes()}, frame_, writer_.pieces()[piece]);
}

bool HeadWriter::predicts(std::size_t piece) {
  make_header(made_, frame_, piece);
  predict_header(std::as_writable_bytes(std::span(predicted_)).data(), piece);
  return predicted_ == made_;
}

bool HeadWriter::begin(std::uint64_t frame) {
  if (first_frame_.empty()) return false;
  frame_ = frame;
  make_header(made_, frame, 0);
  for (std::size_t i = 0; i < words_; ++i) change_[i] = made_[i] ^ first_frame_[i];
  for (auto& [field, by] : counters_)
    by = field->read(std::as_bytes(std::span(made_))) - field->read(first_header(0));
  stamp_base_ = Pattern::mix(packets_.pattern().frame(writer_.frame_id(frame)).id);
  const std::size_t last = writer_.pieces().size() - 1;
  return last == 0 || predicts(last);
}

void HeadWriter::write(std::byte* packet, std::size_t piece) const {
  predict_header(packet, piece);
  const HeaderWriter::Piece part = writer_.pieces()[piece];
  const std::uint32_t run_bytes = writer_.run_bytes();
  for (std::uint32_t run = 0; run < part.size; run += run_bytes) {
    // A stamp begins at the first whole word of the frame, and a short last payload cuts it off.
    const std::uint32_t position = writer_.position_of(part.position + run);
    const std::uint32_t start = run + -position % kWordBytes;
    const std::uint64_t first = stamp_base_ + divide_up(position, kWordBytes);
    std::byte* const to = packet + writer_.header_bytes() + start;
    static_assert(Pattern::kStampWords == 2);
    const std::array stamp{Pattern::mix(first), Pattern::mix(first + 1)};
    if (start + kStampBytes <= part.size) {
      store(to, stamp[0]);
      store(to + kWordBytes, stamp[1]);
    } else if (start < part.size) {
      std::memcpy(to, stamp.data(), part.size - start);
    }
  }
}

}  // namespace headrace
