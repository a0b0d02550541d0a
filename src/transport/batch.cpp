#include <utility>

#include "core/fail.hpp"
#include "headrace/subscriber.hpp"
#include "transport/landing.hpp"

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
std::size_t Batch::size_bytes() const { return size() * held().landing->frame_bytes(); }
const std::byte* Batch::data() const { return held().data; }
std::span<const FrameInfo> Batch::frames() const { return held().frames; }
const StreamInfo& Batch::stream() const { return held().landing->stream(); }
std::uint64_t Batch::relay_id() const { return held().relay_id; }
MemoryKind Batch::memory() const { return held().landing->buffer().kind(); }

const std::byte* Batch::frame(std::size_t index) const {
  if (index >= frames().size()) fail("there is no frame {} in a batch of {}", index, size());
  return data() + index * held().landing->frame_bytes();
}

void Batch::release() noexcept {
  if (state_) state_->landing->give_back(state_->sequence);
  state_.reset();
}

void Batch::release_after(CUstream_st* stream) {
  held().landing->give_back_after(held().sequence, stream);
  state_.reset();
}

}  // namespace headrace
