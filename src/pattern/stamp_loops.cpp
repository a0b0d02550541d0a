#include "pattern/stamps.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pattern/stamp_loops.cpp"
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS))
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The loops prefetch this far ahead, because the hardware's own prefetcher stops at each page
// boundary.
constexpr std::size_t kWordsAhead = 512;

void write_stamps_vectorised(const StampedFrames& frames, std::byte* data) {
  const hn::CappedTag<std::uint64_t, 8> tag;
  const auto step = hn::Set(tag, hn::Lanes(tag));
  auto* at = reinterpret_cast<std::uint64_t*>(data);
  for (std::uint32_t frame = 0; frame < frames.count; ++frame) {
    auto words = hn::Iota(tag, frames.first_word(frame));
    for (auto* const end = at + frames.words; at != end; at += hn::Lanes(tag)) {
      __builtin_prefetch(at + kWordsAhead, 1, 2);
      hn::StoreU(words, tag, at);
      words = hn::Add(words, step);
    }
  }
}

bool has_stamps_vectorised(const StampedFrames& frames, const std::byte* data) {
  const hn::CappedTag<std::uint64_t, 8> tag;
  const auto step = hn::Set(tag, hn::Lanes(tag));
  auto differences = hn::Zero(tag);
  const auto* at = reinterpret_cast<const std::uint64_t*>(data);
  for (std::uint32_t frame = 0; frame < frames.count; ++frame) {
    auto words = hn::Iota(tag, frames.first_word(frame));
    for (const auto* const end = at + frames.words; at != end; at += hn::Lanes(tag)) {
      __builtin_prefetch(at + kWordsAhead, 0, 2);
      differences = hn::Or(differences, hn::Xor(words, hn::LoadU(tag, at)));
      words = hn::Add(words, step);
    }
  }
  return hn::AllTrue(tag, hn::Eq(differences, hn::Zero(tag)));
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(write_stamps_vectorised);
HWY_EXPORT(has_stamps_vectorised);

void write_stamps(const StampedFrames& frames, std::byte* data) {
  HWY_DYNAMIC_DISPATCH(write_stamps_vectorised)(frames, data);
}
bool has_stamps(const StampedFrames& frames, const std::byte* data) {
  return HWY_DYNAMIC_DISPATCH(has_stamps_vectorised)(frames, data);
}

}  // namespace headrace
#endif
