// The little of CUDA that rooms other than compute/cuda need, without its headers.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "headrace/types.hpp"

struct CUstream_st;
struct CUevent_st;

namespace headrace {

struct Gpu {
  int index = 0;
  std::string name;
  bool integrated = false;
  std::string bus_address;
  std::size_t memory_bytes = 0;
  /// As 13000 for CUDA 13.0.
  int driver_version = 0;
};

namespace gpu {

/// Makes the GPU current on this thread. Throws InputError saying why it cannot be used.
Gpu open(int index);
/// The same, but nothing where it cannot be used, with a warning if a GPU is installed.
std::optional<Gpu> open_if_usable(int index);
/// What `automatic` stands for.
MemoryKind best_memory(const std::optional<Gpu>& gpu);

void use(int index);
/// On this thread; 0 where there is no GPU.
int current() noexcept;
/// Of this process, on any stream. The thread's current GPU stays as it is.
void wait_for_all_work(int index) noexcept;
std::shared_ptr<std::byte> allocate(std::size_t bytes);
/// Locks host memory and maps it at the same address, for as long as the result lives.
std::shared_ptr<std::byte> pin(const std::shared_ptr<std::byte>& host, std::size_t bytes);
/// Between any kinds of memory. Returns when the bytes have arrived. It waits for no other stream.
void copy(std::byte* to, const std::byte* from, std::size_t bytes);
/// The same, queued on a stream.
void copy_on(CUstream_st* stream, std::byte* to, const std::byte* from, std::size_t bytes);

/// Whether the current GPU can hand its memory to a NIC as a dma-buf.
bool exports_dma_buf();
/// The same for one GPU in every process, whichever devices each can see. Of the current GPU.
std::string identity();
/// What another process needs to map a whole allocation; empty where CUDA does not allow that.
std::string export_handle(std::byte* allocation);
/// Maps it into this process for as long as the result lives. Throws Error.
std::shared_ptr<std::byte> import_handle(const std::string& handle);

class Event {
 public:
  Event();

  void record(CUstream_st* stream);
  /// Of this process on the current GPU, on any stream. A driver before CUDA 12.5 waits for it
  /// here.
  void record_all_work();
  [[nodiscard]] bool done() const;
  void wait() const noexcept;
  [[nodiscard]] CUevent_st* get() const { return event_.get(); }

 private:
  std::shared_ptr<CUevent_st> event_;
};

/// A stream that does not synchronise with the default one. Destroying it waits for its work.
std::shared_ptr<CUstream_st> make_stream();

}  // namespace gpu
}  // namespace headrace
