#include "engine/high_gain_meta.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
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
  return nlohmann::json{
      {kHighGainKey, runs.size() <= kMaxRangeRuns ? nlohmann::json(runs) : nullptr}}
      .dump();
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

void HighGainMeta::restore(const std::string& meta, FrameInfo& frame) try {
  if (meta.empty()) return;
  if (meta != text_) {
    const nlohmann::json runs =
        nlohmann::json::parse(meta).value(kHighGainKey, nlohmann::json::array());
    unknown_ = runs.is_null();
    words_ = high_gain_words(unknown_ ? std::vector<RangeRun>() : runs.get<std::vector<RangeRun>>(),
                             frame);
    text_ = meta;
  }
  if (unknown_) frame.missing = {{0, frame.size}};
  frame.fields.insert(frame.fields.end(), words_.begin(), words_.end());
} catch (const nlohmann::json::exception& error) {
  fail("the `high_gain` ranges in the meta of frame {} are not valid: {}", frame.id, error.what());
}

}  // namespace headrace
