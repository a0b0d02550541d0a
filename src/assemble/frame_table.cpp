#include "assemble/frame_table.hpp"

#include <algorithm>

namespace headrace {
namespace {

constexpr std::size_t kLacksRemembered = 256;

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
  if (last_closed_ && key <= *last_closed_) {
    const std::int64_t age = last_closed_->number - key.number;
    const bool known_whole = key.run == last_closed_->run && key.number >= first_number_ &&
                             age <= rules_.window * (step_ != 0 ? step_ : least_step_) &&
                             !closed_lacking(key);
    return known_whole ? Fit::taken : Fit::too_late;
  }
  const OpenFrame* frame = find(key);
  return frame != nullptr &&
                 frame->coverage.overlaps(fragment.position, fragment.position + fragment.size)
             ? Fit::taken
             : Fit::free;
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
  order_.insert(std::ranges::upper_bound(order_, key, {}, &OpenFrame::key), &frame);
  recent_ = &frame;
  return frame;
}

bool FrameTable::place(FrameKey key, std::uint64_t id, const Fragment& fragment,
                       Lifetime lifetime) {
  OpenFrame* found = find(key);
  OpenFrame& frame = found != nullptr ? *found : open(key, id, fragment.time);
  ++frame.packets;
  frame.latest_packet = std::max(frame.latest_packet, fragment.time);
  frame.coverage.add(fragment.position, fragment.position + fragment.size);
  sink_.place(frame.slot, fragment, lifetime);
  const bool news = found == nullptr || frame.coverage.bytes() == rules_.frame_bytes;
  if (unused_.empty()) close_oldest();
  return news;
}

bool FrameTable::follows_last(FrameKey key) const {
  if (!last_closed_ || last_closed_->run != key.run) return false;
  return (key.number - last_closed_->number) / 2 < (step_ != 0 ? step_ : least_step_);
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
  // Timing out one packet beyond a gap would make a slow stream's next frames late.
  const bool lone_packet = !complete && !next_in_order && frame.packets == 1 &&
                           order_.size() == 1 && last_closed_ && last_closed_->run == frame.key.run;
  return !lone_packet && clock >= frame.latest_packet + rules_.timeout;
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
    const std::int64_t gap = frame.key.number - last_closed_->number;
    last_id_ += static_cast<std::uint64_t>(gap);
    if (step_ == 0) {
      least_step_ = least_step_ == 0 ? gap : std::min(least_step_, gap);
    } else if (gap / step_ > 1) {
      counts_.missing += static_cast<std::uint64_t>(gap / step_ - 1);
      remember_lack({frame.key.run, last_closed_->number + 1},
                    {frame.key.run, frame.key.number - 1});
    }
  } else {
    last_id_ = frame.id;
    first_number_ = frame.key.number;
  }
  last_closed_ = frame.key;

  FrameInfo info{last_id_, frame.key.run, frame.first_packet, rules_.frame_bytes, {}, {}};
  if (frame.coverage.bytes() == rules_.frame_bytes) {
    ++counts_.complete;
  } else {
    ++counts_.incomplete;
    fullest_incomplete_ = std::max(fullest_incomplete_, frame.coverage.bytes());
    remember_lack(frame.key, frame.key);
    if (rules_.incomplete == Incomplete::discard) {
      ++counts_.discarded;
      sink_.discard(frame.slot);
      return;
    }
    info.missing = frame.coverage.holes(rules_.frame_bytes, rules_.element_bytes);
  }
  sink_.deliver(frame.slot, std::move(info), counts_.lost());
}

void FrameTable::remember_lack(FrameKey first, FrameKey last) {
  if (lacks_.size() == kLacksRemembered) lacks_.pop_front();
  lacks_.push_back({first, last});
}

bool FrameTable::closed_lacking(FrameKey key) const {
  const auto lack = std::ranges::lower_bound(lacks_, key, {}, &Lack::last);
  return lack != lacks_.end() && lack->first <= key;
}

}  // namespace headrace
