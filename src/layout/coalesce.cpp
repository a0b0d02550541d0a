#include "layout/coalesce.hpp"

#include <algorithm>

namespace headrace {
namespace {

// A coalesced fragment has one time of arrival, so it must not hide a silence.
constexpr Duration kMaxCoalescedTime = 1ms;
// If its packets have ids of their own, a frame may begin within it, and takes its time from it.
constexpr Duration kMaxTimeAcrossFrames = 10us;

/// The stride that `coalesced` would have with one more payload, which is `distance` after its last
/// one. It is 0 if the payloads would not be evenly spaced.
std::uint16_t stride_with(const Fragment& coalesced, std::uintptr_t distance) {
  const bool even = coalesced.count == 1 ? distance >= coalesced.size && distance <= UINT16_MAX
                                         : distance == coalesced.stride;
  return even ? static_cast<std::uint16_t>(distance) : 0;
}

std::uintptr_t distance_between(const std::byte* from, const std::byte* to) {
  return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

}  // namespace

Coalescer::Coalescer(const Layout& layout) : layout_(layout) {
  const LayoutSpec& spec = layout.spec();
  FieldSet fixed = spec.payload_at.fields();
  if (spec.payload_size) fixed |= spec.payload_size->fields();
  if (spec.epoch_field) fixed.set(*spec.epoch_field);
  for (const LayoutSpec::Accept& rule : spec.accept) fixed.set(rule.field);
  for (const std::size_t field : spec.agree) fixed.set(field);
  // A frame takes its kept fields from its first bytes, which a flipped tile's last packet has.
  for (const std::size_t field : layout.carried_fields())
    fixed[field] = fixed[field] || spec.code.flips_tiles;
  FieldSet varying = spec.id.fields() | spec.position.fields();
  const bool may_carry_each = layout.numbering().counts != Numbering::Counts::frames ||
                              layout.frame_bytes() <= kMaxDatagramBytes ||
                              layout.carries_every_packet();
  for (const std::size_t field : layout.carried_fields()) {
    if (may_carry_each || spec.fields[field].skips_zero) varying.set(field);
  }
  for (std::size_t index = LayoutSpec::kBuiltIn; index < spec.fields.size(); ++index) {
    const Field& field = spec.fields[index];
    if (fixed[index]) {
      watched_.push_back({&field, index, 0, 0});
    } else if (varying[index] && !field.is_coded()) {
      watched_.push_back({&field, index, field.lowest(), UINT64_MAX - field.lowest()});
    }
  }
}

Time Coalescer::deadline_of(const Fragment& coalesced) const {
  return coalesced.time +
         (layout_.has_own_id(coalesced) ? kMaxTimeAcrossFrames : kMaxCoalescedTime);
}

std::uint32_t Coalescer::room_in(const Fragment& coalesced) const {
  const std::uint32_t bytes =
      layout_.has_own_id(coalesced) || coalesced.is_tile()
          ? Fragment::kMaxCoalescedBytes
          : std::min(Fragment::kMaxCoalescedBytes, layout_.frame_bytes() - coalesced.position);
  return std::min<std::uint32_t>(bytes / coalesced.size, UINT16_MAX) - coalesced.count;
}

bool Coalescer::join(Fragment& coalesced, const Fragment& next) const {
  const bool own_ids = layout_.has_own_id(coalesced);
  const std::uint64_t id_step = own_ids ? layout_.numbering().packet_step(coalesced.size) : 0;
  if (next.position != coalesced.position + (own_ids ? 0 : coalesced.total_bytes()) ||
      next.id != coalesced.id + id_step * coalesced.count || next.epoch != coalesced.epoch ||
      next.size != coalesced.size || next.size == 0 || next.sender != coalesced.sender ||
      next.kind != coalesced.kind || next.time > deadline_of(coalesced) ||
      next.packets != coalesced.packets || next.flagged != coalesced.flagged ||
      next.residence != coalesced.residence || next.is_tile() || coalesced.is_tile() ||
      room_in(coalesced) == 0) {
    return false;
  }
  const std::byte* const last =
      coalesced.data + std::size_t{coalesced.count - 1U} * coalesced.stride;
  const std::uint16_t stride = stride_with(coalesced, distance_between(last, next.data));
  if (stride == 0) return false;
  coalesced.stride = stride;
  ++coalesced.count;
  return true;
}

std::size_t Coalescer::extend(std::span<const Datagram> datagrams, Fragment& coalesced,
                              std::vector<std::uint64_t>& carried, ParsedHeader& parsed,
                              Format* format) {
  if (datagrams.size() < 2 || coalesced.size == 0 || !resembles(datagrams[1], datagrams[0]))
    return 0;
  const std::size_t room = std::min<std::size_t>(room_in(coalesced), datagrams.size() - 1);
  stride_ = stride_with(coalesced, distance_between(datagrams[0].body, datagrams[1].body));
  if (room == 0 || stride_ == 0) return 0;

  const bool own_ids = layout_.has_own_id(coalesced);
  carried_ = layout_.carried_fields();
  if (!layout_.carries_every_packet_of(coalesced)) carried_ = {};
  values_ = &parsed.values;
  carried_values_ = &carried;
  first_ = datagrams.data();
  next_ = first_ + 1;
  last_ = next_ + room;
  end_ = first_ + datagrams.size();
  deadline_ = deadline_of(coalesced);
  id_step_ = own_ids ? layout_.numbering().packet_step(coalesced.size) : 0;
  position_step_ = own_ids ? 0 : coalesced.size;
  position_ = coalesced.sent_position() + position_step_ * coalesced.count;
  id_ = coalesced.id + id_step_ * coalesced.count;
  for (Watched& watched : watched_) {
    if (watched.span == 0) watched.lowest = parsed.values[watched.index];
  }

  if (format != nullptr) {
    format->coalesce(*this, parsed);
  } else {
    while (next() != nullptr && take()) {
    }
  }
  const auto taken = static_cast<std::uint16_t>(next_ - first_ - 1);
  if (taken > 0) coalesced.stride = stride_;
  coalesced.count += taken;
  return taken;
}

}  // namespace headrace
