#include "assemble/frame_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

namespace headrace {
namespace {

constexpr std::size_t kMaxRemembered = 256;
constexpr std::size_t kMaxOutliers = 3;

bool overlaps(const Coverage& coverage, const Fragment& fragment) {
  bool found = false;
  fragment.for_each_range([&](const Fragment& range) {
    found = found || coverage.overlaps(range.position, range.position + range.total_bytes());
  });
  return found;
}

}  // namespace

FrameTable::FrameTable(const AssemblyRules& rules, FrameSink& sink, SenderTable& senders,
                       std::uint32_t first_restarts)
    : rules_(rules),
      sink_(sink),
      senders_(senders),
      first_restarts_(first_restarts),
      step_(static_cast<std::int64_t>(rules.numbering.step)),
      frames_(rules.slots),
      warned_of_field_(rules.agreed_fields.size()) {
  for (OpenFrame& frame : frames_) unused_.push_back(&frame);
}

FrameTable::OpenFrame* FrameTable::find(FrameKey key) {
  if (recent_ != nullptr && recent_->key == key) return recent_;
  if (order_.empty() || order_.back()->key < key) return nullptr;
  OpenFrame* found = *std::ranges::lower_bound(order_, key, {}, &OpenFrame::key);
  return found->key == key ? recent_ = found : nullptr;
}

FrameTable::Fit FrameTable::fit(FrameKey key, const Fragment& fragment, const Silence& silence) {
  if (!last_closed_ || key > *last_closed_) {
    const OpenFrame* frame = find(key);
    if (frame == nullptr) return Fit::free;
    if (overlaps(frame->coverage, fragment)) return Fit::taken;
    const bool stale =
        frame->first.time <= silence.from || frame->latest_packet + rules_.timeout <= silence.until;
    return stale ? Fit::closed_without_it : Fit::free;
  }
  const auto closed = std::ranges::lower_bound(closed_with_holes_, key, {}, &ClosedWithHoles::last);
  if (closed != closed_with_holes_.end() && closed->first <= key &&
      !overlaps(closed->arrived, fragment)) {
    return Fit::closed_without_it;
  }
  const bool recent =
      key.run == last_closed_->run && key.number >= first_number_ &&
      last_closed_->number - key.number <= rules_.window * (step_ != 0 ? step_ : min_step_);
  return recent ? Fit::taken : Fit::too_late;
}

bool FrameTable::agrees(FrameKey key, const Fragment& fragment) {
  const OpenFrame* frame = rules_.agreed_fields.empty() ? nullptr : find(key);
  if (frame == nullptr) return true;
  const std::span values(fragment.kept + rules_.kept_fields, frame->agreed.size());
  const auto [own, theirs] = std::ranges::mismatch(values, frame->agreed);
  if (own == values.end()) return true;
  const auto field = static_cast<std::size_t>(own - values.begin());
  if (warned_of_field_[field]) return false;
  warned_of_field_[field] = true;
  sink_.warn(fmt::format(
      "the packets of frame {} disagree in `{}`: it is {} from {}, and {} from {}. Such frames are "
      "not complete, and the later packets count as malformed; check that the senders are set up "
      "alike, and that their counters are in step",
      frame->id, rules_.agreed_fields[field], *theirs, frame->first.sender.text(), *own,
      fragment.sender.text()));
  return false;
}

FrameTable::OpenFrame& FrameTable::open(FrameKey key, std::uint64_t id, const Fragment& fragment) {
  OpenFrame& frame = *unused_.back();
  unused_.pop_back();
  frame.key = key;
  frame.id = id;
  frame.slot = sink_.open();
  frame.packets = 0;
  frame.first = fragment;
  frame.latest_packet = fragment.time;
  frame.coverage.clear();
  frame.flagged.clear();
  frame.valid_bytes.reset();
  frame.senders = {};
  frame.doubted = false;
  frame.length = rules_.awaits_end ? kUnknownLength : rules_.frame_bytes;
  frame.fields.clear();
  if (!rules_.agreed_fields.empty())
    frame.agreed.assign(fragment.kept + rules_.kept_fields,
                        fragment.kept + rules_.carried_fields());
  order_.insert(std::ranges::upper_bound(order_, key, {}, &OpenFrame::key), &frame);
  recent_ = &frame;
  return frame;
}

void FrameTable::apply_kept_notices(const OpenFrame& frame) {
  std::erase_if(notices_, [&](const KeptNotice& kept) {
    Fragment notice = kept.notice;
    notice.kept = kept.fields.data();
    const bool expired = notice.time + rules_.timeout <= frame.first.time;
    if (!expired && notice.id == frame.id) apply_notice(frame.key, notice);
    return expired || notice.id == frame.id;
  });
}

void FrameTable::fill(OpenFrame& frame, const Fragment& range, Lifetime lifetime) {
  frame.packets += std::uint32_t{range.packets} * range.count;
  const std::uint32_t end = range.position + range.total_bytes();
  frame.coverage.add(range.position, end);
  if (range.flagged && rules_.lists_flagged) frame.flagged.add(range.position, end);
  sink_.place(frame.slot, range, lifetime);
}

bool FrameTable::place(FrameKey key, std::uint64_t id, const Fragment& fragment, SenderIndex sender,
                       Lifetime lifetime, std::uint32_t straddled) {
  OpenFrame* found = find(key);
  OpenFrame& frame = found != nullptr ? *found : open(key, id, fragment);
  frame.latest_packet = std::max(frame.latest_packet, fragment.time);
  frame.senders.placed[sender] = true;
  if (fragment.kind == Fragment::Kind::provisional) frame.first.kind = fragment.kind;
  std::uint32_t lowest = fragment.position;
  fragment.for_each_range([&](const Fragment& range) {
    lowest = std::min(lowest, range.position);
    fill(frame, range, lifetime);
  });
  frame.fields.add(rules_, fragment, std::int64_t{lowest} - straddled);
  if (found == nullptr && !notices_.empty()) apply_kept_notices(frame);
  const bool may_close = found == nullptr || is_full(frame);
  if (unused_.empty()) close_oldest();
  return may_close;
}

void FrameTable::deliver_whole(FrameKey after, const Fragment& payloads) {
  WholeFrames frames(rules_, payloads, last_id_ + rules_.numbering.step,
                     first_restarts_ + after.run);
  const std::int64_t span = frames.count() * step_;
  counts_.complete += frames.count();
  last_closed_ = FrameKey{after.run, after.number + span};
  last_id_ += static_cast<std::uint64_t>(span);
  last_closed_packet_ = payloads.time;
  sink_.deliver_whole(frames, counts_.lost());
}

void FrameTable::limit(FrameKey key, std::uint32_t valid_bytes) {
  if (OpenFrame* frame = find(key))
    frame->valid_bytes = std::min(valid_bytes, frame->valid_bytes.value_or(valid_bytes));
}

void FrameTable::apply_notice(FrameKey key, const Fragment& notice) {
  if (notice.kind != Fragment::Kind::end) return limit(key, notice.position);
  OpenFrame* frame = find(key);
  if (frame == nullptr) return;
  // Two lengths for one frame cannot both be right.
  if (frame->length != kUnknownLength && frame->length != notice.position) limit(key, 0);
  frame->length = notice.position;
  frame->fields.add_end(rules_, notice.kept);
}

void FrameTable::refuse(FrameKey first, FrameKey last) {
  for (OpenFrame* frame : order_) {
    if (first <= frame->key && frame->key <= last) frame->valid_bytes = 0;
  }
}

void FrameTable::set_doubted(FrameKey key, bool doubted) {
  if (OpenFrame* frame = find(key)) frame->doubted = doubted;
}

void FrameTable::note_new_sender(FrameKey key) {
  if (OpenFrame* frame = find(key)) frame->senders.has_new_sender = true;
}

void FrameTable::note_overlap(FrameKey key, SenderIndex sender) {
  if (OpenFrame* frame = find(key)) frame->senders.overlapped[sender] = true;
}

bool FrameTable::is_doubted(FrameKey key) {
  const OpenFrame* frame = find(key);
  return frame != nullptr && frame->doubted;
}

std::optional<Fragment> FrameTable::evict_outlier(FrameKey key, Time clock) {
  OpenFrame* frame = find(key);
  if (frame == nullptr || frame->packets > 1 || clock < frame->latest_packet + rules_.timeout)
    return std::nullopt;
  sink_.discard(frame->slot);
  std::erase(order_, frame);
  unused_.push_back(frame);
  recent_ = nullptr;
  return frame->first;
}

void FrameTable::move_frames(Time since, FrameKey from, FrameKey to) {
  for (OpenFrame* frame : order_) {
    if (frame->key.run == from.run && frame->first.time >= since)
      frame->key = {to.run, frame->key.number - from.number + to.number};
  }
  std::ranges::sort(order_, {}, &OpenFrame::key);
}

void FrameTable::keep_notice(const Fragment& notice) {
  if (notices_.size() == kMaxRemembered) notices_.pop_front();
  const std::size_t fields = notice.kind == Fragment::Kind::end ? rules_.kept_fields : 0;
  notices_.push_back({notice, {notice.kept, notice.kept + fields}});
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

bool FrameTable::oldest_settled(const FrameSenders& senders) const {
  const OpenFrame& frame = *order_.front();
  const bool awaits_notice =
      frame.first.kind == Fragment::Kind::provisional && !frame.valid_bytes && order_.size() == 1;
  return is_full(frame) && !frame.doubted && !awaits_notice &&
         senders_.judge(senders, frame.first.time) == SenderTable::Verdict::trusted;
}

bool FrameTable::oldest_ready(std::optional<FrameKey> slowest, Time clock) const {
  const OpenFrame& frame = *order_.front();
  const bool settled = oldest_settled(frame.senders);
  const bool may_overrun = rules_.may_overrun && order_.size() == 1 && ends_silence(frame);
  if (settled && follows_last(frame.key) && !may_overrun) return true;
  // A settled frame waits only for the unseen one before it.
  if (slowest && oldest_passed_by(*slowest, rules_.window - (settled ? 1 : 0))) return true;
  return clock >= frame.latest_packet + rules_.timeout && !oldest_may_be_outlier();
}

std::optional<FrameTable::FirstFrame> FrameTable::first_frame() const {
  if (order_.empty() || !is_full(*order_.front())) return std::nullopt;
  const OpenFrame& frame = *order_.front();
  const bool continues = last_closed_ && last_closed_->run == frame.key.run;
  // Where steps are uneven, the second frame cannot be known to follow the first either.
  const bool knows_step = step_ != 0 || min_step_ != 0;
  if (continues && knows_step && !ends_silence(frame)) return std::nullopt;
  // A single packet beyond a gap may have a corrupt id, which would make the next frames late.
  if (continues && knows_step && frame.packets == 1) return std::nullopt;
  FrameSenders senders = frame.senders;
  const bool shared_anew =
      std::exchange(senders.has_new_sender, false) && senders.placed.count() > 1;
  if (!oldest_settled(senders)) return std::nullopt;
  const std::int64_t span = order_.back()->key.number - frame.key.number;
  return FirstFrame{frame.key, frame.id, frame.latest_packet, shared_anew,
                    step_ != 0 && span / step_ >= std::ssize(order_)};
}

// An outlier is a lone packet beyond a gap in the ids, whose id may be corrupt. If its frame timed
// out, the stream's next frames would all be late. So it stays open until the stream passes it,
// other packets support it, or `evict_outlier` drops it.
bool FrameTable::oldest_may_be_outlier() const {
  const OpenFrame& oldest = *order_.front();
  if (!last_closed_ || last_closed_->run != order_.back()->key.run) return false;
  // The stream may have come up to an outlier from before a silence, and will send that frame next.
  if (follows_last(oldest.key)) {
    return order_.size() == 1 && oldest.packets == 1 && !is_full(oldest) &&
           last_closed_packet_ >= oldest.latest_packet + rules_.timeout;
  }
  // A frame of one packet is always alone, so a gap of one or two before it is taken for a loss,
  // and so is any gap that came with a silence.
  const bool small_gap = step_ == 0 || (oldest.key.number - last_closed_->number) / step_ <= 3;
  const Time plausible = last_closed_packet_ + (small_gap ? 0ns : rules_.timeout);
  if (is_full(oldest) && (!oldest.doubted || oldest.latest_packet >= plausible)) return false;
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

  if (frame.length == kUnknownLength) frame.fields.add_end(rules_, nullptr);
  const std::uint32_t length = std::min(frame.length, rules_.frame_bytes);
  FrameInfo info{last_id_, first_restarts_ + frame.key.run,  frame.first.time, length, {},
                 {},       frame.fields.take(rules_, length)};
  if (!is_full(frame)) remember({frame.key, frame.key, frame.coverage});
  drop_invalid_bytes(frame);
  if (is_full(frame)) {
    ++counts_.complete;
  } else {
    ++counts_.incomplete;
    fullest_incomplete_ = std::max(fullest_incomplete_, frame.coverage.bytes());
    if (rules_.incomplete == Incomplete::discard) {
      ++counts_.discarded;
      sink_.discard(frame.slot);
      return;
    }
    frame.coverage.truncate(length);
    info.missing = frame.coverage.holes(length, rules_.element_bytes);
    // Only the end notice may be lacking.
    if (info.missing.empty()) info.missing.push_back({length, 0});
  }
  frame.flagged.append_to(info.fields);
  sink_.deliver(frame.slot, std::move(info), counts_.lost());
}

void FrameTable::drop_invalid_bytes(OpenFrame& frame) {
  if (senders_.judge(frame.senders, frame.first.time) >= SenderTable::Verdict::unverified) {
    senders_.warn_of(frame.senders.placed);
    frame.valid_bytes = 0;
  }
  if (frame.valid_bytes) frame.coverage.truncate(*frame.valid_bytes);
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
