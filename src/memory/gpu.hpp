// The few CUDA calls that code outside the CUDA back end needs, declared without CUDA's headers.
// Only those that cover all streams spoil the capture of a CUDA graph that is under way.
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
  /// The CUDA version that the driver supports, such as 13000 for CUDA 13.0.
  int driver_version = 0;
};

namespace gpu {

/// Makes the GPU current on this thread. Throws InputError saying why it cannot be used.
Gpu open(int index);
/// Like `open`, but returns nothing if the GPU cannot be used. It then warns if a driver is
/// installed.
std::optional<Gpu> open_if_usable(int index);
/// Returns the kind of memory that `automatic` stands for.
MemoryKind best_memory(const std::optional<Gpu>& gpu);

/// Makes the GPU current. On Headrace's own threads it also exempts UCX's calls, and all others,
/// from the rules that CUDA applies while any thread of the process captures a graph.
void use(int index);
/// Returns this thread's current GPU, or 0 if there is none.
int current() noexcept;

/// Makes a GPU current for a scope, if one is given, and then restores the user's.
class Using {
 public:
  explicit Using(std::optional<int> index);
  Using(Using&&) = delete;
  ~Using();

 private:
  std::optional<int> before_;
};

/// Waits for this process's work on all streams of a GPU. This thread's current GPU does not
/// change.
void wait_for_all_work(int index) noexcept;
std::shared_ptr<std::byte> allocate(std::size_t bytes);
/// Locks host memory and maps it at the same address, for as long as the result lives.
std::shared_ptr<std::byte> pin(const std::shared_ptr<std::byte>& host, std::size_t bytes);
/// Copies between any kinds of memory, and returns when the bytes have arrived. It does not wait
/// for work on other streams.
void copy(std::byte* to, const std::byte* from, std::size_t bytes);
/// Queues such a copy on a stream.
void copy_on(CUstream_st* stream, std::byte* to, const std::byte* from, std::size_t bytes);
/// Queues a copy of `rows` rows of `bytes` each. They lie back to back at `from`, and `stride`
/// apart at `to`.
void scatter_on(CUstream_st* stream, std::byte* to, std::size_t stride, const std::byte* from,
                std::size_t bytes, std::size_t rows);

/// Whether the current GPU can hand its memory to a NIC as a dma-buf.
bool exports_dma_buf();
/// Returns the current GPU's UUID, which is the same in every process, whichever devices each can
/// see.
std::string identity();
/// Returns the index of the GPU with this UUID, if this process can see it.
std::optional<int> find(const std::string& identity);
/// Returns the IPC handle with which another process can map a whole allocation. It is empty if
/// CUDA does not allow that.
std::string export_handle(std::byte* allocation);
/// Maps another process's allocation for as long as the result lives. Throws Error if it cannot.
std::shared_ptr<std::byte> import_handle(const std::string& handle);

class Event {
 public:
  Event();

  void record(CUstream_st* stream);
  /// Records this process's work on all streams of the current GPU. With a driver before CUDA 12.5,
  /// this call waits for that work instead.
  void record_all_work();
  [[nodiscard]] bool done() const;
  void wait() const noexcept;
  [[nodiscard]] CUevent_st* get() const { return event_.get(); }

 private:
  std::shared_ptr<CUevent_st> event_;
};

/// Records this process's work on all streams of a GPU that it has opened. It needs no current GPU,
/// and does not change it. Returns nothing with a driver before CUDA 12.5, or in a forked child.
std::optional<Event> try_record_all_work(int index) noexcept;

/// Makes a stream that does not synchronise with the default one. Destroying it waits for its work.
std::shared_ptr<CUstream_st> make_stream();

}  // namespace gpu
}  // namespace headrace
