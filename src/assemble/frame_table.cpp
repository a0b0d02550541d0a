#include "assemble/frame_table.hpp"

#include <algorithm>

namespace headrace {
namespace {

constexpr std::size_t kMaxRemembered = 256;
constexpr std::size_t kMaxOutliers = 3;

}  // namespace

FrameTable::FrameTable(const AssemblyRules& rules, FrameSink& sink)
    : rules_(rules),
      sink_(sink),
      step_(static_cast<std::int64_t>(rules.numbering.step)),
      frames_(rules.slots) {
  for (OpenFrame& frame : frames_) unused_.push_back(&frame);
}

FrameTable::OpenFrame* FrameTable::find(FrameKey key) {
  if (recent_ != nullptr && recent_->key == key) return recent_;
  if (order_.empty() || order_.back()->key < key) return nullptr;
  OpenFrame* found = *std::ranges::lower_bound(order_, key, {}, &OpenFrame::key);
  return found->key == key ? recent_ = found : nullptr;
}

FrameTable::Fit FrameTable::fit(FrameKey key, const Fragment& fragment) {
  const std::uint32_t end = fragment.position + fragment.total_bytes();
  if (!last_closed_ || key > *last_closed_) {
    const OpenFrame* frame = find(key);
    return frame != nullptr && frame->coverage.overlaps(fragment.position, end) ? Fit::taken
                                                                                : Fit::free;
  }
  const auto closed = std::ranges::lower_bound(closed_with_holes_, key, {}, &ClosedWithHoles::last);
  if (closed != closed_with_holes_.end() && closed->first <= key &&
      !closed->arrived.overlaps(fragment.position, end)) {
    return Fit::closed_without_it;
  }
  const bool recent =
      key.run == last_closed_->run && key.number >= first_number_ &&
      last_closed_->number - key.number <= rules_.window * (step_ != 0 ? step_ : min_step_);
  return recent ? Fit::taken : Fit::too_late;
}

FrameTable::OpenFrame& FrameTable::open(FrameKey key, std::uint64_t id, Time time) {
  OpenFrame& frame = *unused_.back();
  unused_.pop_back();
  frame.key = key;
  frame.id = id;
  frame.slot = sink_.open();
  frame.packets = 0;
  frame.first_packet = frame.latest_packet = time;
  frame.coverage.clear();
  frame.flagged.clear();
  order_.insert(std::ranges::upper_bound(order_, key, {}, &OpenFrame::key), &frame);
  recent_ = &frame;
  return frame;
}

bool FrameTable::place(FrameKey key, std::uint64_t id, const Fragment& fragment,
                       Lifetime lifetime) {
  OpenFrame* found = find(key);
  OpenFrame& frame = found != nullptr ? *found : open(key, id, fragment.time);
  if (rules_.kept_fields > 0 && (found == nullptr || fragment.position < frame.kept_from)) {
    frame.kept.assign(fragment.kept, fragment.kept + rules_.kept_fields);
    frame.kept_from = fragment.position;
  }
  frame.packets += fragment.count;
  frame.latest_packet = std::max(frame.latest_packet, fragment.time);
  frame.coverage.add(fragment.position, fragment.position + fragment.total_bytes());
  if (fragment.flagged && rules_.lists_flagged)
    frame.flagged.add(fragment.position, fragment.position + fragment.total_bytes());
  sink_.place(frame.slot, fragment, lifetime);
  const bool may_close = found == nullptr || frame.coverage.bytes() == rules_.frame_bytes;
  if (unused_.empty()) close_oldest();
  return may_close;
}

bool FrameTable::follows_last(FrameKey key) const {
  if (!last_closed_ || last_closed_->run != key.run) return false;
  return (key.number - last_closed_->number) / 2 < (step_ != 0 ? step_ : min_step_);
}

bool FrameTable::oldest_passed_by(FrameKey slowest, std::uint32_t frames) const {
  const FrameKey oldest = order_.front()->key;
  if (slowest.run != oldest.run) return slowest.run > oldest.run;
  if (step_ == 0) return order_.size() > frames && order_[frames]->key <= slowest;
  return slowest.number >= oldest.number + frames * step_;
}

bool FrameTable::oldest_ready(std::optional<FrameKey> slowest, Time clock) const {
  const OpenFrame& frame = *order_.front();
  const bool complete = frame.coverage.bytes() == rules_.frame_bytes;
  const bool next_in_order = follows_last(frame.key);
  if (complete && next_in_order) return true;
  // A complete frame waits only for the unseen one before it.
  if (slowest && oldest_passed_by(*slowest, rules_.window - (complete ? 1 : 0))) return true;
  return clock >= frame.latest_packet + rules_.timeout && !oldest_may_be_outlier();
}

// An outlier is a lone packet beyond a gap in the ids, whose id may be corrupt. If its frame timed
// out, the stream's next frames would all be late. So it stays open until the stream passes it, or
// until other packets support it.
bool FrameTable::oldest_may_be_outlier() const {
  const OpenFrame& oldest = *order_.front();
  if (!last_closed_ || last_closed_->run != oldest.key.run || follows_last(oldest.key))
    return false;
  // A frame of one packet is always alone, so a gap of one or two before it is taken for a loss.
  const bool complete = oldest.coverage.bytes() == rules_.frame_bytes;
  const bool small_gap = step_ == 0 || (oldest.key.number - last_closed_->number) / step_ <= 3;
  if (complete && small_gap && oldest.latest_packet >= last_closed_packet_) return false;
  const auto neighbours = [&](const OpenFrame* first, const OpenFrame* second) {
    return second->key.number - first->key.number <= std::max(step_, min_step_);
  };
  return order_.size() <= kMaxOutliers &&
         std::ranges::all_of(order_, [](const OpenFrame* frame) { return frame->packets == 1; }) &&
         std::ranges::adjacent_find(order_, neighbours) == order_.end();
}

void FrameTable::close_ready(std::optional<FrameKey> slowest, Time clock) {
  while (!order_.empty() && oldest_ready(slowest, clock)) close_oldest();
}

void FrameTable::close_all() {
  while (!order_.empty()) close_oldest();
}

void FrameTable::close_oldest() {
  OpenFrame& frame = *order_.front();
  order_.pop_front();
  unused_.push_back(&frame);
  if (recent_ == &frame) recent_ = nullptr;

  if (last_closed_ && last_closed_->run == frame.key.run) {
    const std::int64_t before = last_closed_->number;
    const std::int64_t gap = frame.key.number - before;
    last_id_ += static_cast<std::uint64_t>(gap);
    if (step_ == 0) {
      min_step_ = min_step_ == 0 ? gap : std::min(min_step_, gap);
    } else if (gap / step_ > 1) {
      counts_.missing += missing_before(last_id_, gap);
      remember({{frame.key.run, before + 1}, {frame.key.run, frame.key.number - 1}, {}});
    }
  } else {
    last_id_ = frame.id;
    first_number_ = frame.key.number;
  }
  last_closed_ = frame.key;
  last_closed_packet_ = frame.latest_packet;

  FrameInfo info{last_id_, frame.key.run,        frame.first_packet, rules_.frame_bytes, {},
                 {},       std::move(frame.kept)};
  if (frame.coverage.bytes() == rules_.frame_bytes) {
    ++counts_.complete;
  } else {
    ++counts_.incomplete;
    fullest_incomplete_ = std::max(fullest_incomplete_, frame.coverage.bytes());
    remember({frame.key, frame.key, frame.coverage});
    if (rules_.incomplete == Incomplete::discard) {
      ++counts_.discarded;
      sink_.discard(frame.slot);
      return;
    }
    info.missing = frame.coverage.holes(rules_.frame_bytes, rules_.element_bytes);
  }
  frame.flagged.append_to(info.fields);
  sink_.deliver(frame.slot, std::move(info), counts_.lost());
}

void FrameTable::skip_id(std::uint64_t id) {
  if (std::ranges::count(skipped_ids_, id) > 0) return;
  if (skipped_ids_.size() == kMaxRemembered) skipped_ids_.pop_front();
  skipped_ids_.push_back(id);
}

std::uint64_t FrameTable::missing_before(std::uint64_t id, std::int64_t gap) {
  const std::uint64_t skipped = std::erase_if(skipped_ids_, [&](std::uint64_t other) {
    const std::int64_t before = rules_.numbering.distance(other, rules_.numbering.wrap(id));
    return before > 0 && before < gap && before % step_ == 0;
  });
  const auto ids = static_cast<std::uint64_t>(gap / step_ - 1);
  return ids - std::min(ids, skipped);
}

void FrameTable::remember(ClosedWithHoles closed) {
  if (closed_with_holes_.size() == kMaxRemembered) closed_with_holes_.pop_front();
  closed_with_holes_.push_back(std::move(closed));
}

}  // namespace headrace
