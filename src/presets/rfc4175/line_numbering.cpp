#include "presets/rfc4175/line_numbering.hpp"

namespace headrace::rtp {

void LineNumbering::learn(const Segment& segment, std::optional<std::uint32_t> line_before) {
  second_field_seen_ |= segment.second_field;
  if ((segment.line % 2 == 1) != segment.second_field) {
    known_ = Within::field;
    return;
  }
  // A second field that begins with line 1 is taken to have lost nothing. If it has, the next line
  // will show that, and the field would have been incomplete anyway.
  if (!known_ && segment.second_field && segment.line == 1) known_ = Within::picture;
  // Progressive video may send its lines in any order, so only a second field reopens the question.
  const bool skips = line_before && segment.line == *line_before + 2;
  if (known_ ? skips && second_field_seen_ : skips || segment.line >= rows_)
    known_ = Within::picture;
}

bool LineNumbering::follow(const Header& header) {
  const bool same_field = field_id_ == header.field_id();
  // Some senders leave the upper half of the sequence number at 0.
  const auto sequence = static_cast<std::uint16_t>(header.sequence);
  const bool next = same_field && sequence == static_cast<std::uint16_t>(sequence_ + 1);
  const bool halved = known_ == Within::picture;
  if (!known_) known_ = adopted_;
  for (std::size_t i = 0; i < header.count(); ++i) {
    const Segment segment = header[i];
    learn(segment, next || i > 0 ? std::optional(line_) : std::nullopt);
    line_ = segment.line;
  }
  past_line_0_ &= same_field;
  const bool misplaced = past_line_0_ && halved != (known_ == Within::picture);
  past_line_0_ |= line_ > 0;
  field_id_ = header.field_id();
  sequence_ = sequence;
  return !misplaced;
}

}  // namespace headrace::rtp
