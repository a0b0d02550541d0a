#include "python/copied_tensor.hpp"

#include <cstring>
#include <new>

#include "core/bytes.hpp"
#include "memory/gpu.hpp"

namespace headrace::python {
namespace {

// These two are DLPack's DLManagedTensor and DLManagedTensorVersioned.
struct OldTensor {
  static constexpr const char* kName = "dltensor";
  nb::dlpack::dltensor tensor;
  void* owner = nullptr;
  void (*deleter)(OldTensor*) = nullptr;
};

struct VersionedTensor {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr std::uint64_t kIsCopied = 2;
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* owner = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  std::uint64_t flags = kIsCopied;
  nb::dlpack::dltensor tensor;
};

std::shared_ptr<std::byte> allocate_on_host(std::size_t bytes) {
  constexpr std::align_val_t kAlignment{256};  // DLPack asks for as much as CUDA gives.
  return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

std::shared_ptr<std::byte> copy_of(Bytes bytes, std::optional<int> from_gpu, bool to_cpu) {
  const GilRelease gil_release;
  const std::size_t room = std::max<std::size_t>(bytes.size(), 1);
  if (!from_gpu) {
    auto memory = allocate_on_host(room);
    if (!bytes.empty()) std::memcpy(memory.get(), bytes.data(), bytes.size());
    return memory;
  }
  const gpu::Using using_gpu(from_gpu);
  auto memory = to_cpu ? allocate_on_host(room) : gpu::allocate(room);
  if (!bytes.empty()) gpu::copy(memory.get(), bytes.data(), bytes.size());
  return memory;
}

/// The owner holds no Python object, so any thread may call the deleter without the GIL.
template <typename Managed>
nb::object capsule_of(std::shared_ptr<std::byte> memory, const ArrayType& type,
                      nb::dlpack::device device) {
  struct Owner {
    std::shared_ptr<std::byte> memory;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    Managed managed;
  };
  auto owner = std::make_unique<Owner>();
  owner->memory = std::move(memory);
  owner->shape.assign(type.shape.begin(), type.shape.end());
  owner->strides.assign(type.shape.size(), 1);
  for (std::size_t axis = type.shape.size(); axis > 1; --axis)
    owner->strides[axis - 2] = owner->strides[axis - 1] * owner->shape[axis - 1];
  Managed& managed = owner->managed;
  managed.tensor = {owner->memory.get(),
                    device,
                    static_cast<std::int32_t>(type.shape.size()),
                    to_dlpack(type.dtype),
                    owner->shape.data(),
                    owner->strides.data(),
                    0};
  managed.deleter = [](Managed* self) { delete static_cast<Owner*>(self->owner); };
  // A framework that takes the tensor renames the capsule, and calls the deleter itself.
  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::kName) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  managed.owner = owner.release();
  return nb::steal(capsule);
}

}  // namespace

nb::object copied_tensor(const std::byte* data, const ArrayType& type, std::optional<int> from_gpu,
                         bool to_cpu, bool versioned) {
  auto memory = copy_of({data, type.size_bytes()}, from_gpu, to_cpu);
  const nb::dlpack::device device = from_gpu && !to_cpu
                                        ? nb::dlpack::device{nb::device::cuda::value, *from_gpu}
                                        : nb::dlpack::device{nb::device::cpu::value, 0};
  return versioned ? capsule_of<VersionedTensor>(std::move(memory), type, device)
                   : capsule_of<OldTensor>(std::move(memory), type, device);
}

}  // namespace headrace::python
