// Turns a batch's frames back into plain ones, on the CPU.
#include <algorithm>
#include <utility>
#include <vector>

#include "codec/bslz4.hpp"
#include "core/compressed_frame.hpp"
#include "core/doorbell.hpp"
#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "core/units.hpp"
#include "memory/copy.hpp"
#include "transport/batch/batch.hpp"

namespace headrace {
namespace {

// Starting a thread costs a small part of the time that it then takes for this many bytes.
constexpr std::uint64_t kBytesForADecompressingThread = 2 * kMiB;
constexpr std::uint64_t kMostDecompressingThreads = 8;

}  // namespace

bool Batch::compressed() const { return is_compressed(stream()); }

void Batch::decompress(std::span<std::byte> to, std::size_t first) const {
  if (stream().varies && !compressed())
    reject("this batch is sparse or a message, so it has no plain frames; read its parts");
  const std::size_t plain_bytes = ArrayType{stream().dtype, stream().shape}.size_bytes();
  const std::size_t count = to.size() / plain_bytes;
  if (to.size() % plain_bytes != 0 || first > size() || count > size() - first) {
    reject("{} bytes are no whole number of the batch's {} frames of {} bytes, from index {} on",
           to.size(), size(), plain_bytes, first);
  }
  if (count == 0) return;
  const std::span wanted = frames().subspan(first, count);
  const bool on_device = memory() == MemoryKind::device;
  Bytes from(frame(first), FrameSpan(wanted).bytes());
  if (!compressed()) return copy_bytes(to.data(), from, on_device);

  std::vector<std::byte> fetched(on_device ? from.size() : 0);
  if (on_device) {
    copy_bytes(fetched.data(), from, true);
    from = fetched;
  }
  const std::size_t element_bytes = size_of(stream().dtype);
  std::vector<std::pair<bslz4::ChunkPart, std::byte*>> parts;
  std::byte* plain = to.data();
  for (const FrameInfo& one : wanted) {
    const Bytes chunk = from.first(chunk_bytes_of(one));
    for (const bslz4::ChunkPart& part : bslz4::split(chunk, element_bytes, plain_bytes))
      parts.emplace_back(part, plain);
    from = from.subspan(one.size);
    plain += plain_bytes;
  }
  const auto decompress_parts = [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i)
      bslz4::decompress_part(parts[i].first, element_bytes, parts[i].second);
  };
  const std::uint64_t useful =
      std::min(to.size() / kBytesForADecompressingThread, kMostDecompressingThreads);
  if (useful < 2) return decompress_parts(0, parts.size());
  // The threads last for one call, since a library that leaves threads behind breaks `fork`.
  ThreadPool("hr-decompress", std::min(static_cast<unsigned>(useful), usable_cores()))
      .parallel_ranges(parts.size(), to.size(), decompress_parts);
}

}  // namespace headrace
