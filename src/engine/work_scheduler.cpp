#include "engine/work_scheduler.hpp"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "memory/trace.hpp"

namespace headrace {
namespace {

// Work is gathered for this long while the back end is busy anyway. Each submit to a GPU costs
// some tens of microseconds of calls.
constexpr Duration kGatherTime = 60us;
// Nor does the pool.
constexpr Duration kPoolPollTime = 2ms;
// A GPU rings no bell when it is done.
constexpr Duration kPollTime = 50us;

}  // namespace

Batcher::Batcher(const Options& options, std::unique_ptr<Backend> backend)
    : options_(options),
      frame_bytes_(options.packing.chain.input.bytes()),
      backend_(std::move(backend)),
      packer_(options.packing.chain.sifts()
                  ? make_sifting_packer(options.packing, backend_->processor())
                  : make_direct_packer(options.packing, backend_->processor())),
      free_slots_(options.slots),
      work_bytes_(backend_->work_bytes()) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

SlotIndex Batcher::open() {
  if (free_slots_.empty()) submit();
  const SlotIndex slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void Batcher::make_room() {
  if (work_.full()) submit();
}

void Batcher::place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) {
  if (work_.full() || work_.placed_bytes >= work_bytes_) submit();
  work_.place(slot, fragment, lifetime == Lifetime::call);
}

void Batcher::fetch(const Fragment& fragment, std::byte* to) {
  if (fragment.residence == Residence::device) return gpu::copy(to, fragment.data, fragment.size);
  FrameSink::fetch(fragment, to);
}

void Batcher::discard(SlotIndex slot) { closed_slots_.push_back(slot); }

void Batcher::deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) {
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
  filling_.frames.push_back(std::move(frame));
  filling_.lost_before.push_back(lost_before);
  if (room_.empty()) seal_batch();
}

void Batcher::note_stall() {
  if (!packer_->starved()) return;
  if (abandoned_) fail("the outputs stopped taking frames");
  last_stalled_ = now();
}

void Batcher::begin_batch() {
  for (Duration patience{}; (room_ = packer_->begin(patience)).empty();) {
    note_stall();
    submit();
    patience = in_flight_.empty() && !packer_->computing() ? Duration(100ms) : kPollTime;
  }
  filling_.frames.reserve(options_.packing.batch);
  filling_.lost_before.reserve(options_.packing.batch);
  filling_begun_ = now();
}

void Batcher::seal_batch() {
  if (packer_->runs_stages()) submit();
  packer_->seal(std::exchange(filling_, {}), submitted_ + (work_.empty() ? 0 : 1));
}

void Batcher::give_back_later(PacketRing& ring, std::uint64_t mark) {
  auto& marks = after_work_.marks;
  if (const auto earlier = std::ranges::find(marks, &ring, &RingMark::ring);
      earlier != marks.end()) {
    earlier->mark = mark;
  } else {
    marks.push_back({&ring, mark});
  }
}

void Batcher::submit() {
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
  if (!after_work_.marks.empty()) {
    after_work_.work = submitted_;
    in_flight_.push_back(std::exchange(after_work_, {}));
  }
  collect();
}

bool Batcher::collect() {
  const std::uint64_t before = std::exchange(completed_, backend_->completed());
  for (; !in_flight_.empty() && in_flight_.front().work <= completed_; in_flight_.pop_front()) {
    for (const RingMark& done : in_flight_.front().marks) done.ring->give_back(done.mark);
  }
  return packer_->collect(completed_) || completed_ != before;
}

bool Batcher::poll(Time time, bool input_idle) {
  const bool moved = collect();
  if (!filling_.frames.empty() && time - filling_begun_ >= options_.batch_timeout) seal_batch();
  if (!work_.empty()) {
    if (!work_begun_) work_begun_ = time;
    const std::uint64_t busy = submitted_ - completed_;
    const bool due = (input_idle && busy == 0) || time - *work_begun_ >= kGatherTime;
    if (!due || busy == backend_->depth()) return moved;
  }
  submit();
  return moved;
}

Duration Batcher::slack(Time time) const {
  if (submitted_ != completed_ || !work_.empty() || packer_->computing()) return kPollTime;
  if (!filling_.frames.empty()) return filling_begun_ + options_.batch_timeout - time;
  return packer_->starved() ? kPoolPollTime : Duration(1s);
}

void Batcher::drain() {
  if (!filling_.frames.empty()) seal_batch();
  submit();
  while (submitted_ != completed_ || packer_->computing() || packer_->starved()) {
    note_stall();
    if (!collect()) std::this_thread::sleep_for(std::min(slack(now()), kPoolPollTime));
  }
}

}  // namespace headrace
