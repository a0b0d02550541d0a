#include "tools/inspect/frame_log.hpp"

#include <bit>

#include "presets/sample.hpp"

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxBreaks = 1U << 16U;

std::vector<ByteRange> intersection(const std::vector<ByteRange>& first,
                                    const std::vector<ByteRange>& second) {
  std::vector<ByteRange> both;
  for (auto one = first.begin(), other = second.begin();
       one != first.end() && other != second.end();) {
    const std::uint64_t start = std::max(one->offset, other->offset);
    const std::uint64_t end = std::min(one->offset + one->size, other->offset + other->size);
    if (start < end) both.push_back({start, end - start});
    ++(end == one->offset + one->size ? one : other);
  }
  return both;
}

}  // namespace

void FrameLog::add(const FrameInfo& frame) {
  ++faults_.frames;
  never_filled_ = previous_ ? intersection(never_filled_, frame.missing) : frame.missing;
  std::uint64_t holes = 0;
  for (const ByteRange& range : frame.missing) holes += range.size;

  const bool continues = previous_ && previous_->restarts == frame.restarts;
  if (continues && previous_holes_ > 0) {
    const ByteRange& hole = previous_->missing.front();
    faults_.hole_bytes += previous_holes_;
    ++faults_.damaged;
    faults_.start_late += hole.offset == 0 && hole.size == previous_holes_ ? 1 : 0;
    faults_.stop_early += hole.offset + hole.size == frame.size ? 1 : 0;
  }
  previous_holes_ = continues ? holes : 0;
  if (!continues) holes_since_complete_.reset();
  if (frame.complete()) {
    faults_.enclosed_hole_bytes += holes_since_complete_.value_or(0);
    holes_since_complete_ = 0;
  } else if (holes_since_complete_) {
    *holes_since_complete_ += holes;
  }
  if (previous_) note_break(*previous_, frame);
  previous_ = frame;
}

void FrameLog::note_break(const FrameInfo& before, const FrameInfo& frame) {
  const Duration wait = frame.received - before.received;
  const bool restart = before.restarts != frame.restarts;
  const std::uint64_t steps = step_ == 0 ? 1 : (frame.id - before.id) / step_;
  if (!restart && steps <= 1) {
    seconds_ += in_seconds(wait);
    ++intervals_;
  } else if (breaks_.size() < kMaxBreaks) {
    breaks_.push_back({restart ? 0 : steps - 1, frame.id, wait});
  }
}

Faults FrameLog::faults() const {
  Faults faults = faults_;
  const std::uint64_t frame_bytes = previous_ ? previous_->size : 0;
  for (const auto& [offset, size] : never_filled_) {
    faults.never_filled += size;
    if (offset > 0 && offset + size < frame_bytes) faults.never_filled_inside += size;
  }

  const double period = intervals_ == 0 ? 0 : seconds_ / static_cast<double>(intervals_);
  ValueCounts<std::pair<std::uint64_t, std::uint64_t>> gaps;  // By length and spacing.
  std::size_t timeless = 0;
  std::uint64_t last_gap = 0;
  for (const auto& [skipped, id, wait] : breaks_) {
    const double seconds = in_seconds(wait);
    if (skipped == 0) {
      const bool paused = period > 0 ? seconds > 2.5 * period : wait >= 200ms;
      faults.restarts_without_pause += paused ? 0 : 1;
    } else if (period <= 0 || seconds < period * (1 + 0.5 * static_cast<double>(skipped))) {
      faults.timeless_missing += static_cast<double>(skipped);
      if (timeless++ > 0) gaps.add({skipped, (id - last_gap) / step_});
      last_gap = id;
    }
  }
  const std::uint64_t alike = gaps.weight(gaps.mode());
  faults.gaps_recur =
      alike >= 3 && fraction(alike, timeless - 1) > 0.7 && std::has_single_bit(gaps.mode().second);
  return faults;
}

}  // namespace headrace::inspect
