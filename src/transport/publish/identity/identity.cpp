#include "transport/publish/identity/identity.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/fail.hpp"
#include "core/fragment.hpp"
#include "core/invalid_value.hpp"
#include "core/json_extent.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {
namespace {

constexpr std::size_t kLongestFieldName = 64;
constexpr std::size_t kMostRangesGiven = 65536;
constexpr int kDeepestMeta = 1000;
constexpr const char* kArraysKey = "headrace.arrays";

void check_field_name(std::string_view name) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  const auto allowed = [&](char letter) {
    return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') ||
           (letter >= 'A' && letter <= 'Z');
  };
  if (name.empty() || name.size() > kLongestFieldName || is_digit(name.front()) ||
      !std::ranges::all_of(name, allowed)) {
    reject("a field's name has 1 to {} letters, digits and '_', and no digit first, unlike {:?}",
           kLongestFieldName, name.substr(0, kLongestFieldName));
  }
}

void check_field_count(std::size_t count) {
  if (count > kMaxKeptFields)
    reject("a frame may have {} fields, not {}; put the rest in meta", kMaxKeptFields, count);
}

/// Removes the description of a message's sparse and masked arrays, which is untrue of a result.
void forget_arrays(std::string& text) {
  if (text.find(kArraysKey) == std::string::npos) return;
  // Writing JSON is recursive.
  if (JsonExtent::of(text).depth > kDeepestMeta) return;
  auto meta = nlohmann::json::parse(text, nullptr, false);
  if (!meta.is_object() || meta.erase(kArraysKey) == 0) return;
  text = meta.empty() ? "" : meta.dump();
}

std::shared_ptr<const Provenance> provenance_of(const Batch& batch) {
  const Batch::State& state = Batch::State::of(batch);
  const StreamInfo& stream = batch.stream();
  const std::uint64_t lost = state.lost_before_last.value_or(state.gaps_before_last);
  return std::make_shared<const Provenance>(Provenance{
      .upstream = state.connection->upstream,
      .relay_id = batch.relay_id(),
      .restarts = state.frames.front().restarts,
      // After a relay was replaced, the gaps include those of the earlier one.
      .lost_at_start = lost - std::min(lost, state.gaps_before_last),
      .origin = state.connection->origin,
      .marks_invalid = has_invalid_value(stream),
      .arrays = has_messages(stream) ? state.frames.front().parts
                                     : std::vector<Part>{{0, {stream.dtype, stream.shape}}}});
}

template <typename Read>
auto column_of(std::span<const FrameInfo> frames, Read read) {
  std::vector<decltype(read(frames.front()))> values(frames.size());
  std::ranges::transform(frames, values.begin(), read);
  return values;
}

template <typename T>
std::vector<T> picked(const std::vector<T>& values, std::span<const std::size_t> indices) {
  std::vector<T> kept(values.empty() ? 0 : indices.size());
  for (std::size_t i = 0; i < kept.size(); ++i) kept[i] = values[indices[i]];
  return kept;
}

MissingRanges picked(const MissingRanges& missing, std::span<const std::size_t> indices) {
  MissingRanges kept;
  for (std::size_t i = 0; i < indices.size() && !missing.empty(); ++i) {
    if (const auto found = missing.find(indices[i]); found != missing.end())
      kept[i] = found->second;
  }
  return kept;
}

void check_order(const std::vector<ByteRange>& ranges, std::size_t frame) {
  std::uint64_t end = 0;
  for (const ByteRange range : ranges) {
    if (range.offset < end || range.size > UINT64_MAX - range.offset)
      reject("the missing ranges of frame {} must be in order, and must not overlap", frame);
    end = range.offset + range.size;
  }
}

void settle_size(Identity::State& state, std::size_t count, std::string_view what) {
  if (state.frames.value_or(count) != count)
    reject("{} must have a value for each of the {} frames, not {}", what, state.frames.value_or(0),
           count);
  state.frames = count;
}

}  // namespace

void check_field_names(const std::vector<std::string>& names) {
  check_field_count(names.size());
  for (const std::string& name : names) {
    check_field_name(name);
    if (std::ranges::count(names, name) > 1) reject("the field '{}' is named twice", name);
  }
}

void Identity::State::check_size(std::size_t count) const {
  if (frames.value_or(count) == count) return;
  reject("there are {} frames to publish, but {} {}; send one result for each{}", count,
         from ? "the batch to pass on has" : "their ids, times, fields or losses are for",
         frames.value_or(0),
         from ? ", `select` some of its frames, or pass on its `merged` identity" : "");
}

Identity::Identity() : state_(std::make_unique<State>()) {}
Identity::Identity(const Identity& other) : state_(std::make_unique<State>(other.held())) {}
Identity::Identity(Identity&& other) noexcept = default;
Identity::~Identity() = default;

Identity& Identity::operator=(Identity other) noexcept {
  state_ = std::move(other.state_);
  return *this;
}

