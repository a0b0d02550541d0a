#include "pattern/head_writer.hpp"

#include <algorithm>
#include <array>

#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::uint32_t kWordBytes = Pattern::kWordBytes;
constexpr std::uint32_t kStampBytes = Pattern::kStampWords * kWordBytes;
constexpr std::size_t kMaxHeaderWords = 32;
constexpr std::size_t kPacketsAhead = 16;

void store(std::byte* at, std::uint64_t word) { std::memcpy(at, &word, sizeof word); }

void prefetch_to_write(const std::byte* at) {
#ifdef __x86_64__
  // The built-in only reads here. If another core shares the line, the write would still wait.
  asm("prefetchw (%0)" : : "r"(at));
#else
  __builtin_prefetch(at, 1);
#endif
}

/// A stamp begins at the first whole word of the frame, and a short last payload cuts it off.
void stamp(std::span<std::byte> payload, std::uint32_t position, std::uint64_t base) {
  static_assert(Pattern::kStampWords == 2);
  const std::uint32_t start = -position % kWordBytes;
  const std::uint64_t first = base + (position + start) / kWordBytes;
  if (start + kStampBytes <= payload.size()) [[likely]] {
    store(&payload[start], Pattern::mix(first));
    store(&payload[start + kWordBytes], Pattern::mix(first + 1));
  } else if (start < payload.size()) {
    const std::array words{Pattern::mix(first), Pattern::mix(first + 1)};
    std::memcpy(&payload[start], words.data(), payload.size() - start);
  }
}

}  // namespace

HeadWriter::HeadWriter(const PatternPackets& packets, std::uint64_t epoch)
    : packets_(packets),
      writer_(packets.writer()),
      epoch_(epoch),
      pieces_(writer_.pieces().size() - (writer_.end_packet_bytes() != 0 ? 1 : 0)),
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
  first_frame_.resize(pieces_ * words_);
  for (std::size_t piece = 0; piece < pieces_; ++piece)
    make_header(std::span(first_frame_).subspan(piece * words_, words_), 0, piece);

  make_header(made_, 1, 0);
  const LayoutSpec& spec = writer_.layout().spec();
  for (const auto& [index, field] : writer_.written_fields()) {
    if (!spec.id.fields()[index]) continue;
    counters_.push_back(
        {&field, field.read(std::as_bytes(std::span(made_))) - field.read(first_header(0))});
  }
  // A carry into another field, or a wrap short of a field's width, shows in a very late frame.
  if (predicts_frames({1, 1000, 0x15a3'c96e'71b5})) return;

  only_counters_change_ = false;
  std::erase_if(counters_, [&](const Counter& counter) {
    return pieces_ == 1 ||
           counter.field->read(first_header(0)) == counter.field->read(first_header(1));
  });
  if (!predicts_frames({1, 2, 3, 1000})) first_frame_.clear();
}

bool HeadWriter::predicts_frames(std::initializer_list<std::uint64_t> frames) {
  return std::ranges::all_of(frames, [&](std::uint64_t frame) {
    bool right = begin(frame);
    for (std::size_t piece = 0; right && piece < pieces_; ++piece) right = predicts(piece);
    return right;
  });
}

void HeadWriter::make_header(std::span<std::uint64_t> header, std::uint64_t frame,
                             std::size_t piece) const {
  std::ranges::fill(header, 0);
  writer_.write(std::as_writable_bytes(header), frame, piece, epoch_);
}

[[gnu::always_inline]] inline void HeadWriter::predict_header(std::byte* packet,
                                                              std::size_t piece) const {
  const std::uint64_t* const first = &first_frame_[piece * words_];
  const std::uint64_t* const change = change_.data();
  const std::size_t last = words_ - 1;
  for (std::size_t i = 0; i < last; ++i) store(packet + i * kWordBytes, first[i] ^ change[i]);
  const std::uint64_t payload = load<std::uint64_t>(packet + last * kWordBytes) & payload_bits_;
  store(packet + last * kWordBytes, (first[last] ^ change[last]) | payload);
  for (const Counter& counter : counters_) {
    counter.field->write({packet, words_ * kWordBytes},
                         counter.field->read(first_header(piece)) + counter.change);
  }
  if (const Format* format = writer_.format())
    format->write_counters({packet, writer_.header_bytes()}, writer_.place_of(frame_, piece));
}

bool HeadWriter::predicts(std::size_t piece) {
  make_header(made_, frame_, piece);
  predict_header(std::as_writable_bytes(std::span(predicted_)).data(), piece);
  return predicted_ == made_;
}

bool HeadWriter::begin(std::uint64_t frame) {
  if (first_frame_.empty()) return false;
  frame_ = frame;
  stamp_base_ = Pattern::mix(packets_.pattern().frame(writer_.frame_id(frame)).id);
  if (only_counters_change_) {
    for (Counter& counter : counters_) counter.change = frame * counter.per_frame;
    return true;
  }
  make_header(made_, frame, 0);
  for (std::size_t i = 0; i < words_; ++i) change_[i] = made_[i] ^ first_frame_[i];
  for (Counter& counter : counters_) {
    counter.change =
        counter.field->read(std::as_bytes(std::span(made_))) - counter.field->read(first_header(0));
  }
  const std::size_t last = pieces_ - 1;
  return last == 0 || predicts(last);
}

void HeadWriter::write(std::byte* packet, std::size_t stride, std::size_t piece,
                       std::size_t count) const {
  const std::uint32_t header_bytes = writer_.header_bytes();
  const std::uint32_t run_bytes = writer_.run_bytes();
  const std::uint64_t stamp_base = stamp_base_;
  for (const HeaderWriter::Piece part : writer_.pieces().subspan(piece, count)) {
    if (part.size == 0) [[unlikely]]
      return writer_.write({packet, writer_.end_packet_bytes()}, frame_, piece, epoch_);
    prefetch_to_write(packet + kPacketsAhead * stride);
    prefetch_to_write(packet + kPacketsAhead * stride + header_bytes + kStampBytes - 1);
    predict_header(packet, piece++);
    for (std::uint32_t run = 0; run < part.size; run += run_bytes) {
      stamp({packet + header_bytes + run, part.size - run},
            writer_.position_of(part.position + run), stamp_base);
    }
    packet += stride;
  }
}

}  // namespace headrace
