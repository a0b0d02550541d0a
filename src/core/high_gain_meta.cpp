#include "core/high_gain_meta.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

#include "core/fail.hpp"

namespace headrace {
namespace {

/// The offset, size, count and stride of evenly spaced ranges, such as the lines of one module.
using RangeRun = std::array<std::uint64_t, 4>;

// This many stay well within the limit of a frame's meta.
constexpr std::size_t kMaxRangeRuns = 1024;
constexpr std::size_t kMaxRestoredRanges = 1U << 20U;
constexpr const char* kHighGainKey = "high_gain";

/// It is unset if there are too many for a frame's meta.
using RangeRuns = std::optional<std::vector<RangeRun>>;

std::string text_of_runs(const RangeRuns& runs) {
  nlohmann::json meta{{kHighGainKey, nullptr}};
  if (runs && runs->size() <= kMaxRangeRuns) meta[kHighGainKey] = *runs;
  return meta.dump();
}

RangeRuns runs_in(std::string_view meta) try {
  const nlohmann::json runs =
      nlohmann::json::parse(meta).value(kHighGainKey, nlohmann::json::array());
  return runs.is_null() ? RangeRuns() : runs.get<std::vector<RangeRun>>();
} catch (const nlohmann::json::exception& error) {
  fail("the `high_gain` ranges in a frame's meta are not valid: {}", error.what());
}

std::string high_gain_text(std::span<const std::uint64_t> words) {
  std::vector<RangeRun> runs;
  for (std::size_t i = 0; i + 1 < words.size(); i += 2) {
    if (!runs.empty()) {
      auto& [offset, size, count, stride] = runs.back();
      if (size == words[i + 1] && (count == 1 || words[i] == offset + count * stride)) {
        stride = (words[i] - offset) / count++;
        continue;
      }
    }
    runs.push_back({words[i], words[i + 1], 1, 0});
  }
  return text_of_runs(runs);
}

std::vector<std::uint64_t> high_gain_words(const std::vector<RangeRun>& runs,
                                           const FrameInfo& frame) {
  std::vector<std::uint64_t> words;
  std::uint64_t end = 0;
  for (const auto& [first, size, count, stride] : runs) {
    for (std::uint64_t i = 0, offset = first; i < count; ++i, offset += stride) {
      if (offset < end || offset > frame.size || size > frame.size - offset ||
          words.size() == 2 * kMaxRestoredRanges)
        fail("the `high_gain` ranges in the meta of frame {} do not fit that frame", frame.id);
      words.insert(words.end(), {offset, size});
      end = offset + size;
    }
  }
  return words;
}

}  // namespace

const std::string& HighGainMeta::extract(FrameInfo& frame, std::size_t kept_fields) {
  const auto words = std::span(frame.fields).subspan(kept_fields);
  if (!std::ranges::equal(words, words_)) {
    words_.assign(words.begin(), words.end());
    text_ = high_gain_text(words_);
  }
  frame.fields.resize(kept_fields);
  return text_;
}

void HighGainMeta::restore(const std::string& meta, FrameInfo& frame) {
  if (meta.empty()) return;
  if (meta != text_) {
    const RangeRuns runs = runs_in(meta);
    unknown_ = !runs;
    words_ = high_gain_words(runs.value_or(std::vector<RangeRun>()), frame);
    text_ = meta;
  }
  if (unknown_) frame.missing = {{0, frame.size}};
  frame.fields.insert(frame.fields.end(), words_.begin(), words_.end());
}

const std::string& HighGainMeta::join(const std::vector<std::string_view>& parts,
                                      std::size_t part_bytes) {
  if (std::ranges::equal(parts, parts_)) return text_;
  parts_.assign(parts.begin(), parts.end());
  std::vector<RangeRun> all;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    if (parts[part].empty()) continue;
    const RangeRuns runs = runs_in(parts[part]);
    if (!runs) return text_ = text_of_runs(runs);
    for (const auto& [offset, size, count, stride] : *runs)
      all.push_back({offset + part * part_bytes, size, count, stride});
  }
  return text_ = all.empty() ? std::string() : text_of_runs(all);
}

}  // namespace headrace
