#include "core/parallel_copy.hpp"

#include <algorithm>
#include <cstring>

#include "core/doorbell.hpp"
#include "core/polling.hpp"
#include "core/units.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace headrace {
namespace {

constexpr std::size_t kLargeCopy = kMiB;
// The helpers poll between copies that follow each other this closely, or they would wake too late.
constexpr Duration kShortPause = 1ms;
constexpr unsigned kMostCopyThreads = 4;

#ifdef __SSE2__
void copy_streaming(std::byte* to, Bytes from) {
  constexpr std::size_t kLine = 64;
  // Only whole cache lines are streamed, because a partial one is slower than an ordinary store.
  std::size_t at = std::min(from.size(), -reinterpret_cast<std::uintptr_t>(to) % kLine);
  std::memcpy(to, from.data(), at);
  for (; at + kLine <= from.size(); at += kLine) {
    const auto* const source = reinterpret_cast<const __m128i*>(from.data() + at);
    auto* const target = reinterpret_cast<__m128i*>(to + at);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kLine / sizeof(__m128i); ++i)
      _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  std::memcpy(to + at, from.data() + at, from.size() - at);
  _mm_sfence();  // Nothing else orders streaming stores before the stores that announce them.
}
#else
// Arm cores notice by themselves that whole lines are being written, and do not fetch them.
void copy_streaming(std::byte* to, Bytes from) { std::memcpy(to, from.data(), from.size()); }
#endif

}  // namespace

void ParallelCopy::copy(std::byte* to, Bytes from) {
  if (from.size() < kLargeCopy) {
    std::memcpy(to, from.data(), from.size());
    return;
  }
  std::call_once(started_, [&] { start_threads(); });
  if (!threads_) return copy_streaming(to, from);
  const Polling polling(thread_polls() || now() < last_end_.load() + kShortPause);
  threads_->parallel_ranges(from.size(), from.size(), [&](std::size_t first, std::size_t end) {
    std::memcpy(to + first, from.data() + first, end - first);
  });
  last_end_ = now();
}

void ParallelCopy::start_threads() {
  const unsigned threads = std::min(usable_cores() / 4, kMostCopyThreads);
  try {
    if (threads > 1) threads_.emplace("hr-copy", threads);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller then copies alone.
  }
}

}  // namespace headrace
