#include <algorithm>

#include "core/names.hpp"
#include "memory/gpu.hpp"
#include "python/bindings.hpp"
#include "python/copied_tensor.hpp"
#include "python/held.hpp"

namespace headrace::python {
namespace {

using Shape = std::vector<std::uint64_t>;

template <typename Value>
nb::bytes for_each_frame(const HeldBatch& held, Value value) {
  std::vector<decltype(value(FrameInfo()))> values(held.batch.size());
  std::ranges::transform(held.batch.frames(), values.begin(), value);
  return nb::bytes(values.data(), values.size() * sizeof values[0]);
}

std::byte* bytes_at(const HeldBatch& held, std::uint64_t offset, std::uint64_t size) {
  const std::uint64_t all = held.batch.size_bytes();
  if (offset > all || size > all - offset) fail("the range extends beyond the end of the batch");
  return const_cast<std::byte*>(held.batch.data()) + offset;
}

template <typename... Access>
nb::object view_as(nb::handle owner, std::uint64_t offset, const ArrayType& type) {
  const HeldBatch& held = nb::cast<const HeldBatch&>(owner);
  const bool device = held.batch.memory() == MemoryKind::device;
  return nb::ndarray<nb::array_api, Access...>(
             bytes_at(held, offset, type.size_bytes()), type.shape.size(), type.shape.data(), owner,
             nullptr, to_dlpack(type.dtype),
             device ? nb::device::cuda::value : nb::device::cpu::value, device ? held.gpu : 0)
      .cast(nb::rv_policy::reference);
}

nb::list parts_of(const HeldBatch& held) {
  nb::list parts;
  std::uint64_t start = 0;
  for (const FrameInfo& frame : held.batch.frames()) {
    for (const Part& part : frame.parts)
      parts.append(nb::make_tuple(start + part.offset, name_of(part.type.dtype), part.type.shape));
    start += frame.size;
  }
  return parts;
}

void bind_frames(nb::class_<HeldBatch>& held) {
  held.def("ids",
           [](const HeldBatch& self) {
             return for_each_frame(self, [](const FrameInfo& frame) { return frame.id; });
           })
      .def("complete",
           [](const HeldBatch& self) {
             return for_each_frame(self, [](const FrameInfo& frame) {
               return static_cast<std::uint8_t>(frame.complete());
             });
           })
      .def("times",
           [](const HeldBatch& self) {
             return for_each_frame(self, [](const FrameInfo& frame) { return frame.received; });
           })
      .def("fields",
           [](const HeldBatch& self) {
             nb::dict fields;
             for (std::size_t i = 0; const std::string& name : self.batch.stream().fields) {
               fields[name.c_str()] = for_each_frame(
                   self, [at = i++](const FrameInfo& frame) { return frame.fields.at(at); });
             }
             return fields;
           })
      .def("missing", [](const HeldBatch& self) {
        std::vector<std::vector<std::pair<std::uint64_t, std::uint64_t>>> all;
        for (const FrameInfo& frame : self.batch.frames()) {
          all.emplace_back();
          for (const ByteRange& range : frame.missing)
            all.back().emplace_back(range.offset, range.size);
        }
        return all;
      });
}

}  // namespace

void bind_batch(nb::module_& module) {
  nb::class_<HeldBatch> held(module, "Held");
  bind_frames(held);
  held.def("facts",
           [](const HeldBatch& self) {
             const Batch& batch = self.batch;
             const StreamInfo& stream = batch.stream();
             return nb::make_tuple(batch.size(), batch.size_bytes(),
                                   batch.frames().front().restarts, batch.relay(),
                                   name_of(batch.memory()), self.gpu,
                                   stream.sparse   ? "sparse"
                                   : stream.varies ? "message"
                                                   : "frames",
                                   name_of(stream.dtype), stream.shape);
           })
      .def("relay_id", [](const HeldBatch& self) { return self.batch.relay_id(); })
      .def("parts", parts_of)
      .def("view",
           [](nb::handle self, std::uint64_t offset, std::string_view dtype, Shape shape,
              bool writable) {
             const ArrayType type{parse_dtype(dtype), std::move(shape)};
             return writable ? view_as<>(self, offset, type) : view_as<nb::ro>(self, offset, type);
           })
      .def("copy",
           [](const HeldBatch& self, std::uint64_t offset, std::string_view dtype, Shape shape,
              bool to_cpu, bool versioned) {
             const ArrayType type{parse_dtype(dtype), std::move(shape)};
             const bool device = self.batch.memory() == MemoryKind::device;
             return copied_tensor(bytes_at(self, offset, type.size_bytes()), type,
                                  device ? std::optional(self.gpu) : std::nullopt, to_cpu,
                                  versioned);
           })
      .def("fetch", [](const HeldBatch& self, std::uint64_t offset,
                       const nb::ndarray<nb::c_contig, nb::device::cpu>& into) {
        const GilRelease gil_release;
        if (into.nbytes() == 0) return;
        gpu::copy(static_cast<std::byte*>(into.data()), bytes_at(self, offset, into.nbytes()),
                  into.nbytes());
      });
}

}  // namespace headrace::python
