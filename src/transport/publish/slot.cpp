#include "transport/publish/slot.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "transport/publish/identity/missing_ranges.hpp"
#include "transport/publish/request.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {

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

void Slot::set_meta(std::string_view json) {
  check_meta(json);
  held().meta.assign(json.empty() ? 0 : 1, std::string(json));
  held().meta_given = true;
}

void Slot::set_each_meta(std::vector<std::string> json) {
  if (json.size() != held().frames)
    reject("meta is given for {} frames, but there are {}", json.size(), held().frames);
  if (meta_bytes(json) > kMostMetaInABatch) {
    reject("the meta of frames that are sent together may have {} in all; send fewer at once",
           format_size(kMostMetaInABatch));
  }
  for (const std::string& text : json) check_meta(text);
  held().meta = std::move(json);
  held().meta_given = true;
}

void Slot::set_identity(Identity identity) {
  State& state = held();
  identity.held().check_size(state.frames);
  // The size of a message in the user's own buffers is not known yet.
  if (state.frame_bytes > 0) check_ranges_within(identity.held(), state.frame_bytes);
  state.identity = std::move(identity.state_);
}

std::future<Batch> Slot::expect_reply() {
  if (held().request) reject("this slot is a request already");
  held().request = std::make_shared<Request>();
  return held().request->future();
}

}  // namespace headrace
