#include <algorithm>
#include <cstring>

#include "core/compressed_frame.hpp"
#include "core/stream_event.hpp"
#include "python/captures.hpp"
#include "python/held.hpp"
#include "python/message.hpp"
#include "python/offers.hpp"
#include "transport/batch/batch.hpp"
#include "transport/publish/identity/identity.hpp"

namespace headrace::python {
namespace {

template <typename Value>
nb::bytes for_each_frame(std::span<const FrameInfo> frames, Value value) {
  std::vector<decltype(value(FrameInfo()))> values(frames.size());
  std::ranges::transform(frames, values.begin(), value);
  return nb::bytes(values.data(), values.size() * sizeof values[0]);
}

void bind_frames(nb::class_<HeldBatch>& held) {
  held.def("ids", [](const HeldBatch& self) { return ids_of(self.batch.frames()); })
      .def("parts", [](const HeldBatch& self) { return parts_of(self.batch.frames()); })
      .def("meta", [](const HeldBatch& self) { return meta_of(Batch::State::of(self.batch).meta); })
      .def("complete",
           [](const HeldBatch& self) {
             return for_each_frame(self.batch.frames(), [](const FrameInfo& frame) {
               return static_cast<std::uint8_t>(frame.complete());
             });
           })
      .def("times",
           [](const HeldBatch& self) {
             return for_each_frame(self.batch.frames(),
                                   [](const FrameInfo& frame) { return frame.received; });
           })
      .def("fields",
           [](const HeldBatch& self) {
             nb::dict fields;
             for (std::size_t i = 0; const std::string& name : self.batch.stream().fields) {
               fields[name.c_str()] = for_each_frame(
                   self.batch.frames(),
                   [at = i++](const FrameInfo& frame) { return frame.fields.at(at); });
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

/// Reads the bytes of a NumPy array.
template <typename T>
std::vector<T> values_in(const nb::bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty())
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), values.size() * sizeof(T));
  return values;
}

void set_missing_ranges(Identity& identity, const std::vector<nb::bytes>& frames) {
  std::vector<std::vector<ByteRange>> ranges(frames.size());
  std::ranges::transform(frames, ranges.begin(), values_in<ByteRange>);
  identity.set_missing_ranges(std::move(ranges));
}

void bind_identity(nb::module_& module) {
  using Number = std::uint64_t;
  nb::class_<Identity>(module, "Identity")
      .def(nb::init<>())
      .def("copy", [](const Identity& self) { return self; })
      .def("size", &Identity::size)
      .def("meta", [](const Identity& self) { return meta_of(Identity::State::of(self).meta); })
      .def("merged", &Identity::merged)
      .def("select",
           [](const Identity& self, const nb::bytes& indices) {
             return self.select(values_in<std::size_t>(indices));
           })
      .def("set_ids",
           [](Identity& self, const nb::bytes& ids) { self.set_ids(values_in<Number>(ids)); })
      .def("set_times",
           [](Identity& self, const nb::bytes& times) {
             self.set_times(values_in<Identity::ReceiveTime>(times));
           })
      .def("set_field",
           [](Identity& self, std::string_view name, const nb::bytes& values) {
             self.set_field(name, values_in<Number>(values));
           })
      .def("set_gaps",
           [](Identity& self, const nb::bytes& gaps) { self.set_gaps(values_in<Number>(gaps)); })
      .def("set_missing",
           [](Identity& self, std::uint8_t rule) { self.set_missing(static_cast<Missing>(rule)); })
      .def("set_missing_ranges", set_missing_ranges);
}

}  // namespace

HeldBatch::~HeldBatch() {
  if (batch.size() == 0) return;
  release_outside_captures(std::move(batch));
  SuppliedArrays::collect();
}

nb::bytes ids_of(std::span<const FrameInfo> frames) {
  return for_each_frame(frames, [](const FrameInfo& frame) { return frame.id; });
}

nb::list parts_of(std::span<const FrameInfo> frames) {
  nb::list parts;
  std::uint64_t start = 0;
  for (const FrameInfo& frame : frames) {
    for (const Part& part : frame.parts)
      parts.append(nb::make_tuple(start + part.offset, name_of(part.type.dtype), part.type.shape));
    start += frame.size;
  }
  return parts;
}

nb::list meta_of(std::span<const std::string> texts) {
  nb::list meta;
  for (const std::string& text : texts) meta.append(nb::bytes(text.data(), text.size()));
  return meta;
}

const char* kind_of(const StreamInfo& stream) {
  if (stream.sparse) return "sparse";
  if (is_compressed(stream)) return "compressed";
  return stream.varies ? "message" : "frames";
}

void bind_batch(nb::module_& module) {
  bind_identity(module);
  nb::class_<RelayEvent>(module, "Event")
      .def("json", &RelayEvent::json)
      .def("relay", &RelayEvent::relay)
      .def("missed", &RelayEvent::missed);
  nb::class_<HeldBatch> held(module, "Held");
  bind_frames(held);
  bind_views(held);
  held.def("facts",
           [](const HeldBatch& self) {
             const Batch& batch = self.batch;
             const StreamInfo& stream = batch.stream();
             return nb::make_tuple(batch.size(), batch.size_bytes(),
                                   batch.frames().front().restarts, batch.relay(),
                                   name_of(batch.memory()), self.gpu, kind_of(stream),
                                   name_of(stream.dtype), stream.shape);
           })
      .def("acquisition", [](const HeldBatch& self) { return self.batch.acquisition(); })
      .def("stages",
           [](const HeldBatch& self) { return stages_as_json(self.batch.stream().stages); })
      .def("decompress",
           [](const HeldBatch& self, const nb::ndarray<nb::c_contig, nb::device::cpu>& into) {
             const GilRelease gil_release;
             self.batch.decompress({static_cast<std::byte*>(into.data()), into.nbytes()});
           })
      .def("identity", [](const HeldBatch& self) { return Identity(self.batch); })
      .def("relay_id", [](const HeldBatch& self) { return self.batch.relay_id(); })
      .def(
          "reply",
          [](const HeldBatch& self, const Message& message, std::string_view meta,
             std::size_t frame, double seconds) {
            message.await_ready();
            return self.batch.try_reply(message.parts(), meta, frame, from_seconds(seconds));
          },
          nb::call_guard<GilRelease>());
}

}  // namespace headrace::python
