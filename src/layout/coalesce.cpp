#include "layout/coalesce.hpp"

namespace headrace {
namespace {

bool has_room_for_one_more(const Fragment& train) {
  return train.train_bytes() + train.size <= Fragment::kMaxCoalescedBytes &&
         train.train < UINT16_MAX;
}

}  // namespace

bool couple(Fragment& train, const Fragment& next) {
  const std::uintptr_t distance =
      reinterpret_cast<std::uintptr_t>(next.data) - reinterpret_cast<std::uintptr_t>(train.data);
  const bool evenly_spaced = train.train == 1 ? distance >= train.size && distance <= UINT16_MAX
                                              : distance == std::size_t{train.train} * train.stride;
  if (!evenly_spaced || next.position != train.position + train.train_bytes() ||
      next.id != train.id || next.epoch != train.epoch || next.size != train.size ||
      next.size == 0 || next.packets != train.packets || next.residence != train.residence ||
      !has_room_for_one_more(train)) {
    return false;
  }
  if (train.train++ == 1) train.stride = static_cast<std::uint16_t>(distance);
  return true;
}

TrainFollower::TrainFollower(const Layout& layout)
    : frame_bytes_(layout.frame_bytes()), header_bytes_(layout.max_bytes_read()) {
  const LayoutSpec& spec = layout.spec();
  if (spec.code.make || !spec.position.is_linear()) return;
  FieldSet fixed = spec.id.fields() | spec.payload_at.fields();
  if (spec.payload_size) fixed |= spec.payload_size->fields();
  if (spec.epoch_field) fixed.set(*spec.epoch_field);
  for (const LayoutSpec::Accept& rule : spec.accept) fixed.set(rule.field);
  for (const std::size_t field : spec.keep) {
    if (spec.fields[field].skips_zero) fixed.set(field);
  }
  const FieldSet read = fixed | spec.position.fields();
  for (std::size_t field = LayoutSpec::kBuiltIn; field < spec.fields.size(); ++field) {
    if (read[field]) watched_.push_back({&spec.fields[field], !fixed[field]});
  }
}

std::size_t TrainFollower::follow(std::span<const Datagram> datagrams, Fragment& train) {
  const Datagram& first = datagrams[0];
  const auto resembles_first = [&](const Datagram& other) {
    return other.size == first.size && other.port == first.port && other.body_at == first.body_at &&
           other.residence == first.residence && other.head.size() >= header_bytes_;
  };
  if (watched_.empty() || !resembles_first(first) || !resembles_first(datagrams[1]) ||
      datagrams[1].body != first.body + train.stride) {
    return 0;
  }
  for (Watched& one : watched_) {
    one.value = one.field->read(datagrams[1].head);
    one.step = one.value - one.field->read(first.head);
    // One that falls could reach the 0 that `skips_zero` forbids.
    if (one.step != 0 && (!one.may_step || one.step > one.value)) return 0;
  }
  std::size_t next = 2;
  for (; next < datagrams.size(); ++next, ++train.train) {
    const Datagram& datagram = datagrams[next];
    bool follows = resembles_first(datagram) && datagram.body == first.body + next * train.stride &&
                   has_room_for_one_more(train) &&
                   train.position + train.train_bytes() + train.size <= frame_bytes_;
    for (auto one = watched_.begin(); follows && one != watched_.end(); ++one)
      follows =
          one->field->read(datagram.head) == (one->value += one->step) && one->value >= one->step;
    if (!follows) break;
  }
  return next - 2;
}

}  // namespace headrace
