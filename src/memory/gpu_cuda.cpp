#include <thread>

#include "core/at_exit.hpp"
#include "core/thread.hpp"
#include "core/units.hpp"
#include "memory/cuda_check.hpp"
#include "memory/gpu.hpp"

namespace headrace::gpu {
namespace {

/// Looks up a driver function that the runtime has no equivalent for, since libcuda is not linked.
/// Returns null if the driver lacks it.
template <typename Function>
Function* driver_function([[maybe_unused]] const char* name) {
  void* found = nullptr;
#if CUDART_VERSION >= 12050
  if (cudaGetDriverEntryPointByVersion(name, &found, 12050, cudaEnableDefault) != cudaSuccess)
    cudaGetLastError();
#endif
  return reinterpret_cast<Function*>(found);
}

/// While any thread captures a graph, CUDA refuses the calls of all threads that allocate or wait,
/// and cancels the capture. That guards against leaving work out of the graph, and Headrace's work
/// belongs in none, so this lifts the rule for one thread and one scope.
class BesideCaptures {
 public:
  BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCaptures(BesideCaptures&&) = delete;
  ~BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

void exempt_own_thread_from_captures() {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  if (NamedThread::is_current()) cudaThreadExchangeStreamCaptureMode(&mode);
}

std::string identity_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "asking for the GPU's id");
  return {properties.uuid.bytes, sizeof properties.uuid.bytes};
}

}  // namespace

int current() noexcept {
  int index = 0;
  if (cudaGetDevice(&index) != cudaSuccess) cudaGetLastError();
  return index;
}

void wait_for_all_work(int index) noexcept {
  const auto wait = [index] {
    if (cudaSetDevice(index) == cudaSuccess) cudaDeviceSynchronize();
  };
  try {
    std::thread(wait).join();
  } catch (const std::exception&) {  // No thread can start, so this one changes device for a while.
    const int before = current();
    wait();
    cudaSetDevice(before);
  }
}

Gpu open(int index) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    reject("no GPU can be used: there is no NVIDIA driver for CUDA {} (see `nvidia-smi`)",
           CUDART_VERSION / 1000);
  }
  if (status == cudaSuccess && index >= count) {
    reject("there is no cuda:{}; this machine has {} (see `nvidia-smi -L`)", index, count);
  }
  cudaDeviceProp properties{};
  if (status == cudaSuccess) status = cudaSetDevice(index);
  if (status == cudaSuccess) status = cudaGetDeviceProperties(&properties, index);
  if (status != cudaSuccess) {
    cudaGetLastError();
    reject("cuda:{} cannot be used: {} (see `nvidia-smi` and CUDA_VISIBLE_DEVICES)", index,
           cudaGetErrorString(status));
  }
  if (properties.canUseHostPointerForRegisteredMem == 0) {
    reject("cuda:{} ({}) cannot read pinned memory at its host address", index, properties.name);
  }
  Gpu gpu{index, properties.name, properties.integrated != 0,
          fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID, properties.pciBusID,
                      properties.pciDeviceID),
          properties.totalGlobalMem};
  cudaDriverGetVersion(&gpu.driver_version);
  exempt_own_thread_from_captures();
  return gpu;
}

void use(int index) {
  check(cudaSetDevice(index), "choosing the GPU");
  exempt_own_thread_from_captures();
}

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  const BesideCaptures beside_captures;
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes),
        fmt::format("allocating {} on the GPU (lower output.pool or --capacity)",
                    format_size(bytes)));
  std::shared_ptr<std::byte> owner(static_cast<std::byte*>(memory), [](std::byte* unused) {
    const BesideCaptures beside_later_captures;
    cudaFree(unused);
  });
  check(cudaMemsetAsync(memory, 0, bytes, cudaStreamPerThread), "clearing GPU memory");
  check(cudaStreamSynchronize(cudaStreamPerThread), "clearing GPU memory");
  return owner;
}

std::shared_ptr<std::byte> pin(const std::shared_ptr<std::byte>& host, std::size_t bytes) {
  const BesideCaptures beside_captures;
  std::byte* const memory = host.get();
  const cudaError_t status =
      cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable);
  if (status == cudaErrorHostMemoryAlreadyRegistered) {  // UCX pins the memory that it allocates.
    cudaGetLastError();
    return host;
  }
  check(status, fmt::format("pinning {} of host memory", format_size(bytes)));
  return {memory, [host](std::byte* pinned) {
            const BesideCaptures beside_later_captures;
            cudaHostUnregister(pinned);
          }};
}

void copy_on(CUstream_st* stream, std::byte* to, const std::byte* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
}

