#include "core/parallel_copy.hpp"

#include <algorithm>
#include <cstring>

#include "core/doorbell.hpp"
#include "core/units.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace headrace {
namespace {

constexpr std::size_t kSmallestStreamed = 64 * kKiB;
constexpr std::size_t kSmallestSpread = kMiB;
constexpr std::size_t kCopyPiece = 256 * kKiB;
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

void ParallelCopy::copy(std::byte* to, Bytes from, Stores stores) {
  static const bool nt = !getenv("HR_NONT");
  static const unsigned forced = getenv("HR_THREADS") ? atoi(getenv("HR_THREADS")) : 0;
  const bool streams = nt && stores == Stores::streaming && from.size() >= kSmallestStreamed;
  const auto copy_part = [&](std::size_t offset, std::size_t size) {
    if (streams) return copy_streaming(to + offset, from.subspan(offset, size));
    std::memcpy(to + offset, from.data() + offset, size);
  };
  if (from.size() < kSmallestSpread) return copy_part(0, from.size());
  std::call_once(started_, [&] {
    try {
      if (const unsigned threads = forced ? forced : std::min(usable_cores() / 4, kMostCopyThreads);
          threads > 1)
        threads_.emplace("hr-copy", threads);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller then copies alone.
    }
  });
  if (!threads_) return copy_part(0, from.size());
  threads_->parallel_for(
      (from.size() + kCopyPiece - 1) / kCopyPiece, [&](std::size_t piece, unsigned) {
        copy_part(piece * kCopyPiece, std::min(kCopyPiece, from.size() - piece * kCopyPiece));
      });
}

}  // namespace headrace
