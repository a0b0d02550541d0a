#include "engine/work_scheduler.hpp"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/polling.hpp"
#include "core/scattered_bytes.hpp"
#include "memory/trace.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

// Work is collected for up to this long while the back end is busy or packets keep coming, because
// each submission to a GPU costs some tens of microseconds.
constexpr Duration kMaxSubmitDelay = 60us;
// The pool does not notify the engine's doorbell when memory comes back, so the engine polls it.
constexpr Duration kPoolPollTime = 2ms;
// A GPU does not notify the engine when its work is done, so the engine polls that too.
constexpr Duration kPollTime = 50us;
// A batch that is not full is usually done in less time than a sleep takes, so the engine stays
// awake for this long after sealing one.
constexpr Duration kAwakeTime = 60us;
// With one more frame's meta, this is still within what the protocol allows a batch.
constexpr std::size_t kMetaBytesInABatch = kMostMetaInABatch / 2;
constexpr std::size_t kSparseFramesInABatch = 1024;

}  // namespace

WorkScheduler::WorkScheduler(const Options& options, std::unique_ptr<Backend> backend)
    : options_(options),
      frame_bytes_(options.builder.chain.input_bytes()),
      backend_(std::move(backend)),
      builder_(make_batch_builder(options.builder, backend_->processor())),
      free_slots_(options.slots),
      work_bytes_(backend_->work_bytes()) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

SlotIndex WorkScheduler::open() {
  if (free_slots_.empty()) submit();
  const SlotIndex slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void WorkScheduler::make_room() {
  if (work_.full()) submit();
}

void WorkScheduler::place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) {
  if (fragment.residence == Residence::scattered) return place_pieces(slot, fragment, lifetime);
  if (work_.full() || work_.placed_bytes >= work_bytes_) submit();
  work_.place(slot, fragment, lifetime == Lifetime::call);
}

void WorkScheduler::place_pieces(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) {
  Fragment piece = fragment;
  piece.residence = Residence::external;
  piece.count = 1;
  for (std::size_t i = 0; i < fragment.count; ++i) {
    ScatteredBytes::for_each_piece(fragment.data + i * fragment.stride, fragment.size,
                                   [&](Bytes bytes) {
                                     piece.data = bytes.data();
                                     piece.size = static_cast<std::uint16_t>(bytes.size());
                                     place(slot, piece, lifetime);
                                     piece.position += piece.size;
                                   });
  }
}

void WorkScheduler::fetch(const Fragment& fragment, std::byte* to) {
  if (fragment.residence == Residence::device) return gpu::copy(to, fragment.data, fragment.size);
  if (fragment.residence != Residence::scattered) return FrameSink::fetch(fragment, to);
  ScatteredBytes::for_each_piece(fragment.data, fragment.size,
                                 [&](Bytes piece) { to = std::ranges::copy(piece, to).out; });
}

void WorkScheduler::warn(const std::string& message) { log::warn("{}", message); }

void WorkScheduler::discard(SlotIndex slot) { closed_slots_.push_back(slot); }

void WorkScheduler::deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) {
  if (filling_.frames.empty()) begin_batch();
  std::byte* const to = room_.data();
  room_ = room_.subspan(frame_bytes_);
  make_room();
  work_.finishes.push_back({slot, to});
  closed_slots_.push_back(slot);
  for (const ByteRange& hole : frame.missing) {
    make_room();
    work_.holes.push_back({to + hole.offset, static_cast<std::uint32_t>(hole.size)});
  }
  if (frame.size < frame_bytes_) {
    make_room();
    work_.holes.push_back({to + frame.size, static_cast<std::uint32_t>(frame_bytes_ - frame.size)});
    frame.size = frame_bytes_;
  }
  const std::size_t kept_fields = options_.builder.chain.kept_fields;
  const bool full = options_.flags_go_on && frame.fields.size() > kept_fields &&
                    !add_meta(high_gain_.extract(frame, kept_fields));
  filling_.frames.push_back(std::move(frame));
  filling_.lost_before.push_back(lost_before);
  if (room_.empty() || full) seal_batch();
}

bool WorkScheduler::add_meta(std::string meta) {
  meta_bytes_ += meta.size();
  filling_.meta.resize(filling_.frames.size());
  filling_.meta.push_back(std::move(meta));
  return meta_bytes_ < kMetaBytesInABatch;
}

void WorkScheduler::deliver_finished(FrameBurst burst) {
  const std::byte* from = burst.data.get();
  for (std::size_t next = 0; next < burst.frames.size();) {
    if (filling_.frames.empty()) begin_batch();
    std::size_t bytes = 0;
    bool full = false;
    for (; next < burst.frames.size() && !full; ++next) {
      bytes += burst.frames[next].size;
      full = !burst.meta.empty() && !add_meta(std::move(burst.meta[next]));
      filling_.frames.push_back(std::move(burst.frames[next]));
      filling_.lost_before.push_back(burst.lost_before[next]);
      // Sparse frames are mostly far smaller than the room that the largest needs.
      full |= room_.size() - bytes < frame_bytes_ ||
              filling_.frames.size() ==
                  std::max<std::size_t>(options_.builder.batch, kSparseFramesInABatch);
    }
    if (bytes > 0) work_.frame_copies.push_back({from, room_.data(), bytes});
    work_.placed_bytes += bytes;
    from += bytes;
    room_ = room_.subspan(bytes);
    if (full) seal_batch();
    if (work_.placed_bytes >= work_bytes_ && next < burst.frames.size()) submit();
  }
  after_work_.bursts.push_back(std::move(burst.data));
  if (work_.placed_bytes >= work_bytes_) submit();
}

