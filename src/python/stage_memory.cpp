#include "python/stage_memory.hpp"

#include <cstring>

#include "memory/buffer.hpp"
#include "memory/buffer_registry.hpp"
#include "python/views.hpp"
#include "stages/python/stream_order.hpp"

namespace headrace::python {
namespace {

template <typename T = std::byte>
T* pointer(std::uintptr_t number) {
  return reinterpret_cast<T*>(number);  // NOLINT(performance-no-int-to-ptr)
}

/// A range of memory that stays allocated while any view of it lives. `gpu` is -1 on the CPU.
struct StageMemory {
  static std::optional<StageMemory> find(std::uintptr_t address, std::size_t size, int gpu) {
    auto owner = BufferRegistry::instance().find(address, size);
    if (!owner) return std::nullopt;
    return StageMemory{std::move(owner), {pointer(address), size}, gpu};
  }

  static StageMemory zeros(std::size_t size, int gpu) {
    const GilRelease gil_release;
    const gpu::Using using_gpu(gpu < 0 ? std::nullopt : std::optional(gpu));
    const auto buffer = std::make_shared<Buffer>(kind_on(gpu), size);
    return {buffer, {buffer->data(), size}, gpu};
  }

  static MemoryKind kind_on(int gpu) { return gpu < 0 ? MemoryKind::host : MemoryKind::device; }
  [[nodiscard]] Viewed viewed() const { return {bytes, kind_on(gpu), gpu}; }

  std::shared_ptr<const void> owner;
  std::span<std::byte> bytes;
  int gpu;
};

/// An array that a stage has returned, taken from a DLPack capsule, which this keeps alive.
struct StageTensor {
  [[nodiscard]] bool is_contiguous() const {
    std::int64_t stride = 1;
    for (std::size_t axis = array.ndim(); axis-- > 0;) {
      if (array.shape(axis) > 1 && array.stride(axis) != stride) return array.size() == 0;
      stride *= static_cast<std::int64_t>(array.shape(axis));
    }
    return true;
  }

  [[nodiscard]] nb::tuple facts() const {
    const std::vector<std::int64_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
    return nb::make_tuple(reinterpret_cast<std::uintptr_t>(array.data()),
                          name_of(from_dlpack(array.dtype())), shape, is_contiguous());
  }

  nb::ndarray<nb::ro> array;
};

/// Make and use it with its GPU current.
struct StageStream {
  std::shared_ptr<CUstream_st> stream = gpu::make_stream();
  gpu::Event scratch;
};

void bind_stream(nb::module_& module) {
  nb::class_<gpu::Event>(module, "StageEvent").def("done", &gpu::Event::done);
  nb::class_<StageStream>(module, "StageStream")
      .def(nb::init<>())
      .def("handle",
           [](const StageStream& self) {
             return reinterpret_cast<std::uintptr_t>(self.stream.get());
           })
      .def("order",
           [](StageStream& self, std::uintptr_t first, std::uintptr_t then) {
             order_streams(pointer<CUstream_st>(first), pointer<CUstream_st>(then), self.scratch);
           })
      .def("copy",
           [](StageStream& self, std::uintptr_t to, std::uintptr_t from, std::size_t bytes) {
             gpu::copy_on(self.stream.get(), pointer(to), pointer(from), bytes);
           })
      .def("record",
           [](const StageStream& self) {
             gpu::Event event;
             event.record(self.stream.get());
             return event;
           })
      .def("wait", [](const StageStream& self) {
        const GilRelease gil_release;
        gpu::Event event;
        event.record(self.stream.get());
        event.wait();
      });
}

}  // namespace

void bind_stage_memory(nb::module_& module) {
  nb::class_<StageMemory> memory(module, "StageMemory");
  bind_views(memory);
  memory.def_static("find", StageMemory::find)
      .def_static("zeros", StageMemory::zeros)
      .def("address", [](const StageMemory& self) {
        return reinterpret_cast<std::uintptr_t>(self.bytes.data());
      });
  nb::class_<StageTensor>(module, "StageTensor")
      .def(nb::init<nb::ndarray<nb::ro>>())
      .def("facts", &StageTensor::facts);
  module.def("copy_on_host", [](std::uintptr_t to, std::uintptr_t from, std::size_t bytes) {
    const GilRelease gil_release;
    std::memmove(pointer(to), pointer(from), bytes);
  });
  bind_stream(module);
}

}  // namespace headrace::python
