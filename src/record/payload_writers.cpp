#include "record/payload_writers.hpp"

#include <algorithm>
#include <atomic>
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
constexpr std::uint64_t kWorthSharing = 2 * kMiB;

}  // namespace

/// The copies of one call, cut into pieces that the threads take in turn.
class PayloadWriters::Job {
 public:
  Job(PayloadWriters& writers, std::span<const PayloadCopy> copies, MemoryKind memory, bool shared)
      : writers_(writers) {
    if (memory == MemoryKind::device) gpu_ = gpu::current();
    for (std::size_t first = 0, end = 0; first < copies.size(); first = end) {
      while (end < copies.size() && copies[end].file == copies[first].file) ++end;
      add_file(copies.subspan(first, end - first), shared);
    }
    // Neighbouring pieces are then in different files, where they do not compete for a lock.
    if (shared) std::ranges::stable_sort(pieces_, {}, &Piece::rank);
  }

  [[nodiscard]] std::size_t pieces() const { return pieces_.size(); }
  [[nodiscard]] int error() const { return error_; }

  void write(const std::size_t index) {
    if (error_ != 0) return;
    const Piece& piece = pieces_[index];
    if (!gpu_) return put(piece, piece.copy.from);
    gpu::use(*gpu_);
    Buffer buffer = writers_.staging_.with([](std::vector<Buffer>& spare) {
      if (spare.empty()) return Buffer();
      Buffer last = std::move(spare.back());
      spare.pop_back();
      return last;
    });
    if (buffer.size() == 0) buffer = Buffer(MemoryKind::pinned, kPayloadPiece);
    gpu::copy(buffer.data(), piece.copy.from, piece.copy.bytes);
    put(piece, buffer.data());
    writers_.staging_.with([&](std::vector<Buffer>& spare) { spare.push_back(std::move(buffer)); });
  }

 private:
  struct File {
    std::optional<TmpfsMapping> mapping;
    /// Whether a thread is in pwrite, which is the cheapest way but takes the file's lock.
    std::atomic<bool> busy{false};
  };
  struct Piece {
    PayloadCopy copy;
    File* file;
    /// Its position among the pieces of its file.
    std::size_t rank;
  };

  void add_file(std::span<const PayloadCopy> copies, bool shared) {
    File& file = files_.emplace_back();
    if (shared) {
      file.mapping.emplace(copies.front().file, copies.front().offset,
                           copies.back().offset + copies.back().bytes);
    }
    std::size_t rank = 0;
    for (const PayloadCopy& copy : copies) {
      for (std::uint64_t done = 0; done < copy.bytes;) {
        const std::uint64_t offset = copy.offset + done;
        const std::uint64_t bytes =
            std::min(copy.bytes - done, kPayloadPiece - offset % kPayloadPiece);
        pieces_.push_back({{copy.file, offset, copy.from + done, bytes}, &file, rank++});
        done += bytes;
      }
    }
  }

  void put(const Piece& piece, const std::byte* from) {
    const Bytes bytes(from, piece.copy.bytes);
    File& file = *piece.file;
    const bool had_turn = !file.busy.exchange(true);
    if (!had_turn && file.mapping && file.mapping->write(piece.copy.offset, bytes)) return;
    if (const int error = write_all_at(piece.copy.file, piece.copy.offset, bytes)) error_ = error;
    if (had_turn) file.busy = false;
  }

  PayloadWriters& writers_;
  std::optional<int> gpu_;
  std::deque<File> files_;
  std::vector<Piece> pieces_;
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
    threads_->parallel_for(job.pieces() + 1, work);
  } else {
    for (std::size_t task = 0; task <= job.pieces(); ++task) work(task, 0);
  }
  return job.error();
}

}  // namespace headrace
