#include "tools/bench/copy_baseline.hpp"

#include <fmt/format.h>

#include <cstring>

#include "core/names.hpp"
#include "core/units.hpp"
#include "memory/buffer.hpp"

namespace headrace::bench {

Measurement copy_baseline(MemoryKind from, MemoryKind to, const Options& options) {
  constexpr std::size_t kChunk = 8 * kMiB;
  const bool by_gpu = from == MemoryKind::device || to == MemoryKind::device;
  const Buffer source(from, 32 * kChunk);
  const Buffer target(to, source.size());
  Measurement result{by_gpu ? fmt::format("{}-to-{} copy", name_of(from), name_of(to)) : "memcpy"};
  for (int repeat = 0; repeat < options.repeats(); ++repeat) {
    auto stream = by_gpu ? gpu::make_stream() : nullptr;
    const std::size_t bytes = (by_gpu ? 16 : 2) * source.size();
    const Time start = now();
    for (std::size_t done = 0; done < bytes; done += kChunk) {
      const std::size_t at = done % source.size();
      if (stream) gpu::copy_on(stream.get(), target.data() + at, source.data() + at, kChunk);
      if (!stream) std::memcpy(target.data() + at, source.data() + at, kChunk);
    }
    stream.reset();  // Destroying the stream waits for its work.
    result.runs.push_back(gbit_per_second(bytes, now() - start));
  }
  return result;
}

}  // namespace headrace::bench