Identity::Identity(const Batch& batch) : Identity() {
  const Batch::State& received = Batch::State::of(batch);
  const std::span<const FrameInfo> frames = received.frames;
  State& state = held();
  state.frames = frames.size();
  state.from = provenance_of(batch);
  state.ids = column_of(frames, [](const FrameInfo& frame) { return frame.id; });
  state.times = column_of(frames, [](const FrameInfo& frame) { return frame.received; });
  for (const std::string& name : batch.stream().fields) {
    const auto read = [at = state.fields.size()](const auto& frame) { return frame.fields.at(at); };
    state.fields.push_back({name, column_of(frames, read)});
  }
  state.lost_before = gaps_before_each(batch);
  const std::uint64_t last = received.gaps_before_last;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    state.lost_before[i] += received.lost_before_last.value_or(last) - last;
    if (!frames[i].complete()) state.missing[i] = frames[i].missing;
  }
  state.meta = received.meta;
  std::ranges::for_each(state.meta, forget_arrays);
}

Identity::State& Identity::held() const {
  if (!state_) fail("this identity has been moved from");
  return *state_;
}

std::size_t Identity::size() const { return held().frames.value_or(0); }

Identity Identity::select(std::span<const std::size_t> indices) const {
  const State& all = held();
  if (std::ranges::adjacent_find(indices, std::greater_equal()) != indices.end())
    reject("the indices of selected frames must rise; sort them, and the results with them");
  if (!indices.empty() && indices.back() >= size())
    reject("there is no frame {} among {}", indices.back(), size());
  Identity some;
  State& state = some.held();
  state = {.frames = indices.size(),
           .ids = picked(all.ids, indices),
           .times = picked(all.times, indices),
           .from = all.from,
           .lost_before = picked(all.lost_before, indices),
           .missing = picked(all.missing, indices),
           .meta = all.meta.size() > 1 ? picked(all.meta, indices) : all.meta,
           .ids_given = all.ids_given,
           .times_given = all.times_given,
           .gaps = picked(all.gaps, indices),
           .rule = all.rule};
  for (const State::Field& field : all.fields)
    state.fields.push_back({field.name, picked(field.values, indices), field.given});
  if (all.missing_given) state.missing_given = picked(*all.missing_given, indices);
  return some;
}

Identity Identity::merged() const {
  const State& all = held();
  if (!all.from) reject("only the frames of a batch can be merged");
  const std::size_t first = 0;
  Identity one = select({&first, 1});
  if (!all.missing.empty() || all.lost_before.front() != all.lost_before.back())
    one.held().missing[0] = {{0, protocol::kLargestMessage}};
  return one;
}

Identity& Identity::set_ids(std::vector<std::uint64_t> ids) {
  settle_size(held(), ids.size(), "`ids`");
  held().ids = std::move(ids);
  held().ids_given = true;
  return *this;
}

Identity& Identity::set_times(std::vector<ReceiveTime> times) {
  settle_size(held(), times.size(), "`times`");
  held().times = std::move(times);
  held().times_given = true;
  return *this;
}

Identity& Identity::set_field(std::string_view name, std::vector<std::uint64_t> values) {
  std::vector<State::Field>& fields = held().fields;
  auto field = std::ranges::find(fields, name, &State::Field::name);
  if (field == fields.end()) {
    check_field_name(name);
    check_field_count(fields.size() + 1);
  }
  settle_size(held(), values.size(), fmt::format("the field '{}'", name));
  if (field == fields.end()) field = fields.insert(field, {std::string(name)});
  field->values = std::move(values);
  field->given = true;
  return *this;
}

Identity& Identity::set_gaps(std::vector<std::uint64_t> gaps) {
  if (std::ranges::any_of(gaps, [](std::uint64_t gap) { return gap > UINT32_MAX; }))
    reject("a gap may have {} frames at most", UINT32_MAX);
  settle_size(held(), gaps.size(), "`gaps`");
  held().gaps = std::move(gaps);
  return *this;
}

Identity& Identity::set_missing(Missing rule) {
  if (rule > Missing::handled) reject("there is no such rule for missing ranges");
  if (!held().from && rule != Missing::automatic)
    reject("a rule for missing ranges needs a batch to pass on; without one, give the ranges");
  held().rule = rule;
  held().missing_given.reset();
  return *this;
}

Identity& Identity::set_missing_ranges(std::vector<std::vector<ByteRange>> ranges) {
  MissingRanges given;
  std::size_t total = 0;
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    total += ranges[i].size();
    if (total > kMostRangesGiven)
      reject("one call may give {} missing ranges; join those that are close", kMostRangesGiven);
    check_order(ranges[i], i);
    if (!ranges[i].empty()) given[i] = std::move(ranges[i]);
  }
  settle_size(held(), ranges.size(), "`missing`");
  held().missing_given = std::move(given);
  return *this;
}

}  // namespace headrace
