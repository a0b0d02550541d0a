// Shows the memory of a batch or a slot to frameworks, through DLPack.
#pragma once

#include <span>

#include "core/names.hpp"
#include "python/bindings.hpp"
#include "python/copied_tensor.hpp"

namespace headrace::python {

struct Viewed {
  [[nodiscard]] std::byte* at(std::uint64_t offset, std::uint64_t size) const {
    if (offset > bytes.size() || size > bytes.size() - offset)
      fail("the range extends beyond the end of the batch");
    return bytes.data() + offset;
  }

  std::span<std::byte> bytes;
  MemoryKind memory;
  int gpu;
};

template <typename... Access>
nb::object view_as(nb::handle owner, std::byte* data, const ArrayType& type,
                   nb::dlpack::device device) {
  return nb::ndarray<nb::array_api, Access...>(data, type.shape.size(), type.shape.data(), owner,
                                               nullptr, to_dlpack(type.dtype), device.device_type,
                                               device.device_id)
      .cast(nb::rv_policy::reference);
}

/// Adds the methods with which Python's Array reads the memory that `Owner::viewed` returns.
template <typename Owner>
void bind_views(nb::class_<Owner>& owner) {
  using Shape = std::vector<std::uint64_t>;
  owner.def("view", [](nb::handle self, std::uint64_t offset, std::string_view dtype, Shape shape,
                       bool writable, bool on_gpu) {
    const Viewed viewed = nb::cast<const Owner&>(self).viewed();
    const ArrayType type{parse_dtype_or_bool(dtype), std::move(shape)};
    std::byte* const data = viewed.at(offset, type.size_bytes());
    const nb::dlpack::device device{on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
                                    on_gpu ? viewed.gpu : 0};
    return writable ? view_as<>(self, data, type, device)
                    : view_as<nb::ro>(self, data, type, device);
  });
  owner.def("copy", [](const Owner& self, std::uint64_t offset, std::string_view dtype, Shape shape,
                       bool to_gpu, bool versioned) {
    const Viewed viewed = self.viewed();
    const ArrayType type{parse_dtype_or_bool(dtype), std::move(shape)};
    const bool needs_gpu = to_gpu || viewed.memory == MemoryKind::device;
    return copied_tensor(viewed.at(offset, type.size_bytes()), type,
                         needs_gpu ? std::optional(viewed.gpu) : std::nullopt, !to_gpu, versioned);
  });
  owner.def("fetch", [](const Owner& self, std::uint64_t offset,
                        const nb::ndarray<nb::c_contig, nb::device::cpu>& into) {
    if (into.nbytes() == 0) return;
    const std::byte* const from = self.viewed().at(offset, into.nbytes());
    const GilRelease gil_release;
    gpu::copy(static_cast<std::byte*>(into.data()), from, into.nbytes());
  });
}

}  // namespace headrace::python
