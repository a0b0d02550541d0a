#include "headrace/publisher.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.hpp"
#include "core/names.hpp"
#include "core/parallel_copy.hpp"
#include "core/spinner.hpp"
#include "memory/buffer.hpp"
#include "python/captures.hpp"
#include "python/held.hpp"
#include "python/message.hpp"
#include "python/slot.hpp"
#include "transport/wire/message_layout.hpp"

namespace headrace::python {
namespace {

using NamedType = std::pair<std::string, std::vector<std::uint64_t>>;

struct CopyingPublisher : Publisher {
  using Publisher::Publisher;

  ParallelCopy copier;
};

struct PublisherHandle : Threaded<CopyingPublisher> {
  template <typename Address>
  PublisherHandle(const Address& address, const PublisherOptions& given,
                  const Declaration& declaration)
      : Threaded("publisher", address, given, declaration), options(given) {}

  [[nodiscard]] std::optional<int> gpu() const {
    return options.memory == MemoryKind::host ? std::nullopt : std::optional(options.gpu);
  }

  PublisherOptions options;
};

/// A message that is sent from outside the pool, whose memory this keeps alive.
struct ZeroCopySend {
  std::optional<Message> message;
  std::vector<Buffer> copies;
  Sending sending;
};

/// Where the reply to a request arrives.
struct Answer {
  std::future<Batch> reply;
  int gpu = 0;
};

ArrayType type_named(const NamedType& named) {
  return {parse_dtype_or_bool(named.first), named.second};
}

/// Gives a slot its meta and identity, and makes it a request if there is an `answer`.
void label(Slot& slot, const Meta& meta, const Identity* identity, Answer* answer) {
  if (identity != nullptr) slot.set_identity(*identity);
  set_meta(slot, meta);
  if (answer != nullptr) answer->reply = slot.expect_reply();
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

void copy_part(CopyingPublisher& publisher, std::byte* to, MemoryKind memory, const Array& part) {
  const Bytes from{static_cast<const std::byte*>(part.data), part.type.size_bytes()};
  if (from.empty()) return;
  if (memory == MemoryKind::device || part.memory == MemoryKind::device) {
    gpu::copy(to, from.data(), from.size());
  } else {
    publisher.copier.copy(to, from);
  }
}

std::optional<std::uint64_t> copy_and_publish(const PublisherHandle& self, const Message& message,
                                              const Meta& meta, const Identity* identity,
                                              Answer* answer, double seconds) {
  return self.with([&](CopyingPublisher& it) -> std::optional<std::uint64_t> {
    const std::vector<Array>& parts = message.parts();
    const std::optional<ArrayType>& frame = self.options.frame;
    const std::size_t frames = frame ? count_frames(parts, *frame) : 1;
    if (answer != nullptr && frames > 1) reject("a request is one frame, not {}", frames);
    message.await_ready();
    auto slot = frame ? it.try_borrow_frames(frames, from_seconds(seconds))
                      : it.try_borrow(types_of(parts), from_seconds(seconds));
    if (!slot) return std::nullopt;
    label(*slot, meta, identity, answer);
    for (std::size_t i = 0; i < parts.size(); ++i)
      copy_part(it, slot->part(i), self.options.memory, parts[i]);
    return it.publish(std::move(*slot));
  });
}

/// Publishes a message for each row of the arrays, or none if there is no room for all in time.
std::optional<std::uint64_t> publish_rows(const PublisherHandle& self, const Message& message,
                                          const Meta& meta, const Identity& identity,
                                          double seconds) {
  const Time deadline = deadline_after(from_seconds(seconds));
  const auto* each_meta = std::get_if<std::vector<std::string>>(&meta);
  return self.with([&](CopyingPublisher& it) -> std::optional<std::uint64_t> {
    const std::vector<ArrayType> types = types_of(message.parts_of_row(0));
    std::vector<Slot> slots;
    for (std::size_t row = 0; row < identity.size(); ++row) {
      auto slot = it.try_borrow(types, std::max(deadline - now(), Duration()));
      if (!slot) return std::nullopt;
      slot->set_identity(identity.select({&row, 1}));
      if (each_meta != nullptr) {
        slot->set_meta(each_meta->at(row));
      } else {
        set_meta(*slot, meta);
      }
      slots.push_back(std::move(*slot));
    }
    message.await_ready();
    std::optional<std::uint64_t> first;
    for (std::size_t row = 0; row < slots.size(); ++row) {
      for (std::size_t i = 0; const Array& part : message.parts_of_row(row))
        copy_part(it, slots[row].part(i++), self.options.memory, part);
      first = first.value_or(it.publish(std::move(slots[row])));
    }
    return first;
  });
}

std::vector<std::vector<std::uint64_t>> shapes_of(const Message& message) {
  std::vector<std::vector<std::uint64_t>> shapes;
  for (const Array& part : message.parts()) shapes.push_back(part.type.shape);
  return shapes;
}

/// With `copy`, the message is sent from a copy, so the user's arrays are free at once.
ZeroCopySend lend(const PublisherHandle& self, const Message& message, const Meta& meta,
                  const Identity* identity, Answer* answer, bool copy) {
  std::vector<Buffer> copies;
  Sending sending = self.with([&](CopyingPublisher& it) {
    std::vector<Array> parts = message.parts();
    Slot slot = it.empty_slot();
    label(slot, meta, identity, answer);
    message.await_ready();
    if (copy) {
      const MessageLayout within_limits(types_of(parts));
      const gpu::Using using_gpu(self.gpu());
      const MemoryKind memory =
          self.options.memory == MemoryKind::device ? MemoryKind::device : MemoryKind::host;
      for (Array& part : parts) {
        std::byte* const to =
            copies.emplace_back(Buffer::untouched(memory, part.type.size_bytes())).data();
        copy_part(it, to, memory, part);
        part = {to, part.type, memory};
      }
    }
    return it.send_with(std::move(slot), parts);
  });
  return {copy ? std::nullopt : std::optional(message), std::move(copies), std::move(sending)};
}

std::optional<HeldSlot> borrow(const PublisherHandle& self, std::size_t frames,
                               const std::vector<NamedType>& parts, double seconds) {
  std::vector<ArrayType> types(parts.size());
  std::ranges::transform(parts, types.begin(), type_named);
  auto slot = self.with([&](Publisher& it) {
    return self.options.frame ? it.try_borrow_frames(frames, from_seconds(seconds))
                              : it.try_borrow(types, from_seconds(seconds));
  });
  if (!slot) return std::nullopt;
  return HeldSlot(std::move(*slot), self.options.memory, self.options.gpu);
}

/// Returns nothing if the slot has to wait for the end of a capture.
std::optional<std::uint64_t> publish_slot(const PublisherHandle& self, HeldSlot& held) {
  if (is_capturing() && self.gpu()) return std::nullopt;
  Slot slot = held.take();
  return self.with([&](Publisher& it) { return it.publish(std::move(slot)); });
}

std::optional<HeldBatch> await_answer(Answer& answer, double seconds) {
  const auto comes_within = [&](Duration timeout) {
    return answer.reply.wait_for(timeout) == std::future_status::ready;
  };
  if (!comes_within({})) {
    const Duration timeout = from_seconds(seconds);
    if (timeout == Duration::zero()) return std::nullopt;
    const GilRelease gil_release;
    thread_local Spinner spinner;
    if (!spinner.until([&] { return comes_within({}); }, deadline_after(timeout)) &&
        !comes_within(timeout))
      return std::nullopt;
  }
  return HeldBatch(answer.reply.get(), answer.gpu);
}

void construct_publisher(PublisherHandle* self, const std::optional<std::string>& address,
                         const std::optional<NamedType>& frame, std::string_view memory,
                         std::size_t pool, int gpu, std::string_view when_full,
                         double close_timeout, std::string token, std::string_view require,
                         bool quiet, std::vector<std::string> devices, std::uint32_t rails,
                         std::size_t max_consumers, std::optional<std::vector<std::string>> fields,
                         const Identity* like) {
  constexpr std::array<std::string_view, 2> kWhenFull{"drop", "wait"};
  PublisherOptions options{.memory = parse_memory_kind(memory),
                           .pool_bytes = pool,
                           .gpu = gpu,
                           .when_full = static_cast<WhenFull>(choose(when_full, kWhenFull)),
                           .close_timeout = from_seconds(close_timeout),
                           .token = std::move(token),
                           .devices = std::move(devices),
                           .rails = rails,
                           .require = parse_require(require),
                           .max_consumers = max_consumers,
                           .log = quiet ? log::only_warnings : Log()};
  if (frame) options.frame = type_named(*frame);
  Declaration declaration{std::move(fields)};
  if (like != nullptr) declaration.like = *like;
  const SavedGpu saved_gpu(options.memory);
  if (options.memory == MemoryKind::automatic)
    options.memory = gpu::best_memory(gpu::open_if_usable(gpu));
  if (address) {
    new (self) PublisherHandle(*address, options, declaration);
  } else {
    new (self) PublisherHandle(std::nullopt, options, declaration);
  }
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
  module.def("shapes_of", shapes_of);
  module.def("row_of", &Message::row);
  nb::class_<ZeroCopySend>(module, "Loan")
      .def_prop_ro("id", [](const ZeroCopySend& self) { return self.sending.id(); })
      .def(
          "wait",
          [](const ZeroCopySend& self, double seconds) {
            return self.sending.wait(from_seconds(seconds));
          },
          nb::call_guard<GilRelease>());
  nb::class_<Answer>(module, "Answer").def("wait", await_answer);
  nb::class_<PublisherHandle>(module, "Publisher")
      .def("__init__", construct_publisher, "address"_a.none(), "frame"_a.none(), "memory"_a,
           "pool"_a, "gpu"_a, "when_full"_a, "close_timeout"_a, "token"_a, "require"_a, "quiet"_a,
           "devices"_a, "rails"_a, "max_consumers"_a, "fields"_a.none(), "like"_a.none())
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
      .def("send", copy_and_publish, "message"_a, "meta"_a, "identity"_a.none(), "answer"_a.none(),
           "seconds"_a)
      .def("send_rows", publish_rows)
      .def("lend", lend, "message"_a, "meta"_a, "identity"_a.none(), "answer"_a.none(), "copy"_a)
      .def("borrow", borrow)
      .def("publish", publish_slot)
      .def("answer", [](const PublisherHandle& self) { return Answer{.gpu = self.options.gpu}; })
      .def("next_reply",
           [](const PublisherHandle& self, double seconds) -> std::optional<HeldBatch> {
             auto reply =
                 self.with([&](Publisher& it) { return it.next_reply(from_seconds(seconds)); });
             if (!reply) return std::nullopt;
             return HeldBatch(std::move(*reply), self.options.gpu);
           })
      .def("invite",
           [](const PublisherHandle& self) { return self.with(std::mem_fn(&Publisher::invite)); })
      .def("announce",
           [](const PublisherHandle& self, std::string_view url, std::string_view advertise) {
             self.with([&](Publisher& it) { it.announce(url, advertise); });
           })
      .def("expect_replies",
           [](const PublisherHandle& self) { self.with(std::mem_fn(&Publisher::expect_replies)); })
      .def("replies_held_up",
           [](const PublisherHandle& self) {
             return self.with(std::mem_fn(&Publisher::replies_held_up));
           })
      .def("wake", [](const PublisherHandle& self,
                      const Wakeup& wakeup) { self.with([&](Publisher& it) { it.wake(wakeup); }); })
      .def("declare",
           [](const PublisherHandle& self, const Identity& like) {
             self.with([&](Publisher& it) { it.declare({.like = like}); });
           })
      .def("set_next_id",
           [](const PublisherHandle& self, std::uint64_t id) {
             self.with([&](Publisher& it) { it.set_next_id(id); });
           })
      .def("set_id_step",
           [](const PublisherHandle& self, std::uint64_t step) {
             self.with([&](Publisher& it) { it.set_id_step(step); });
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
