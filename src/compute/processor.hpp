#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "core/bytes.hpp"
#include "memory/buffer.hpp"
#include "memory/gather.hpp"

struct CUstream_st;

namespace headrace {

class Stopwatch;
class ThreadPool;

/// The device that stages run on: its memory, its queue of work, and the operations that all need.
///
/// Work runs in the order in which it was queued: on a GPU in `stream()`, and on the CPU on one
/// thread. Only `load` and `wait` block, unless the CPU was given no threads, and a list that is
/// passed in need not outlive the call. One thread uses a Processor.
class Processor {
 public:
  virtual ~Processor() = default;

  /// The kind of memory that frames, and all else that queued work points to, must be in.
  [[nodiscard]] virtual MemoryKind memory() const = 0;
  /// Null on the CPU.
  [[nodiscard]] virtual CUstream_st* stream() const = 0;
  /// The threads among which the CPU's work may divide its loops. Null on a GPU.
  [[nodiscard]] virtual ThreadPool* threads() = 0;
  /// Whether all work is done during the call that queues it.
  [[nodiscard]] virtual bool synchronous() const = 0;
  /// Copies constants into a new buffer of that kind.
  virtual Buffer load(Bytes bytes) = 0;

  /// On the CPU, this queues `work`, which must own what it captures. On a GPU it calls `work` at
  /// once, to queue kernels on `stream()`.
  virtual void enqueue(std::function<void()> work) = 0;

  /// Returns a fence's number. All work that was queued before the fence is done once
  /// `completed_fence` has reached that number.
  virtual std::uint64_t record_fence() = 0;
  /// Throws the error of any work that has failed.
  virtual std::uint64_t completed_fence() = 0;
  virtual void wait() noexcept = 0;

  /// On a GPU, either end may be pinned memory.
  virtual void copy(std::span<const Copy> copies) = 0;
  /// Fills each range with copies of the lowest `width` bytes of `bits`.
  virtual void fill(std::span<const std::span<std::byte>> ranges, std::uint64_t bits,
                    std::size_t width) = 0;

  /// Makes a stopwatch for the calls that queue work. On a GPU it times that work too, and gives
  /// the longer total.
  virtual std::unique_ptr<Stopwatch> make_stopwatch() = 0;
};

struct CpuOptions {
  /// The most threads that share one loop. With 0, the caller does all work as it queues it.
  unsigned threads = 0;
  /// If set, the thread that has completed some work calls this.
  std::function<void()> on_progress;
};

std::unique_ptr<Processor> make_cpu_processor(const CpuOptions& options = {});
/// Makes a synchronous processor that shares another's threads for its loops.
std::unique_ptr<Processor> make_cpu_processor(ThreadPool& threads);
/// The stream's GPU must be current.
std::unique_ptr<Processor> make_cuda_processor(const std::shared_ptr<CUstream_st>& stream);

}  // namespace headrace
