#include "record/format_table.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.hpp"
#include "core/names.hpp"

namespace headrace {
namespace {

#define HEADRACE_FORMAT(name) recording_formats::name(),
auto all_formats() { return std::array{HEADRACE_RECORDING_FORMATS(HEADRACE_FORMAT)}; }
#undef HEADRACE_FORMAT

std::optional<RecordingFormat> find_format(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  for (RecordingFormat& format : all_formats()) {
    if (std::ranges::count(format.extensions, extension) > 0) return std::move(format);
  }
  return std::nullopt;
}

}  // namespace

bool names_recording(const std::filesystem::path& path) { return find_format(path).has_value(); }

std::string recording_extensions() {
  std::vector<std::string_view> suggested;
  for (const RecordingFormat& format : all_formats())
    suggested.push_back(format.extensions.front());
  return fmt::format("{}", fmt::join(suggested, " or "));
}

RecordingFormat format_of(const std::filesystem::path& path) {
  if (auto format = find_format(path)) return std::move(*format);
  reject("cannot save to {}: end its name in {}", path.string(), recording_extensions());
}

void check_format_holds(const SaveOptions& options, const RecordedStream& stream) {
  if (const auto check = format_of(options.path).check_stream) check(options, stream);
}

}  // namespace headrace
