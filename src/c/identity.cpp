// Gives a slot the identity that a C structure describes.
#include <utility>

#include "c/arguments.hpp"
#include "c/handles.hpp"
#include "c/status.hpp"
#include "core/fragment.hpp"

using namespace headrace;

namespace {

static_assert(HEADRACE_MISSING_HANDLED == static_cast<int>(Missing::handled));

constexpr std::size_t kMostRanges = 65536;

void read_fields(Identity& identity, const headrace_identity& given, std::size_t frames) {
  const std::vector<std::string> names =
      c::texts_of(given.field_names, given.field_count, kMaxKeptFields, "field_names");
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (std::ranges::count(names, names[at]) > 1)
      reject("the field '{:.64}' is named twice", names[at]);
    const std::uint64_t* const all = &c::required(given.fields, "fields");
    std::vector<std::uint64_t> values(frames);
    for (std::size_t i = 0; i < frames; ++i) values[i] = all[i * names.size() + at];
    identity.set_field(names[at], std::move(values));
  }
}

void read_missing(Identity& identity, const headrace_identity& given, std::size_t frames) {
  const auto rule = c::constant(given.missing_rule, HEADRACE_MISSING_HANDLED, "missing_rule");
  identity.set_missing(static_cast<Missing>(rule));
  if (given.missing_counts == nullptr && given.missing == nullptr) return;
  if (rule != HEADRACE_MISSING_AUTO) reject("give `missing_rule` or `missing`, not both");
  const std::span counts(&c::required(given.missing_counts, "missing_counts"), frames);
  std::vector<std::vector<ByteRange>> ranges;
  std::size_t next = 0;
  for (const std::size_t count : counts) {
    if (count > kMostRanges - next) reject("`missing` may have {} ranges in all", kMostRanges);
    for (std::vector<ByteRange>& own = ranges.emplace_back(); own.size() < count; ++next) {
      const headrace_range range = (&c::required(given.missing, "missing"))[next];
      own.push_back({range.offset, range.size});
    }
  }
  identity.set_missing_ranges(std::move(ranges));
}

Identity read_identity(const headrace_identity& given, std::size_t frames) {
  Identity identity = given.like != nullptr ? given.like->identity() : Identity();
  if (given.selected != nullptr) {
    if (given.like == nullptr) reject("`selected` needs `like`");
    identity = identity.select({given.selected, frames});
  }
  if (given.ids != nullptr) identity.set_ids({given.ids, given.ids + frames});
  if (given.gaps != nullptr) identity.set_gaps({given.gaps, given.gaps + frames});
  if (given.received_ns != nullptr) {
    std::vector<Identity::ReceiveTime> times(frames);
    for (std::size_t i = 0; i < frames; ++i)
      times[i] += std::chrono::nanoseconds(given.received_ns[i]);
    identity.set_times(std::move(times));
  }
  read_fields(identity, given, frames);
  read_missing(identity, given, frames);
  return identity;
}

}  // namespace

headrace_status headrace_slot_set_identity(headrace_slot* slot, const headrace_identity* identity,
                                           size_t size) {
  return c::guard([&] {
    const headrace_identity given = c::read_options(&c::required(identity, "identity"), size);
    const std::size_t frames = c::required(slot, "slot").frames;
    slot->slot.set_identity(read_identity(given, frames));
  });
}
