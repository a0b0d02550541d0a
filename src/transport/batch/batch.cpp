#include "transport/batch/batch.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {

Batch::Batch(std::unique_ptr<State> state) : state_(std::move(state)) {}
Batch::Batch(Batch&& other) noexcept = default;
Batch::~Batch() { release(); }

Batch& Batch::operator=(Batch&& other) noexcept {
  if (this != &other) {
    release();
    state_ = std::move(other.state_);
  }
  return *this;
}

const Batch::State& Batch::held() const {
  if (!state_) fail("this batch has been released or moved from");
  return *state_;
}

std::size_t Batch::size() const { return state_ ? state_->frames.size() : 0; }
std::size_t Batch::size_bytes() const { return FrameSpan(frames()).bytes(); }
const std::byte* Batch::data() const { return held().data.get(); }
std::span<const FrameInfo> Batch::frames() const { return held().frames; }
const StreamInfo& Batch::stream() const { return held().connection->stream_in(held().context); }
MemoryKind Batch::memory() const { return held().connection->memory; }
std::size_t Batch::relay() const { return held().connection->relay; }
std::uint64_t Batch::relay_id() const { return held().connection->relay_id; }

std::optional<RelayEvent> Batch::acquisition() const {
  const auto& start = held().context.start;
  return start ? std::optional(RelayEvent::State::adopt(start)) : std::nullopt;
}

const std::byte* Batch::frame(std::size_t index) const {
  if (index >= frames().size()) fail("there is no frame {} in a batch of {}", index, size());
  return data() + FrameSpan(frames()).first(index).bytes();
}

std::vector<Array> Batch::arrays(std::size_t index) const {
  const std::byte* const start = frame(index);
  if (!stream().varies) return {{start, {stream().dtype, stream().shape}, memory()}};
  std::vector<Array> arrays;
  for (const Part& part : frames()[index].parts) {
    arrays.push_back({start + part.offset, part.type, memory()});
  }
  return arrays;
}

std::string_view Offer::meta(std::size_t index) const {
  return meta_of_frame(meta_texts, index, frames.size());
}

std::string_view Batch::meta(std::size_t index) const {
  return meta_of_frame(held().meta, index, size());
}

void Batch::reply(const std::vector<Array>& parts, std::string_view meta, std::size_t index) const {
  static_cast<void>(try_reply(parts, meta, index, Duration::max()));
}

bool Batch::try_reply(const std::vector<Array>& parts, std::string_view meta, std::size_t index,
                      std::chrono::nanoseconds timeout) const {
  const ConnectionState& connection = *held().connection;
  if (index >= size()) reject("there is no frame {} in a batch of {}", index, size());
  if (!connection.replies) fail("cannot reply, as {}", connection.why_no_replies);
  if (!held().awaits_reply)
    fail("cannot reply, as this message is not a request; send it as one, {}", kHowToExpectReplies);
  return connection.replies->post(held().sequence, frames()[index], parts, meta,
                                  deadline_after(timeout));
}

void Batch::release() noexcept {
  if (!state_) return;
  // The user's allocator gets the memory back before the next batch is offered.
  state_->data.reset();
  state_->connection->release_queue.release(state_->sequence);
  state_.reset();
}

void Batch::release_after(CUstream_st* stream) {
  held().connection->release_queue.release_after(held().sequence, stream, held().data);
  state_.reset();
}

void Batch::release_after_all() {
  if (memory() == MemoryKind::host) return release();
  state_->connection->release_queue.release_after_all(state_->sequence, std::move(state_->data));
  state_.reset();
}

void Batch::State::release_after_queued_work(Batch& batch) {
  if (batch.memory() == MemoryKind::host) return batch.release();
  const std::unique_ptr<State> state = std::move(batch.state_);
  state->connection->release_queue.release_after_queued_work(state->sequence,
                                                             std::move(state->data));
}

std::vector<std::uint64_t> gaps_before_each(const Batch& batch) {
  const Batch::State& state = Batch::State::of(batch);
  const std::vector<FrameInfo>& frames = state.frames;
  std::vector<std::uint64_t> gaps(frames.size(), state.gaps_before_first);
  if (frames.size() < 2 || state.gaps_before_last <= state.gaps_before_first) return gaps;
  const std::uint64_t step = state.connection->origin.value_or(StreamOrigin()).id_step;
  const auto rise = [&](std::size_t i) { return frames[i].id - frames[i - 1].id; };
  std::size_t widest = 1;
  for (std::size_t i = 1; i < frames.size(); ++i) {
    const std::uint64_t absent = step == 0 ? 0 : std::max<std::uint64_t>(rise(i) / step, 1) - 1;
    gaps[i] = gaps[i - 1] + std::min(absent, state.gaps_before_last - gaps[i - 1]);
    if (rise(i) > rise(widest)) widest = i;
  }
  const std::uint64_t unplaced = state.gaps_before_last - gaps.back();
  for (std::size_t i = widest; i < frames.size(); ++i) gaps[i] += unplaced;
  return gaps;
}

}  // namespace headrace
