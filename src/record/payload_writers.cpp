#include "record/payload_writers.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <utility>

#include "core/units.hpp"
#include "memory/gpu.hpp"
#include "record/recording.hpp"
#include "record/tmpfs_mapping.hpp"

namespace headrace {
namespace {

/// A piece this large is still in the core's cache between its fetch from the GPU and its write.
constexpr std::uint64_t kPayloadPiece = 512 * kKiB;
/// Less than this is written before another thread has woken and mapped the file.
constexpr std::uint64_t kWorthSharing = 4 * kMiB;

}  // namespace

/// The copies of one call, cut into the blocks of their files, which the threads take in turn.
class PayloadWriters::Job {
 public:
  Job(PayloadWriters& writers, std::span<const PayloadCopy> copies, MemoryKind memory, bool shared)
      : writers_(writers) {
    if (memory == MemoryKind::device) gpu_ = gpu::current();
    for (std::size_t first = 0, end = 0; first < copies.size(); first = end) {
      while (end < copies.size() && copies[end].file == copies[first].file) ++end;
      add_file(copies.subspan(first, end - first), shared);
    }
    // Neighbouring blocks are then in different files, where they do not compete for a lock.
    if (shared) std::ranges::stable_sort(blocks_, {}, &Block::rank);
  }

  [[nodiscard]] std::size_t blocks() const { return blocks_.size(); }
  [[nodiscard]] int error() const { return error_; }

  void write(const std::size_t index) {
    if (error_ != 0) return;
    const Block& block = blocks_[index];
    std::byte* const mapped = block.mapping ? block.mapping->allocate(block.offset) : nullptr;
    Buffer staging = gpu_ ? take_staging(*gpu_) : Buffer();
    for (const PayloadCopy& piece : std::span(pieces_).subspan(block.first, block.count)) {
      if (gpu_) gpu::copy(staging.data(), piece.from, piece.bytes);
      const Bytes bytes(gpu_ ? staging.data() : piece.from, piece.bytes);
      if (mapped != nullptr) {
        std::memcpy(mapped + (piece.offset - block.offset), bytes.data(), bytes.size());
      } else if (const int error = write_all_at(piece.file, piece.offset, bytes)) {
        error_ = error;
        break;
      }
    }
    if (mapped != nullptr) TmpfsMapping::release(mapped);
    if (gpu_) writers_.staging_.with([&](auto& spare) { spare.push_back(std::move(staging)); });
  }

 private:
  struct Block {
    const TmpfsMapping* mapping;
    std::uint64_t offset;
    /// Its position among the blocks of its file.
    std::size_t rank;
    /// Its range of `pieces_`.
    std::size_t first;
    std::size_t count = 0;
  };

  void add_file(std::span<const PayloadCopy> copies, bool shared) {
    const PayloadCopy& last = copies.back();
    const TmpfsMapping* const mapping =
        shared ? &mappings_.emplace_back(last.file, copies.front().offset, last.offset + last.bytes)
               : nullptr;
    std::size_t rank = 0;
    for (const PayloadCopy& copy : copies) {
      for (std::uint64_t done = 0; done < copy.bytes; done += pieces_.back().bytes) {
        const std::uint64_t offset = copy.offset + done;
        const std::uint64_t block = offset - offset % TmpfsMapping::kBlockBytes;
        if (rank == 0 || blocks_.back().offset != block)
          blocks_.push_back({mapping, block, rank++, pieces_.size()});
        ++blocks_.back().count;
        pieces_.push_back({copy.file, offset, copy.from + done,
                           std::min(copy.bytes - done, kPayloadPiece - offset % kPayloadPiece)});
      }
    }
  }

  Buffer take_staging(int device) {
    gpu::use(device);
    Buffer buffer;
    writers_.staging_.with([&](std::vector<Buffer>& spare) {
      if (spare.empty()) return;
      buffer = std::move(spare.back());
      spare.pop_back();
    });
    if (buffer.size() == 0) buffer = Buffer(MemoryKind::pinned, kPayloadPiece);
    return buffer;
  }

  PayloadWriters& writers_;
  std::optional<int> gpu_;
  std::deque<TmpfsMapping> mappings_;
  std::vector<PayloadCopy> pieces_;
  std::vector<Block> blocks_;
  std::atomic<int> error_{0};
};

int PayloadWriters::write(std::span<const PayloadCopy> copies, MemoryKind memory,
                          const std::function<void()>& meanwhile) {
  std::uint64_t bytes = 0;
  for (const PayloadCopy& copy : copies) bytes += copy.bytes;
  const bool shared = count_ > 1 && bytes >= kWorthSharing;
  Job job(*this, copies, memory, shared);
  if (shared) std::call_once(started_, [&] { threads_.emplace("hr-write", count_); });
  const auto work = [&](std::size_t task, unsigned /*worker*/) {
    task == 0 ? meanwhile() : job.write(task - 1);
  };
  if (shared && threads_) {
    threads_->parallel_for(job.blocks() + 1, work);
  } else {
    for (std::size_t task = 0; task <= job.blocks(); ++task) work(task, 0);
  }
  return job.error();
}

}  // namespace headrace