// The frames move together, so the back end's lists have no entry for each.
void WorkScheduler::deliver_whole(const WholeFrames& frames, std::uint64_t lost_before) {
  const auto slots_for = [&](std::size_t count) {
    return divide_up(count * frame_bytes_, BackendSpec::slot_bytes_for(frame_bytes_));
  };
  // Scattered payloads may need several submissions, which joined slots do not outlast.
  if (frames.count() == 1 || slots_for(frames.count()) > options_.joined_slots ||
      frames.payloads(0, 1).residence == Residence::scattered)
    return FrameSink::deliver_whole(frames, lost_before);
  for (std::size_t first = 0, count = 0; first < frames.count(); first += count) {
    if (filling_.frames.empty()) begin_batch();
    count = std::min(frames.count() - first, room_.size() / frame_bytes_);
    if (work_.full() || joined_slots_used_ + slots_for(count) > options_.joined_slots) submit();
    const auto slot = static_cast<SlotIndex>(options_.slots + joined_slots_used_);
    joined_slots_used_ += slots_for(count);
    work_.place(slot, frames.payloads(first, count), false);
    work_.finishes.push_back({slot, room_.data(), static_cast<std::uint32_t>(count)});
    room_ = room_.subspan(count * frame_bytes_);
    for (std::size_t frame = first; frame < first + count; ++frame)
      filling_.frames.push_back(frames.info(frame));
    filling_.lost_before.resize(filling_.frames.size(), lost_before);
    if (room_.empty()) seal_batch();
  }
}

void WorkScheduler::note_stall() {
  if (!builder_->starved()) return;
  if (abandoned_) fail("the outputs stopped taking frames");
  last_stalled_ = now();
}

void WorkScheduler::begin_batch() {
  for (Duration timeout{}; (room_ = builder_->begin(timeout)).empty();) {
    note_stall();
    submit();
    timeout = in_flight_.empty() && !builder_->computing() ? Duration(100ms) : kPollTime;
  }
  filling_.frames.reserve(options_.builder.batch);
  filling_.lost_before.reserve(options_.builder.batch);
  batch_timer_.note_begun(now());
}

void WorkScheduler::seal_batch() {
  batch_timer_.note_sealed(now());
  lost_ = filling_.lost_before.back();
  if (builder_->runs_stages()) {
    submit();
    backend_->hand_over();
  }
  if (std::exchange(meta_bytes_, 0) > 0) {
    filling_.meta.resize(filling_.frames.size());
  } else {
    filling_.meta.clear();
  }
  builder_->seal(std::exchange(filling_, {}), submitted_ + (work_.empty() ? 0 : 1));
}

void WorkScheduler::give_back_later(PacketRing& ring, std::uint64_t offset) {
  auto& offsets = after_work_.offsets;
  if (const auto earlier = std::ranges::find(offsets, &ring, &RingOffset::ring);
      earlier != offsets.end()) {
    earlier->offset = offset;
  } else {
    offsets.push_back({&ring, offset});
  }
}

void WorkScheduler::submit() {
  if (!work_.empty()) {
    while (submitted_ - completed_ == backend_->depth()) {
      if (!collect()) std::this_thread::yield();
    }
    const TraceRange range("place");
    backend_->submit(work_);
    ++submitted_;
    work_.clear();
  }
  work_begun_.reset();
  free_slots_.insert(free_slots_.end(), closed_slots_.begin(), closed_slots_.end());
  closed_slots_.clear();
  joined_slots_used_ = 0;
  if (!after_work_.offsets.empty() || !after_work_.bursts.empty()) {
    after_work_.work = submitted_;
    in_flight_.push_back(std::exchange(after_work_, {}));
  }
  collect();
}

bool WorkScheduler::collect() {
  const std::uint64_t before = std::exchange(completed_, backend_->completed());
  for (; !in_flight_.empty() && in_flight_.front().work <= completed_; in_flight_.pop_front()) {
    for (const RingOffset& done : in_flight_.front().offsets) done.ring->give_back(done.offset);
  }
  return builder_->collect(completed_) || completed_ != before;
}

bool WorkScheduler::poll(Time time, bool input_idle) {
  const bool moved = collect();
  const bool seals =
      !filling_.frames.empty() && time >= batch_timer_.due(input_idle && !builder_->computing());
  if (seals) {
    seal_batch();
    awake_until_ = now() + kAwakeTime;
  }
  if (!work_.empty()) {
    if (!work_begun_) work_begun_ = time;
    const std::uint64_t busy = submitted_ - completed_;
    const bool due = seals || (input_idle && busy == 0) || time - *work_begun_ >= kMaxSubmitDelay;
    if (!due || busy == backend_->depth()) return moved;
  }
  submit();
  return moved;
}

Duration WorkScheduler::time_to_next_poll(Time time) const {
  if (submitted_ != completed_ || !work_.empty() || builder_->computing())
    return time < awake_until_ ? Duration::zero() : poll_period(kPollTime);
  if (!filling_.frames.empty()) return batch_timer_.due(true) - time;
  return builder_->starved() ? kPoolPollTime : Duration(1s);
}

void WorkScheduler::announce(StreamEvent event) {
  drain();
  event.lost_before = lost_ = std::max(lost_, event.lost_before);
  options_.announce(std::make_shared<const StreamEvent>(std::move(event)));
}

void WorkScheduler::drain() {
  if (!filling_.frames.empty()) seal_batch();
  submit();
  builder_->finish();
  await_published();
}

void WorkScheduler::await_published() {
  while (submitted_ != completed_ || builder_->computing() || builder_->starved()) {
    note_stall();
    if (!collect()) std::this_thread::sleep_for(std::min(time_to_next_poll(now()), kPoolPollTime));
  }
}

}  // namespace headrace
