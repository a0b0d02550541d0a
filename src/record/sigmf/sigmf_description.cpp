#include "record/sigmf/sigmf_description.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/frame_limits.hpp"
#include "core/json_extent.hpp"
#include "core/json_text.hpp"
#include "core/names.hpp"
#include "record/sigmf/stated_signal.hpp"

namespace headrace::sigmf {
namespace {

using Stored = nlohmann::json;

constexpr int kDeepestMeta = 80;
constexpr std::size_t kMostMetaValues = 4'000'000;

const Stored* entry_at(const Stored& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::optional<std::uint64_t> count_at(const Stored& object, const char* key) {
  const Stored* const value = entry_at(object, key);
  if (value == nullptr) return std::nullopt;
  if (value->is_number_unsigned() && *value <= std::uint64_t{INT64_MAX})
    return value->get<std::uint64_t>();
  // JSON Schema takes 1000.0 for an integer too.
  if (const double number = value->is_number() ? value->get<double>() : -1;
      number >= 0 && number < 0x1p63 && number == std::floor(number))
    return static_cast<std::uint64_t>(number);
  fail("its {} is {:.40}, which is not a count", key, json_text(*value));
}

std::optional<double> hertz_at(const Stored& object, const char* key, double lowest) {
  const Stored* const value = entry_at(object, key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || *value < lowest || *value > kMostHertz)
    fail("its {} is {:.40}, which is out of range or not a number", key, json_text(*value));
  return value->get<double>();
}

std::optional<std::string> text_at(const Stored& object, const char* key) {
  const Stored* const value = entry_at(object, key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) fail("its {} is not text", key);
  return value->get<std::string>();
}

const Stored& list_at(const Stored& object, const char* key) {
  static const Stored none = Stored::array();
  const Stored* const list = entry_at(object, key);
  if (list != nullptr && !list->is_array()) fail("its {} are not a list", key);
  return list != nullptr ? *list : none;
}

void read_global(const Stored& global, Description& description) {
  const std::string name = text_at(global, "core:datatype").value_or("");
  const std::optional<Datatype> datatype = Datatype::parse(name);
  if (!datatype) fail("its core:datatype, {:.40}, is none of SigMF's", json_text(Stored(name)));
  description.datatype = *datatype;
  description.channels = count_at(global, "core:num_channels").value_or(1);
  if (description.channels == 0 || description.channels > kLargestFrame / datatype->bytes())
    fail("a sample of all its channels must have from 1 byte to {}", format_size(kLargestFrame));
  description.sample_rate = hertz_at(global, "core:sample_rate", 1e-12);
  description.trailing_bytes = count_at(global, "core:trailing_bytes").value_or(0);
  description.dataset = text_at(global, "core:dataset");
  if (description.dataset.value_or("").find_first_of({'/', '\0'}) != std::string::npos)
    fail("its core:dataset must name a file in its own folder");
  if (const Stored* only = entry_at(global, "core:metadata_only");
      only != nullptr && *only == true && !description.dataset)
    fail("it is only metadata, and has no samples");
  for (const Stored& extension : list_at(global, "core:extensions")) {
    if (const Stored* optional = entry_at(extension, "optional"); optional && *optional == false) {
      description.warnings.push_back(
          fmt::format("it requires the extension {:.40}, which is ignored",
                      json_text(Stored(text_at(extension, "name").value_or("")))));
      break;
    }
  }
  description.samples_per_frame = count_at(global, "headrace:samples_per_frame");
  description.rows = count_at(global, "headrace:rows").value_or(1);
  if (description.rows == 0 || description.channels % description.rows != 0)
    fail("its headrace:rows do not divide its channels");
  const Stored* const frame = entry_at(global, "headrace:frame");
  if (frame == nullptr) return;
  ArrayType& type = description.frame.emplace();
  type.dtype = parse_dtype(text_at(*frame, "dtype").value_or(""));
  for (const Stored& length : list_at(*frame, "shape"))
    type.shape.push_back(length.is_number_unsigned() ? length.get<std::uint64_t>() : 0);
}

void read_captures(const Stored& list, std::uint64_t offset, Description& description) {
  std::vector<Description::Capture>& captures = description.captures;
  bool has_bad_time = false;
  for (const Stored& entry : list) {
    const auto start = count_at(entry, "core:sample_start");
    if (!start) fail("one of its captures has no core:sample_start");
    if (!captures.empty() && *start < captures.back().sample_start)
      fail("its captures are not in the order of their core:sample_start");
    const auto datetime = text_at(entry, "core:datetime");
    captures.push_back({.sample_start = *start,
                        .header_bytes = count_at(entry, "core:header_bytes").value_or(0),
                        .global_index = count_at(entry, "core:global_index"),
                        .frequency = hertz_at(entry, "core:frequency", -kMostHertz),
                        .sample_rate = hertz_at(entry, "headrace:sample_rate", 1e-12),
                        .datetime = datetime ? parse_datetime(*datetime) : std::nullopt,
                        .restarts = count_at(entry, "headrace:restarts").value_or(0)});
    has_bad_time |= datetime && !captures.back().datetime;
  }
  if (has_bad_time)
    description.warnings.emplace_back("a core:datetime is not a time from 1970 on, and is ignored");
  // Indices should count from the offset, but some programs count them from 0 all the same.
  if (!captures.empty() && captures.front().sample_start >= offset) {
    for (Description::Capture& capture : captures) capture.sample_start -= offset;
  }
  if (captures.empty() || captures.front().sample_start > 0) captures.emplace(captures.begin());
}

}  // namespace

Description Description::parse(std::string_view text) {
  const JsonExtent extent = JsonExtent::of(text);
  if (extent.depth > kDeepestMeta) fail("its metadata is nested more than {} deep", kDeepestMeta);
  if (extent.values > kMostMetaValues)
    fail("its metadata may have {} values at most", format_count(kMostMetaValues));
  const Stored all = Stored::parse(text, nullptr, false);
  const Stored* const global = entry_at(all, "global");
  if (global == nullptr) fail("its metadata is not a JSON object with the key `global`");
  Description description;
  read_global(*global, description);
  read_captures(list_at(all, "captures"), count_at(*global, "core:offset").value_or(0),
                description);
  if (!description.samples_per_frame) return description;
  for (const Stored& entry : list_at(all, "annotations")) {
    const std::string label = text_at(entry, "core:label").value_or("");
    if (label == "undescribed") {
      description.warnings.emplace_back("its metadata does not describe all its gaps and losses");
    } else if (label == "incomplete") {
      description.incomplete.push_back({count_at(entry, "core:sample_start").value_or(0),
                                        count_at(entry, "core:sample_count").value_or(0)});
    }
  }
  std::ranges::sort(description.incomplete, {}, &ByteRange::offset);
  return description;
}

}  // namespace headrace::sigmf
