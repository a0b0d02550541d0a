#include "transport/wire/meta.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {

void check_meta(std::string_view text) {
  if (text.empty()) return;
  if (text.size() > kLongestMeta) {
    reject("meta may have {} as JSON, not {} bytes; send large values as arrays",
           format_size(kLongestMeta), text.size());
  }
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  // The parser would take a null byte for the end of the text.
  if (start == std::string_view::npos || text[start] != '{' ||
      text.find('\0') != std::string_view::npos || !nlohmann::json::accept(text)) {
    reject(R"(meta must be a JSON object in UTF-8, such as {{"step": 3}})");
  }
}

std::uint64_t meta_bytes(std::span<const std::string> meta) {
  std::uint64_t bytes = 0;
  for (const std::string& text : meta) bytes += text.size();
  return bytes;
}

bool is_meta_for(std::span<const std::string> meta, std::size_t frames) {
  return (meta.size() <= 1 || meta.size() == frames) && meta_bytes(meta) <= kMostMetaInABatch &&
         std::ranges::all_of(meta, [](const auto& text) { return text.size() <= kLongestMeta; });
}

std::string_view meta_of_frame(std::span<const std::string> meta, std::size_t index,
                               std::size_t frames) {
  if (index >= frames) fail("there is no frame {} in a batch of {}", index, frames);
  return meta.empty() ? std::string_view() : meta_of_frames(meta, index, 1).front();
}

std::span<const std::string> meta_of_frames(std::span<const std::string> meta, std::size_t first,
                                            std::size_t count) {
  return meta.size() <= 1 ? meta : meta.subspan(first, count);
}

}  // namespace headrace
