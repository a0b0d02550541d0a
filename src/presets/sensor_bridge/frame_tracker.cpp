#include "presets/sensor_bridge/frame_tracker.hpp"

#include <algorithm>
#include <numeric>

#include "core/units.hpp"

namespace headrace::sensor_bridge {
namespace {

constexpr std::size_t kFramesRemembered = 256;
// A packet that is further behind than this, or behind at all after a pause, was not just delayed.
constexpr std::int64_t kLongestDelay = 256;
constexpr Duration kPause = 100ms;
constexpr std::int64_t kLongestLossBeforeZero = 65536;

/// The packets of a frame that precede its last one, `end`.
std::int64_t packets_before(const Write& end, std::uint64_t length, std::uint64_t step) {
  const bool has_data = end.size > 0 && length > 0;
  return static_cast<std::int64_t>(divide_up(length, step)) - (has_data ? 1 : 0);
}

}  // namespace

FrameTracker::FrameTracker(std::uint32_t frame_bytes)
    : frame_bytes_(frame_bytes), padded_bytes_(round_up<std::uint64_t>(frame_bytes, kAlignment)) {}

std::int64_t FrameTracker::lead_of(std::uint32_t sequence) const {
  const auto difference = static_cast<std::uint32_t>(sequence - furthest_ - 1);
  return static_cast<std::int32_t>(difference << 8U) / 256;
}

std::optional<std::int64_t> FrameTracker::unwrap(std::uint32_t sequence, Time time) const {
  if (frames_.empty()) return sequence;
  const std::int64_t lead = lead_of(sequence);
  const std::int64_t unwrapped = furthest_ + 1 + lead;
  // A board that is reset counts from 0 again.
  const bool reset = sequence == 0 && (lead < -kLongestDelay || lead > kLongestLossBeforeZero);
  if (reset || (lead < 0 && time > last_heard_ + kPause) ||
      unwrapped < frames_.front().first - kLongestDelay) {
    return std::nullopt;
  }
  return unwrapped;
}

void FrameTracker::note(std::int64_t sequence, Time time) {
  // One corrupt number far ahead must not make the packets after it look old.
  furthest_ = sequence < furthest_ - kLongestDelay ? sequence : std::max(furthest_, sequence);
  last_heard_ = time;
}

FrameTracker::Frame* FrameTracker::frame_before(std::int64_t sequence) {
  const auto found = std::find_if(frames_.rbegin(), frames_.rend(),
                                  [&](const Frame& frame) { return frame.first <= sequence; });
  return found == frames_.rend() ? nullptr : &*found;
}

std::int64_t FrameTracker::most_packets() const {
  return static_cast<std::int64_t>(divide_up(frame_bytes_, step_ != 0 ? step_ : frame_bytes_)) + 1;
}

FrameTracker::Result FrameTracker::add_data(const Write& write, Time time) {
  const auto sequence = unwrap(write.sequence, time);
  if (!sequence) return {Fate::other_run};
  Frame* frame = frame_before(*sequence);
  std::optional<Result> result = frame != nullptr ? join(*frame, *sequence, write) : std::nullopt;
  const bool within = frame != nullptr && *sequence <= frame->furthest;
  if (!result && within && frame->confirmed) return {Fate::other_run};
  if (!result && !within && (frame != nullptr || frames_.empty())) {
    frame = start_frame(frame, *sequence, write);
    if (frame != nullptr) result = join(*frame, *sequence, write);
  }
  note(*sequence, time);
  return result.value_or(Result{Fate::unplaced});
}

std::optional<FrameTracker::Result> FrameTracker::join(Frame& frame, std::int64_t sequence,
                                                       const Write& write) {
  if (frame.end && sequence >= *frame.end) return std::nullopt;
  const std::uint64_t even_offset = static_cast<std::uint64_t>(sequence - frame.first) * frame.step;
  const std::uint64_t offset = frame.address ? write.address - *frame.address : even_offset;
  const bool even = !frame.uneven && offset == even_offset && write.size <= frame.step;
  const bool in_order = sequence == frame.next_in_order && offset == frame.bytes_in_order;
  if (!even) {
    const bool plausible = offset < padded_bytes_ &&
                           (sequence < frame.next_in_order) == (offset < frame.bytes_in_order) &&
                           static_cast<std::uint64_t>(sequence - frame.first) <= offset;
    if (frame.end || !(in_order || (has_been_uneven_ && plausible))) return std::nullopt;
    has_been_uneven_ = frame.uneven = true;
  }
  // If pages are a whole number of payloads apart, the next frame continues evenly from this one.
  if (offset > padded_bytes_ && !frame.too_long) return std::nullopt;

  frame.address = write.address - offset;
  frame.furthest = std::max(frame.furthest, sequence);
  if (in_order) {
    ++frame.next_in_order;
    frame.bytes_in_order += write.size;
  }
  if (offset >= frame_bytes_ || offset + write.size > padded_bytes_) {
    frame.too_long = true;
    return Result{Fate::too_long, static_cast<std::uint64_t>(frame.id)};
  }
  if (frame.id < 0) return Result{Fate::unplaced};
  return Result{Fate::placed, static_cast<std::uint64_t>(frame.id),
                static_cast<std::uint32_t>(offset)};
}

FrameTracker::Frame* FrameTracker::start_frame(const Frame* previous, std::int64_t sequence,
                                               const Write& write) {
  step_ = std::max<std::uint64_t>(step_, write.size);
  const auto fits = [&](std::uint64_t offset) {
    return offset < frame_bytes_ && offset % step_ == 0 &&
           sequence - static_cast<std::int64_t>(offset / step_) > previous->furthest;
  };
  const auto likely_offset = [&]() -> std::uint64_t {
    if (previous == nullptr) return 0;
    if (previous->end == sequence - 1) {
      learn_page(write.address, write.size);
      return 0;
    }
    if (page_) {
      const Wide distance = Wide{write.address} - *page_;
      const Wide pages = page_stride_ != 0 ? floor_divide(distance, page_stride_) : 0;
      const auto offset = static_cast<std::uint64_t>(distance - pages * page_stride_);
      if (fits(offset)) return offset;
    }
    // On a page that is not known, the frames in between are taken to be of the usual length.
    const std::int64_t packets = usual_packets_ > 0 ? *usual_packets_ : most_packets();
    const std::int64_t next = previous->end ? *previous->end + 1 : previous->first + packets;
    const auto offset = static_cast<std::uint64_t>((sequence - next) % packets) * step_;
    return sequence >= next && fits(offset) ? offset : 0;
  };
  const std::uint64_t offset = likely_offset();
  return insert(previous, {.first = sequence - static_cast<std::int64_t>(offset / step_),
                           .furthest = sequence,
                           .step = offset == 0 ? write.size : step_,
                           .address = write.address - offset});
}

FrameTracker::Frame* FrameTracker::insert(const Frame* previous, Frame frame) {
  if (previous != nullptr) {
    // Ids cannot be taken back, so this counts as few lost frames as the gap allows. The next frame
    // number adds the rest.
    const std::int64_t gap = frame.first - (previous->end ? *previous->end + 1 : previous->first);
    const std::int64_t usual = usual_packets_.value_or(0);
    const std::int64_t frames =
        divide_up(gap, usual > 0 && gap % usual == 0 ? usual : most_packets());
    frame.id = previous->next_id + frames - (previous->end ? 0 : 1);
  }
  frame.next_id = frame.id + 1;
  frame.next_in_order = frame.first;
  const auto next = std::ranges::upper_bound(frames_, frame.first, {}, &Frame::first);
  if (next != frames_.end() && next->id <= frame.id) return nullptr;
  auto index = static_cast<std::size_t>(next - frames_.begin());
  frames_.insert(next, frame);
  if (frames_.size() > kFramesRemembered && index > 0) {
    frames_.pop_front();
    --index;
  }
  return &frames_[index];
}

FrameTracker::Result FrameTracker::add_end(const Write& write, Time time, std::uint64_t length,
                                           std::uint16_t number) {
  const auto sequence = unwrap(write.sequence, time);
  if (!sequence) return {Fate::other_run};
  length = std::min<std::uint64_t>(length, UINT32_MAX);
  Frame* frame = frame_before(*sequence);
  if (frame != nullptr && frame->end > *sequence)
    return {frame->confirmed ? Fate::other_run : Fate::unplaced};
  note(*sequence, time);
  if (frame == nullptr && !frames_.empty()) return {Fate::unplaced};

  const bool known =
      frame != nullptr &&
      (frame->end ? frame->end == sequence
                  : frame->uneven || frame->next_in_order == *sequence ||
                        frame->furthest >= *sequence - packets_before(write, length, frame->step));
  if (!known) {
    // The rest of its frame was lost, is yet to come, or was sent before the relay began.
    const std::uint64_t step = std::max<std::uint64_t>({step_, write.size, 1});
    const std::int64_t before = packets_before(write, length, step);
    const bool joins_here = frame == nullptr && (before > 0 || length == 0);
    const std::int64_t earliest = frame != nullptr ? frame->furthest + 1 : *sequence;
    frame = insert(frame, {.id = joins_here ? -1 : 0,
                           .first = std::max(*sequence - before, earliest),
                           .furthest = *sequence,
                           .step = step});
    if (frame == nullptr) return {Fate::unplaced};
  }
  if (!frame->address && write.size > 0)
    frame->address =
        write.address - static_cast<std::uint64_t>(*sequence - frame->first) * frame->step;
  frame->confirmed = agrees(*frame, *sequence, write, length);
  frame->end = frame->furthest = *sequence;
  follow_number(*frame, number);
  if (frame->confirmed) learn_from(*frame, length);

  const auto id = static_cast<std::uint64_t>(frame->id);
  if (frame->id < 0) return {Fate::unplaced};
  if (length > frame_bytes_) return {Fate::too_long, id};
  if (!frame->confirmed) return {Fate::refuted, id};
  const std::uint64_t offset = write.address - frame->address.value_or(write.address);
  return {Fate::placed, id, write.size > 0 ? static_cast<std::uint32_t>(offset) : 0};
}

bool FrameTracker::agrees(const Frame& frame, std::int64_t sequence, const Write& write,
                          std::uint64_t length) {
  if (frame.furthest > sequence) return false;
  const bool even =
      !frame.uneven && sequence - frame.first == packets_before(write, length, frame.step);
  if (!even && frame.next_in_order != sequence) return false;
  if (!frame.address) return even;
  const std::uint64_t sent =
      even ? static_cast<std::uint64_t>(sequence - frame.first) * frame.step : frame.bytes_in_order;
  if (write.size > 0)
    return write.address - *frame.address == sent && sent < length && length <= sent + write.size;
  return (even || sent - length < kAlignment) && write.address >= *frame.address + length;
}

void FrameTracker::learn_page(std::uint64_t address, std::uint64_t least_stride) {
  const std::uint64_t other = page_.value_or(address);
  page_stride_ = std::gcd(page_stride_, std::max(address, other) - std::min(address, other));
  if (page_stride_ < least_stride) page_stride_ = 0;  // The host has moved its pages.
  page_ = address;
}

void FrameTracker::learn_from(const Frame& frame, std::uint64_t length) {
  const std::int64_t packets = frame.furthest - frame.first + 1;
  usual_packets_ = usual_packets_.value_or(packets) == packets ? packets : 0;
  if (length > frame.step && !frame.uneven) step_ = frame.step;
  if (frame.address) learn_page(*frame.address, length);
}

void FrameTracker::follow_number(Frame& frame, std::uint16_t number) {
  if (numbered_ && frame.furthest <= numbered_->end) return;
  std::int64_t id = frame.id;
  if (numbered_) {
    // Each lost frame took a sequence number at least. A larger step is not a loss.
    const std::int64_t step = static_cast<std::uint16_t>(number - numbered_->number);
    if (step <= frame.first - numbered_->end) id = std::max(id, numbered_->id + step);
    id = std::max(id, numbered_->id + 1);
  }
  frame.next_id = id + 1;
  numbered_ = {id, frame.furthest, number};
}

std::uint32_t FrameTracker::room_after(const Write& write) const {
  const Frame& frame = frames_.back();
  if (frame.end || frame.uneven || frame.furthest != furthest_ || lead_of(write.sequence) != -1 ||
      write.size != frame.step) {
    return 0;
  }
  const auto packets = static_cast<std::uint64_t>(frame.furthest - frame.first + 1);
  return static_cast<std::uint32_t>(std::max(frame_bytes_ / frame.step, packets) - packets);
}

void FrameTracker::advance(std::uint32_t count) {
  Frame& frame = frames_.back();
  if (frame.next_in_order == frame.furthest + 1) {
    frame.next_in_order += count;
    frame.bytes_in_order += count * frame.step;
  }
  furthest_ = frame.furthest += count;
}

}  // namespace headrace::sensor_bridge
