#include "core/log.hpp"
#include "core/names.hpp"
#include "python/bindings.hpp"
#include "python/held.hpp"
#include "python/offers.hpp"
#include "transport/batch/batch.hpp"

namespace headrace::python {
namespace {

struct SubscriberHandle : Threaded<Subscriber> {
  SubscriberHandle(const std::vector<std::string>& addresses, const SubscriberOptions& options,
                   const SubscriberModes& modes)
      : Threaded("stream", addresses, options, modes), gpu(options.gpu) {}

  int gpu;
  SuppliedArrays supplied;
};

using Received = std::optional<std::variant<Batch, RelayEvent>>;

Received receive(const SubscriberHandle& self, double seconds) {
  return self.with([&](Subscriber& it) { return it.receive(from_seconds(seconds)); });
}

nb::object to_object(Received received, int gpu) {
  if (!received) return nb::none();
  if (Batch* const batch = std::get_if<Batch>(&*received))
    return nb::cast(HeldBatch(std::move(*batch), gpu));
  return nb::cast(std::get<RelayEvent>(std::move(*received)));
}

/// The keys are the same as those of `headrace recv --report`.
nb::dict to_dict(const RelayReport& report) {
  using namespace nb::literals;
  const nb::object dict = nb::module_::import_("builtins").attr("dict");
  const PathInfo& path = report.path;
  return nb::cast<nb::dict>(
      dict("frames"_a = dict("received"_a = report.frames, "gaps"_a = report.gaps),
           "bytes"_a = report.bytes, "reconnects"_a = report.reconnects,
           "restarts"_a = report.restarts, "capacity"_a = report.capacity,
           "declined"_a = report.declined, "in_place"_a = report.in_place,
           "path"_a = dict("transport"_a = path.transport, "zero_copy"_a = path.zero_copy(),
                           "protocol"_a = path.protocol, "why_slow"_a = path.why_slow)));
}

nb::dict to_dict(const PartCounts& parts) {
  nb::dict counts;
  counts["absent"] = parts.absent;
  counts["late"] = parts.late;
  counts["unmatched"] = parts.unmatched;
  return counts;
}

nb::dict stream_report(const SubscriberHandle& self) {
  const SubscriberReport report = self.with(std::mem_fn(&Subscriber::report));
  const std::vector<PartCounts> parts = self.with(std::mem_fn(&Subscriber::part_counts));
  nb::list relays;
  for (std::size_t relay = 0; relay < report.relays.size(); ++relay) {
    const auto [ended, failure, address] = self.with([&](Subscriber& it) {
      return std::tuple{it.relay_ended(relay), it.relay_failure(relay), it.relay_address(relay)};
    });
    nb::dict one = to_dict(report.relays[relay]);
    one["address"] = address;
    one["ended"] = ended;
    // An error may quote a file's name, which need not be UTF-8.
    one["failure"] = nb::bytes(failure.data(), failure.size()).attr("decode")("utf-8", "replace");
    if (!parts.empty()) one["parts"] = to_dict(parts[relay]);
    relays.append(one);
  }
  nb::dict all = to_dict(report);
  all["relays"] = relays;
  return all;
}

void construct_subscriber(SubscriberHandle* self, const std::vector<std::string>& addresses,
                          std::string group, bool latest, const std::vector<std::uint32_t>& place,
                          std::size_t capacity, std::size_t capacity_bytes, std::string_view memory,
                          int gpu, bool in_place, std::string_view require, std::string token,
                          std::optional<double> connect_timeout, bool quiet, bool decides,
                          bool allocates, std::size_t ahead, bool follow, bool join,
                          std::optional<double> join_timeout) {
  SubscriberOptions options{.group = std::move(group),
                            .sharing = latest ? Sharing::latest_only : Sharing::by_credit,
                            .capacity = capacity,
                            .capacity_bytes = capacity_bytes,
                            .memory = parse_memory_kind(memory),
                            .gpu = gpu,
                            .in_place = in_place,
                            .require = parse_require(require),
                            .token = std::move(token),
                            .log = quiet ? log::only_warnings : Log(),
                            .keeps_batches = true};
  if (!place.empty()) {
    options.sharing = Sharing::by_id;
    options.place = {place.at(0), place.at(1), place.at(2)};
  }
  if (connect_timeout) options.connect_timeout = from_seconds(*connect_timeout);
  if (decides) Deciding::set_callbacks(options, allocates);
  SubscriberModes modes{.follow = follow, .decide_in_next = DecideInNext{ahead}};
  if (join) modes.join = join_timeout ? Joining{from_seconds(*join_timeout)} : Joining{};
  const SavedGpu saved_gpu(options.memory);
  new (self) SubscriberHandle(addresses, options, modes);
  saved_gpu.restore();
}

}  // namespace

void bind_subscriber(nb::module_& module) {
  using namespace nb::literals;
  module.def("read_token", [](const std::string& file) { return read_token(file); });
  nb::class_<SubscriberHandle>(module, "Subscriber")
      .def("__init__", construct_subscriber, "addresses"_a, "group"_a, "latest"_a, "place"_a,
           "capacity"_a, "capacity_bytes"_a, "memory"_a, "gpu"_a, "in_place"_a, "require"_a,
           "token"_a, "connect_timeout"_a.none(), "quiet"_a, "decides"_a, "allocates"_a, "ahead"_a,
           "follow"_a, "join"_a, "join_timeout"_a.none())
      .def("receive", [](const SubscriberHandle& self,
                         double seconds) { return to_object(receive(self, seconds), self.gpu); })
      .def("receive_deciding",
           [](SubscriberHandle& self, double seconds, nb::handle decide) -> nb::object {
             const Deciding deciding(decide, self.supplied);
             Received received = receive(self, seconds);
             const Batch* const batch = received ? std::get_if<Batch>(&*received) : nullptr;
             const nb::object array =
                 batch != nullptr ? self.supplied.hand_out(*batch) : nb::none();
             return nb::make_tuple(to_object(std::move(received), self.gpu), array);
           })
      .def("is_receiving", [](const SubscriberHandle& self) { return self.supplied.any_awaited(); })
      .def("wake",
           [](const SubscriberHandle& self, const Wakeup& wakeup) {
             self.with([&](Subscriber& it) { it.wake(wakeup); });
           })
      .def("ended",
           [](const SubscriberHandle& self) { return self.with(std::mem_fn(&Subscriber::ended)); })
      .def("leave",
           [](const SubscriberHandle& self) { self.with(std::mem_fn(&Subscriber::leave)); })
      .def("set_latency",
           [](const SubscriberHandle& self, std::string_view mode) {
             self.with([on = parse_low_latency(mode)](Subscriber& it) { it.set_low_latency(on); });
           })
      .def("held_up",
           [](const SubscriberHandle& self) {
             return self.with(std::mem_fn(&Subscriber::report)).held_up;
           })
      .def("frame",
           [](const SubscriberHandle& self, std::size_t relay) -> nb::object {
             const auto stream = self.with([&](Subscriber& it) { return it.stream(relay); });
             if (!stream || has_messages(*stream)) return nb::none();
             return nb::make_tuple(name_of(stream->dtype), stream->shape);
           })
      .def("report", stream_report)
      .def("close", [](SubscriberHandle& self) {
        self.close();
        SuppliedArrays::collect();
      });
}

}  // namespace headrace::python
