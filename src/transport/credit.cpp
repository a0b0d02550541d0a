#include "transport/credit.hpp"

#include <algorithm>
#include <utility>

#include "core/units.hpp"

namespace headrace {

using protocol::Where;

Credit::Credit(const protocol::Grant& grant, const protocol::Terms& terms, bool sizes_vary)
    : frames_(terms.frames),
      bytes_(terms.bytes),
      of_any_size_(grant.of_any_size),
      own_buffers_(grant.own_buffers),
      sizes_vary_(sizes_vary),
      landing_(terms.bytes) {}

std::uint64_t Credit::padded(std::uint64_t frame_bytes) const {
  return sizes_vary_ ? round_up(frame_bytes, protocol::kAlignment) : frame_bytes;
}

Credit::Room Credit::room_for(std::uint64_t wanted, std::uint64_t frame_bytes, bool in_place,
                              bool starved) const {
  wanted = std::min(wanted, frames_ - held_frames_);
  if (wanted == 0 || frame_bytes == 0) return {wanted, Where::anywhere};
  const std::uint64_t fitting =
      std::min(wanted, (bytes_ - std::min(held_bytes_, bytes_)) / frame_bytes);
  if (fitting > 0) {
    if (in_place || own_buffers_) return {fitting, in_place ? Where::pool : Where::anywhere};
    const std::uint64_t stride = padded(frame_bytes);
    const ByteRange stretch = landing_.find(fitting * stride);
    const std::uint64_t frames = stretch.size / stride;
    if (frames > 0) return {frames, Where::landing, {stretch.offset, frames * stride}};
  }
  // A buffer for one message is slow to make, so it is for when waiting would not bring room.
  const bool allowed = fitting > 0 || held_frames_ < of_any_size_;
  const bool stuck = starved || held_frames_ == 0 || (held_frames_ == 1 && frame_bytes > bytes_);
  return {sizes_vary_ && allowed && stuck ? 1U : 0U, Where::anywhere};
}

void Credit::spend(std::uint64_t sequence, const Room& room, std::uint64_t frame_bytes,
                   SharedLease pinned) {
  if (room.landing.size > 0) landing_.take(room.landing);
  const std::uint64_t bytes = room.frames * padded(frame_bytes);
  held_frames_ += room.frames;
  held_bytes_ += bytes;
  held_.emplace(sequence, Held{room.frames, bytes, room.landing, std::move(pinned)});
}

std::optional<std::uint64_t> Credit::release(std::uint64_t sequence) {
  const auto node = held_.extract(sequence);
  if (!node) return std::nullopt;
  const Held& held = node.mapped();
  landing_.give_back(held.landing);
  held_frames_ -= held.frames;
  held_bytes_ -= held.bytes;
  return held.frames;
}

std::vector<SharedLease> Credit::pinned() const {
  std::vector<SharedLease> leases;
  for (const auto& [sequence, held] : held_) {
    if (held.pinned && (leases.empty() || leases.back() != held.pinned))
      leases.push_back(held.pinned);
  }
  return leases;
}

double Credit::load() const {
  return std::max(static_cast<double>(held_frames_) / static_cast<double>(frames_),
                  static_cast<double>(held_bytes_) / static_cast<double>(bytes_));
}

}  // namespace headrace
