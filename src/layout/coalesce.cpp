#include "layout/coalesce.hpp"

namespace headrace {
namespace {

// A coalesced fragment has one time of arrival, so it must not hide a silence.
constexpr Duration kMaxCoalescedTime = 1ms;

bool has_room_for_one_more(const Fragment& coalesced) {
  return coalesced.total_bytes() + coalesced.size <= Fragment::kMaxCoalescedBytes &&
         coalesced.count < UINT16_MAX;
}

}  // namespace

bool try_coalesce(Fragment& coalesced, const Fragment& next) {
  const std::uintptr_t distance = reinterpret_cast<std::uintptr_t>(next.data) -
                                  reinterpret_cast<std::uintptr_t>(coalesced.data);
  const bool evenly_spaced = coalesced.count == 1
                                 ? distance >= coalesced.size && distance <= UINT16_MAX
                                 : distance == std::size_t{coalesced.count} * coalesced.stride;
  if (!evenly_spaced || next.position != coalesced.position + coalesced.total_bytes() ||
      next.id != coalesced.id || next.epoch != coalesced.epoch || next.size != coalesced.size ||
      next.size == 0 || next.sender != coalesced.sender || next.kind != coalesced.kind ||
      next.time - coalesced.time > kMaxCoalescedTime || next.packets != coalesced.packets ||
      next.flagged != coalesced.flagged || next.residence != coalesced.residence ||
      !has_room_for_one_more(coalesced)) {
    return false;
  }
  if (coalesced.count++ == 1) coalesced.stride = static_cast<std::uint16_t>(distance);
  return true;
}

Coalescer::Coalescer(const Layout& layout)
    : frame_bytes_(layout.frame_bytes()), header_bytes_(layout.max_bytes_read()) {
  const LayoutSpec& spec = layout.spec();
  if (spec.code.make || !spec.position.is_linear()) return;
  FieldSet fixed = spec.id.fields() | spec.payload_at.fields();
  if (spec.payload_size) fixed |= spec.payload_size->fields();
  if (spec.epoch_field) fixed.set(*spec.epoch_field);
  for (const LayoutSpec::Accept& rule : spec.accept) fixed.set(rule.field);
  for (const std::size_t field : spec.agree) fixed.set(field);
  for (const std::size_t field : spec.keep) {
    if (spec.fields[field].skips_zero) fixed.set(field);
  }
  const FieldSet read = fixed | spec.position.fields();
  for (std::size_t field = LayoutSpec::kBuiltIn; field < spec.fields.size(); ++field) {
    if (read[field]) watched_.push_back({&spec.fields[field], !fixed[field]});
  }
}

std::size_t Coalescer::follow(std::span<const Datagram> datagrams, Fragment& coalesced) {
  const Datagram& first = datagrams[0];
  const auto resembles_first = [&](const Datagram& other) {
    return other.size == first.size && other.flow == first.flow && other.body_at == first.body_at &&
           other.residence == first.residence && other.time - coalesced.time <= kMaxCoalescedTime &&
           other.head.size() >= header_bytes_;
  };
  if (watched_.empty() || !resembles_first(first) || !resembles_first(datagrams[1]) ||
      datagrams[1].body != first.body + coalesced.stride) {
    return 0;
  }
  for (Watched& watched : watched_) {
    watched.value = watched.field->read(datagrams[1].head);
    watched.step = watched.value - watched.field->read(first.head);
    // A field that counts down could reach the 0 that `skips_zero` forbids.
    if (watched.step != 0 && (!watched.may_step || watched.step > watched.value)) return 0;
  }
  std::size_t next = 2;
  for (; next < datagrams.size(); ++next, ++coalesced.count) {
    const Datagram& datagram = datagrams[next];
    bool follows = resembles_first(datagram) &&
                   datagram.body == first.body + next * coalesced.stride &&
                   has_room_for_one_more(coalesced) &&
                   coalesced.position + coalesced.total_bytes() + coalesced.size <= frame_bytes_;
    for (auto watched = watched_.begin(); follows && watched != watched_.end(); ++watched)
      follows = watched->field->read(datagram.head) == (watched->value += watched->step) &&
                watched->value >= watched->step;
    if (!follows) break;
  }
  return next - 2;
}

}  // namespace headrace
