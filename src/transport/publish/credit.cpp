#include "transport/publish/credit.hpp"

#include <algorithm>
#include <utility>

#include "core/units.hpp"

namespace headrace {

using protocol::Where;

// Meta lies outside a consumer's capacity in bytes, so it needs a limit of its own.
constexpr std::uint64_t kMostMetaHeld = 64 * kMiB;

Credit::Credit(const protocol::Grant& grant, const protocol::Terms& terms, bool sizes_vary)
    : frames_(terms.frames),
      bytes_(terms.bytes),
      of_any_size_(grant.of_any_size),
      own_buffers_(grant.own_buffers),
      sizes_vary_(sizes_vary),
      receive_buffer_(terms.bytes) {}

std::uint64_t Credit::padded(std::uint64_t bytes) const {
  return sizes_vary_ ? round_up(bytes, protocol::kAlignment) : bytes;
}

Credit::Room Credit::room_for(FrameSpan wanted, bool in_place, bool starved) const {
  wanted = wanted.first(frames_ - held_frames_);
  if (wanted.size() == 0 || held_meta_bytes_ >= kMostMetaHeld) return {.full = true};
  const FrameSpan fitting = wanted.within(bytes_ - std::min(held_bytes_, bytes_));
  if (fitting.size() > 0) {
    if (fitting.bytes() == 0) return {fitting.size(), Where::anywhere};
    if (in_place || own_buffers_) return {fitting.size(), in_place ? Where::pool : Where::anywhere};
    const ByteRange range = receive_buffer_.find(padded(fitting.bytes()));
    const FrameSpan contiguous = fitting.within(range.size - range.size % padded(1));
    if (contiguous.size() > 0)
      return {contiguous.size(), Where::receive_buffer, {range.offset, padded(contiguous.bytes())}};
  }
  // Allocating a buffer for one message is slow, so it is done only if waiting would not make room.
  const std::uint64_t frame_bytes = wanted.first(1).bytes();
  const bool allowed = fitting.size() > 0 || held_frames_ < of_any_size_;
  const bool stuck = starved || held_frames_ == 0 || (held_frames_ == 1 && frame_bytes > bytes_);
  if (sizes_vary_ && allowed && stuck) return {1, Where::anywhere};
  return {.full = could_ever_take(frame_bytes)};
}

void Credit::spend(std::uint64_t sequence, const Room& room, std::uint64_t bytes,
                   std::uint64_t meta_bytes, SharedLease pinned, Time time) {
  if (room.buffer_range.size > 0) receive_buffer_.take(room.buffer_range);
  bytes = padded(bytes);
  held_frames_ += room.frames;
  held_bytes_ += bytes;
  held_meta_bytes_ += meta_bytes;
  held_.emplace(sequence,
                Held{room.frames, bytes, meta_bytes, room.buffer_range, std::move(pinned), time});
}

std::optional<Credit::Released> Credit::release(std::uint64_t sequence) {
  const auto node = held_.extract(sequence);
  if (!node) return std::nullopt;
  const Held& held = node.mapped();
  receive_buffer_.give_back(held.buffer_range);
  held_frames_ -= held.frames;
  held_bytes_ -= held.bytes;
  held_meta_bytes_ -= held.meta_bytes;
  return Released{held.frames, held.spent};
}

std::uint64_t Credit::confirm(std::uint64_t sequence) {
  std::uint64_t frames = 0;
  for (auto& [number, held] : held_)
    frames += number <= sequence ? std::exchange(held.frames, 0) : 0;
  held_frames_ -= frames;
  return frames;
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
