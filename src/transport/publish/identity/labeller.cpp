#include "transport/publish/identity/labeller.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/invalid_value.hpp"
#include "core/spare_fields.hpp"
#include "transport/publish/identity/missing_ranges.hpp"

namespace headrace {
namespace {

bool can_hold_nan(std::span<const Part> arrays) {
  return !arrays.empty() &&
         std::ranges::all_of(arrays, [](const Part& part) { return has_nan(part.type.dtype); });
}

void fill_fields(std::span<const Identity::State::Field* const> columns, std::size_t count,
                 std::vector<FrameInfo>& frames) {
  for (std::size_t i = 0; i < frames.size(); ++i) {
    std::vector<std::uint64_t>& values = frames[i].fields = spare_fields();
    values.resize(count);
    for (std::size_t at = 0; at < columns.size(); ++at) values[at] = columns[at]->values[i];
  }
}

}  // namespace

Labeller::Labeller(const PublisherOptions& options, const Declaration& declaration, log::Logger log)
    : log_(std::move(log)) {
  description_.origin.waits = options.when_full == WhenFull::wait;
  declare(declaration, options.frame);
}

bool Labeller::declare(const Declaration& declaration, const std::optional<ArrayType>& frame) {
  if (fields_declared_ || last_id_) return false;
  if (declaration.fields) check_field_names(*declaration.fields);
  if (declaration.like) {
    const Identity::State& like = Identity::State::of(*declaration.like);
    settle(like, frame ? std::vector<Part>{{0, *frame}} : std::vector<Part>());
    follow_ids_of(like);
  }
  if (declaration.fields) description_.fields = *declaration.fields;
  fields_declared_ = declaration.like || declaration.fields;
  changed_ = true;
  return true;
}

void Labeller::set_id_step(std::uint64_t step) {
  step_declared_ = changed_ = true;
  step_ = description_.origin.id_step = step;
}

void Labeller::settle(const Identity::State& identity, std::span<const Part> arrays) {
  const bool same_places = !arrays.empty() && keeps_places(identity, arrays);
  changed_ = true;
  if (!fields_declared_) {
    description_.fields.clear();
    for (const auto& field : identity.fields) description_.fields.push_back(field.name);
  }
  if (!identity.from) return;
  const Provenance& from = *identity.from;
  const StreamOrigin before = from.origin.value_or(StreamOrigin());
  const bool same_type = same_places && std::ranges::equal(from.arrays, arrays);
  const bool same_shape = same_places && from.arrays[0].type.shape == arrays[0].type.shape;
  // Arithmetic keeps a NaN, but not the mark of an integer type.
  description_.marks_invalid = from.marks_invalid && can_hold_nan(arrays);
  description_.origin.parts = same_shape ? before.parts : std::nullopt;
  description_.origin.lists_high_gain = before.lists_high_gain && same_type && !identity.meta_given;
  description_.origin.recorded = before.recorded && !identity.times_given;
  description_.origin.timed = before.timed && !identity.times_given;
}

void Labeller::follow_ids_of(const Identity::State& identity) {
  if (identity.ids.empty()) return;
  StreamOrigin& ours = description_.origin;
  StreamOrigin theirs;
  if (!identity.ids_given) theirs = identity.from->origin.value_or(theirs);
  if (step_declared_) {
    theirs.id_step = ours.id_step;
  } else {
    // A step of 1 is also what a publisher that was told of none announces.
    step_ = theirs.id_step == 1 ? std::nullopt : std::optional(theirs.id_step);
  }
  changed_ |= std::exchange(ours.id_step, theirs.id_step) != theirs.id_step;
  changed_ |= std::exchange(ours.id_period, theirs.id_period) != theirs.id_period;
  changed_ |= std::exchange(ours.period_known, theirs.period_known) != theirs.period_known;
  changed_ |= std::exchange(ours.ids_comparable, theirs.ids_comparable) != theirs.ids_comparable;
}

Labeller::Columns Labeller::match_fields(const Identity::State& identity) {
  const std::vector<std::string>& names = description_.fields;
  if (identity.fields.empty() && !identity.from) return {};
  Columns columns;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(identity.fields, name, &Identity::State::Field::name);
    if (found == identity.fields.end()) {
      reject("these frames lack the stream's field '{}'; give it, or declare `fields` without it",
             name);
    }
    columns.push_back(&*found);
  }
  if (columns.size() == identity.fields.size()) return columns;
  for (const auto& field : identity.fields) {
    if (std::ranges::count(names, field.name) > 0 || (fields_declared_ && !field.given)) continue;
    const std::string why = fmt::format(
        "the stream's fields are fixed as [{}], so '{}' cannot go on; declare all `fields` when "
        "you open the publisher",
        fmt::join(names, ", "), field.name);
    if (field.given) reject("{}", why);
    if (!std::exchange(warned_of_fields_, true)) log_(log::Level::warning, "{}", why);
  }
  return columns;
}

void Labeller::number(const Identity::State& identity, FrameBatch& batch) {
  // The run that the first frame must at least be in. Several causes make only one restart.
  std::uint32_t least = identity.from && !last_id_ ? identity.from->restarts : 0;
  SourceLedger::Source* source = nullptr;
  if (identity.from) {
    const SourceLedger::Entry entry = sources_.enter(*identity.from);
    least = std::max(least, entry.least_restarts);
    lost_ += entry.lost;
    source = &entry.source;
  }
  const std::uint64_t stride = std::max<std::uint64_t>(step_.value_or(1), 1);
  const Time time = now();
  for (std::size_t i = 0; i < batch.frames.size(); ++i) {
    FrameInfo& frame = batch.frames[i];
    frame.id = identity.ids.empty() ? next_id_ : identity.ids[i];
    if (last_id_ && frame.id <= *last_id_) ++restarts_;
    frame.restarts = restarts_ = std::max(restarts_, least);
    frame.received = identity.times.empty() ? time : identity.times[i];
    if (source != nullptr) lost_ += source->count_lost(identity.lost_before[i]);
    if (!identity.gaps.empty()) lost_ += identity.gaps[i];
    batch.lost_before[i] = lost_;
    last_id_ = frame.id;
    next_id_ = frame.id + stride;
  }
  if (source != nullptr) source->restarts_out = restarts_;
}

void Labeller::label(const Identity::State& identity, std::span<const Part> arrays,
                     FrameBatch& batch, OutgoingBatch& outgoing) {
  identity.check_size(batch.frames.size());
  MissingRanges missing = missing_of_results(identity, arrays);
  const bool first = !last_id_;
  // First frames that settle the fields match them, and those that were declared stay as they are.
  if (first && !fields_declared_) settle(identity, arrays);
  const Columns columns = match_fields(identity);
  if (first && fields_declared_) settle(identity, arrays);

  follow_ids_of(identity);
  number(identity, batch);
  if (!description_.fields.empty()) fill_fields(columns, description_.fields.size(), batch.frames);
  for (auto& [frame, ranges] : missing) batch.frames[frame].missing = std::move(ranges);
  outgoing.id_step = step_;
  if (first) outgoing.restarts_before_stream = batch.frames.front().restarts;
  if (!missing.empty())
    outgoing.blank = description_.marks_invalid && can_hold_nan(arrays) ? Blank::nan : Blank::zero;
}

}  // namespace headrace