void scatter_on(CUstream_st* stream, std::byte* to, std::size_t stride, const std::byte* from,
                std::size_t bytes, std::size_t rows) {
  if (rows == 1 || stride == bytes) return copy_on(stream, to, from, rows * bytes);
  check(cudaMemcpy2DAsync(to, stride, from, bytes, bytes, rows, cudaMemcpyDefault, stream),
        "copying");
}

void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  const BesideCaptures beside_captures;
  thread_local const std::shared_ptr<CUstream_st> stream = make_stream();
  copy_on(stream.get(), to, from, bytes);
  check(cudaStreamSynchronize(stream.get()), "copying");
}

bool exports_dma_buf() {
  // Only the driver's header names this attribute, but the runtime passes its number on.
  constexpr auto kDmaBufSupported = static_cast<cudaDeviceAttr>(124);
  int index = 0;
  int supported = 0;
  if (cudaGetDevice(&index) != cudaSuccess ||
      cudaDeviceGetAttribute(&supported, kDmaBufSupported, index) != cudaSuccess) {
    cudaGetLastError();
  }
  return supported != 0;
}

std::string identity() { return identity_of(current()); }

std::optional<int> find(const std::string& identity) {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) cudaGetLastError();
  for (int index = 0; index < count; ++index) {
    if (identity_of(index) == identity) return index;
  }
  return std::nullopt;
}

std::string export_handle(std::byte* allocation) {
  cudaIpcMemHandle_t handle{};
  if (cudaIpcGetMemHandle(&handle, allocation) == cudaSuccess) {
    return {handle.reserved, sizeof handle.reserved};
  }
  cudaGetLastError();
  return {};
}

std::shared_ptr<std::byte> import_handle(const std::string& handle) {
  cudaIpcMemHandle_t theirs{};
  handle.copy(theirs.reserved, sizeof theirs.reserved);
  void* memory = nullptr;
  check(cudaIpcOpenMemHandle(&memory, theirs, cudaIpcMemLazyEnablePeerAccess),
        "mapping the memory of another process");
  // Any thread may drop the last reference, so the deleter selects the right GPU and then restores
  // the thread's own.
  return {static_cast<std::byte*>(memory), [owner = current()](std::byte* mapped) {
            const BesideCaptures beside_captures;
            int before = owner;
            cudaGetDevice(&before);
            cudaSetDevice(owner);
            cudaIpcCloseMemHandle(mapped);
            if (before != owner) cudaSetDevice(before);
          }};
}

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  event_.reset(event, cudaEventDestroy);
}

void Event::record(CUstream_st* stream) {
  check(cudaEventRecord(event_.get(), stream), "recording an event");
}

void Event::record_all_work() {
  static const auto current_context = driver_function<int(void**)>("cuCtxGetCurrent");
  static const auto record_context = driver_function<int(void*, cudaEvent_t)>("cuCtxRecordEvent");
  void* context = nullptr;
  if (current_context == nullptr || record_context == nullptr || current_context(&context) != 0 ||
      record_context(context, event_.get()) != 0) {
    check(cudaDeviceSynchronize(), "waiting for the GPU's work");
  }
}

bool Event::done() const {
  const BesideCaptures beside_captures;
  const cudaError_t status = cudaEventQuery(event_.get());
  if (status == cudaErrorNotReady) return false;
  check(status, "running a kernel");
  return true;
}

void Event::wait() const noexcept {
  const BesideCaptures beside_captures;
  cudaEventSynchronize(event_.get());
}

std::optional<Event> try_record_all_work(int index) noexcept try {
  static const auto retain = driver_function<int(void**, int)>("cuDevicePrimaryCtxRetain");
  static const auto release = driver_function<int(int)>("cuDevicePrimaryCtxRelease");
  static const auto push = driver_function<int(void*)>("cuCtxPushCurrent");
  static const auto pop = driver_function<int(void**)>("cuCtxPopCurrent");
  static const auto record = driver_function<int(void*, cudaEvent_t)>("cuCtxRecordEvent");
  void* context = nullptr;
  if (record == nullptr || retain(&context, index) != 0) return std::nullopt;
  const AtExit released([&] { release(index); });
  // Unlike cudaSetDevice, this can be undone on a thread that has used no GPU yet.
  if (push(context) != 0) return std::nullopt;
  const AtExit popped([&] { pop(&context); });
  Event event;
  if (record(context, event.get()) != 0) return std::nullopt;
  return event;
} catch (const std::exception&) {
  return std::nullopt;
}

std::shared_ptr<CUstream_st> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, [](cudaStream_t finished) {
            const BesideCaptures beside_captures;
            cudaStreamSynchronize(finished);
            cudaStreamDestroy(finished);
          }};
}

}  // namespace headrace::gpu
