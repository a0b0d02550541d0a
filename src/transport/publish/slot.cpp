#include "transport/publish/slot.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

MessageLayout::MessageLayout(const std::vector<ArrayType>& types) {
  if (types.size() > protocol::kMaxParts) {
    reject("a message may have {} parts, not {}; send several", protocol::kMaxParts, types.size());
  }
  std::uint64_t content = 0;
  for (const ArrayType& type : types) {
    const auto size = protocol::checked_bytes(type.dtype, type.shape);
    content += size.value_or(0);
    if (!size || content > kLargestFrame) {
      reject("a message may have {} in all, and each part {} axes; send it in pieces",
             format_size(kLargestFrame), kMaxAxes);
    }
    parts.push_back({round_up(bytes, protocol::kAlignment), type});
    bytes = parts.back().offset + *size;
  }
}

Sending& Sending::operator=(Sending&& other) noexcept {
  wait();
  id_ = other.id_;
  returned_ = std::move(other.returned_);
  return *this;
}

void Sending::wait() const {
  if (returned_.valid()) returned_.wait();
}

bool Sending::wait(std::chrono::nanoseconds timeout) const {
  return !returned_.valid() ||
         returned_.wait_for(deadline_after(timeout) - now()) == std::future_status::ready;
}

Slot::Slot(std::unique_ptr<State> state) : state_(std::move(state)) {}
Slot::Slot(Slot&& other) noexcept = default;
Slot& Slot::operator=(Slot&& other) noexcept = default;
Slot::~Slot() = default;

Slot::State& Slot::held() const {
  if (!state_) fail("this slot has been published or moved from");
  return *state_;
}

std::byte* Slot::data() const { return held().memory.data(); }
std::size_t Slot::size_bytes() const { return held().frames * held().frame_bytes; }

std::byte* Slot::frame(std::size_t index) const {
  if (index >= held().frames) fail("there is no frame {} in a slot of {}", index, held().frames);
  return data() + index * held().frame_bytes;
}

std::byte* Slot::part(std::size_t index) const {
  const std::vector<Part>& parts = held().parts;
  if (index == 0 && parts.empty()) return data();
  if (index >= parts.size()) fail("there is no part {} in a message of {}", index, parts.size());
  return data() + parts[index].offset;
}

}  // namespace headrace
