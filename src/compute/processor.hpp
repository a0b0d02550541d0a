#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/bytes.hpp"
#include "memory/buffer.hpp"
#include "memory/gather.hpp"

struct CUstream_st;

namespace headrace {

/// The device that stages run on: its memory, its queue of work, and the operations that all need.
///
/// Work runs in the order in which it was queued. The CPU does it during the call, and a GPU does
/// it later, on `stream()`. Only `load` and `wait` block, and a list that is passed in need not
/// outlive the call. One thread uses a Processor.
class Processor {
 public:
  virtual ~Processor() = default;

  /// The kind of memory that frames, and all else that queued work points to, must be in.
  [[nodiscard]] virtual MemoryKind memory() const = 0;
  /// Null on the CPU.
  [[nodiscard]] virtual CUstream_st* stream() const = 0;
  /// Copies constants into a new buffer of that kind.
  virtual Buffer load(Bytes bytes) = 0;

  /// Returns a fence's number, counting from 1. All work that was queued before the fence is done
  /// once `completed_fence` has reached that number.
  virtual std::uint64_t record_fence() = 0;
  virtual std::uint64_t completed_fence() = 0;
  virtual void wait() noexcept = 0;

  /// On a GPU, either end may be pinned memory.
  virtual void copy(std::span<const Copy> copies) = 0;
  /// Fills each range with copies of the lowest `width` bytes of `bits`.
  virtual void fill(std::span<const std::span<std::byte>> ranges, std::uint64_t bits,
                    std::size_t width) = 0;
};

std::unique_ptr<Processor> make_cpu_processor();
/// The stream's GPU must be current.
std::unique_ptr<Processor> make_cuda_processor(const std::shared_ptr<CUstream_st>& stream);

}  // namespace headrace
