#include "headrace/publisher.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.hpp"
#include "core/names.hpp"
#include "core/parallel_copy.hpp"
#include "memory/gpu.hpp"
#include "python/bindings.hpp"

namespace headrace::python {
namespace {

using Arrays = std::vector<nb::ndarray<nb::ro, nb::c_contig>>;

struct CopyingPublisher : Publisher {
  using Publisher::Publisher;

  ParallelCopy copier;
};

struct PublisherHandle : Threaded<CopyingPublisher> {
  PublisherHandle(const std::string& address, const PublisherOptions& given)
      : Threaded("publisher", address, given), options(given) {}

  PublisherOptions options;
};

/// A message that is sent straight from the user's arrays, which this keeps alive.
struct ZeroCopySend {
  Arrays arrays;
  Sending sending;
};

std::vector<Array> describe(const Arrays& arrays) {
  std::vector<Array> described;
  for (const auto& array : arrays) {
    const bool device = array.device_type() == nb::device::cuda::value;
    described.push_back(
        {array.data(),
         {from_dlpack(array.dtype()), {array.shape_ptr(), array.shape_ptr() + array.ndim()}},
         device ? MemoryKind::device : MemoryKind::host});
  }
  return described;
}

/// Waits until the GPU has finished writing the arrays. Their framework has made CUDA's default
/// stream wait for that work, so an event on that stream is enough.
void await_writers(const Arrays& arrays) {
  for (const auto& array : arrays) {
    if (array.device_type() != nb::device::cuda::value) continue;
    const SavedGpu saved_gpu(MemoryKind::device);
    gpu::use(array.device_id());
    gpu::Event written;
    written.record(nullptr);
    written.wait();
    saved_gpu.restore();
  }
}

std::size_t count_frames(const std::vector<Array>& arrays, const ArrayType& frame) {
  const ArrayType& given = arrays.at(0).type;
  if (arrays.size() == 1 && given == frame) return 1;
  if (arrays.size() != 1 || given.dtype != frame.dtype || given.shape.empty() ||
      !std::ranges::equal(std::span(given.shape).subspan(1), frame.shape)) {
    reject("this stream takes one array of {} in the shape [{}] or [n, {}], not {} [{}]",
           name_of(frame.dtype), fmt::join(frame.shape, ", "), fmt::join(frame.shape, ", "),
           name_of(given.dtype), fmt::join(given.shape, ", "));
  }
  return given.shape[0];
}

std::optional<std::uint64_t> copy_and_publish(CopyingPublisher& publisher,
                                              const PublisherOptions& options,
                                              const std::vector<Array>& arrays, Duration timeout) {
  std::vector<ArrayType> types(arrays.size());
  std::ranges::transform(arrays, types.begin(), &Array::type);
  auto slot = options.frame
                  ? publisher.try_borrow_frames(count_frames(arrays, *options.frame), timeout)
                  : publisher.try_borrow(types, timeout);
  if (!slot) return std::nullopt;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const std::size_t bytes = types[i].size_bytes();
    if (bytes == 0) continue;
    std::byte* const to = options.frame ? slot->data() : slot->part(i);
    const auto* const from = static_cast<const std::byte*>(arrays[i].data);
    if (options.memory == MemoryKind::device || arrays[i].memory == MemoryKind::device) {
      gpu::copy(to, from, bytes);
    } else {
      publisher.copier.copy(to, {from, bytes});
    }
  }
  return publisher.publish(std::move(*slot));
}

void construct_publisher(PublisherHandle* self, const std::string& address,
                         std::optional<std::pair<std::string, std::vector<std::uint64_t>>> frame,
                         std::string_view memory, std::size_t pool, int gpu,
                         std::string_view when_full, double close_timeout, std::string token,
                         std::string_view require, bool quiet) {
  constexpr std::array<std::string_view, 2> kWhenFull{"drop", "wait"};
  PublisherOptions options{.memory = parse_memory_kind(memory),
                           .pool_bytes = pool,
                           .gpu = gpu,
                           .when_full = static_cast<WhenFull>(choose(when_full, kWhenFull)),
                           .close_timeout = from_seconds(close_timeout),
                           .token = std::move(token),
                           .require = parse_require(require),
                           .log = quiet ? log::only_warnings : Log()};
  if (frame) options.frame = {parse_dtype(frame->first), frame->second};
  const SavedGpu saved_gpu(options.memory);
  if (options.memory == MemoryKind::automatic)
    options.memory = gpu::best_memory(gpu::open_if_usable(gpu));
  new (self) PublisherHandle(address, options);
  saved_gpu.restore();
}

nb::dict report_of(const PublisherHandle& self) {
  const PublisherReport report = self.with(std::mem_fn(&Publisher::report));
  nb::dict groups;
  for (const auto& [name, counts] : report.groups) {
    nb::dict group;
    group["delivered"] = counts.delivered;
    group["no_consumer"] = counts.no_consumer;
    group["no_credit"] = counts.no_credit;
    group["skipped"] = counts.skipped;
    group["declined"] = counts.declined;
    group["unconfirmed"] = counts.unconfirmed;
    groups[name.c_str()] = group;
  }
  nb::dict all;
  all["published"] = report.published;
  all["consumers"] = report.consumers;
  all["groups"] = groups;
  return all;
}

}  // namespace

void bind_publisher(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<ZeroCopySend>(module, "Loan")
      .def_prop_ro("id", [](const ZeroCopySend& self) { return self.sending.id(); })
      .def(
          "wait",
          [](const ZeroCopySend& self, double seconds) {
            return self.sending.wait(from_seconds(seconds));
          },
          nb::call_guard<GilRelease>());
  nb::class_<PublisherHandle>(module, "Publisher")
      .def("__init__", construct_publisher, "address"_a, "frame"_a.none(), "memory"_a, "pool"_a,
           "gpu"_a, "when_full"_a, "close_timeout"_a, "token"_a, "require"_a, "quiet"_a)
      .def("address",
           [](const PublisherHandle& self) { return self.with(std::mem_fn(&Publisher::address)); })
      .def("set_latency",
           [](const PublisherHandle& self, std::string_view mode) {
             self.with([on = parse_low_latency(mode)](Publisher& it) { it.set_low_latency(on); });
           })
      .def("memory", [](const PublisherHandle& self) { return name_of(self.options.memory); })
      .def("wait_for",
           [](const PublisherHandle& self, std::size_t count, double seconds) {
             return self.with([&](Publisher& it) {
               return it.wait_for_consumers(count, from_seconds(seconds));
             });
           })
      .def("send",
           [](const PublisherHandle& self, const Arrays& arrays, double seconds) {
             return self.with([&](CopyingPublisher& it) {
               await_writers(arrays);
               return copy_and_publish(it, self.options, describe(arrays), from_seconds(seconds));
             });
           })
      .def("lend",
           [](const PublisherHandle& self, const Arrays& arrays) {
             return ZeroCopySend{arrays, self.with([&](Publisher& it) {
                                   await_writers(arrays);
                                   return it.send(describe(arrays));
                                 })};
           })
      .def("finish",
           [](const PublisherHandle& self) { self.with([](Publisher& it) { it.close(); }); })
      .def("abandon",
           [](const PublisherHandle& self, const nb::bytes& reason) {
             const std::string text(reason.c_str(), reason.size());
             self.with([&](Publisher& it) { it.abandon_with(text); });
           })
      .def("report", report_of)
      .def("close", [](PublisherHandle& self) { self.close(); });
}

}  // namespace headrace::python
