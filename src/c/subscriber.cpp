#include <memory>
#include <utility>

#include "c/arguments.hpp"
#include "c/handles.hpp"
#include "c/status.hpp"

using namespace headrace;

namespace {

constexpr std::size_t kMostAddresses = 1024;

void set_sharing(SubscriberOptions& options, const headrace_subscriber_options& given) {
  if (given.shard_count == 0) {
    if (given.shard_index != 0 || given.shard_run != 0)
      reject("`shard_index` and `shard_run` need a `shard_count`");
    if (given.latest_only != 0) options.sharing = Sharing::latest_only;
    return;
  }
  if (given.latest_only != 0) reject("`shard_count` cannot be combined with `latest_only`");
  options.sharing = Sharing::by_id;
  options.place = {given.shard_index, given.shard_count, std::max(given.shard_run, 1U)};
}

void set_callbacks(SubscriberOptions& options, const headrace_subscriber_options& given) {
  if (given.allocate == nullptr && (given.deallocate != nullptr || given.region != nullptr))
    reject("`deallocate` and `region` need `allocate`");
  if ((given.region == nullptr) != (given.region_bytes == 0))
    reject("give both `region` and `region_bytes`, or neither");
  if (given.decide_ahead != 0 && given.decide_in_next == 0)
    reject("`decide_ahead` needs `decide_in_next`");

  if (given.accept != nullptr) {
    options.accept = [given, memory = options.memory](const Offer& offer) {
      const headrace_batch_handle handle(offer, memory);
      return given.accept(given.context, &handle) != 0;
    };
  }
  if (given.allocate != nullptr) {
    options.allocate = [given, memory = options.memory](const Offer& offer) {
      const headrace_batch_handle handle(offer, memory);
      void* const supplied = given.allocate(given.context, &handle, offer.size_bytes);
      if (supplied == nullptr) return std::shared_ptr<void>();
      return std::shared_ptr<void>(
          supplied, [deallocate = given.deallocate, context = given.context](void* used) {
            if (deallocate != nullptr) deallocate(context, used);
          });
    };
  }
  if (given.region != nullptr)
    options.regions = {{static_cast<std::byte*>(given.region), given.region_bytes}};
}

SubscriberOptions subscriber_options(const headrace_subscriber_options& given) {
  SubscriberOptions options{.group = c::text_of(given.group),
                            .capacity = given.capacity,
                            .capacity_bytes = given.capacity_bytes,
                            .memory = c::memory_of(given.memory, HEADRACE_MEMORY_AUTO),
                            .gpu = given.gpu,
                            .in_place = given.copy == 0,
                            .require = c::require_of(given.require),
                            .token = c::token_of(given.token, given.token_file),
                            .log = c::log_of(given.log, given.context),
                            .keeps_batches = given.keeps_batches != 0};
  if (given.connect_timeout_ns != 0 && given.connect_timeout_ns != HEADRACE_FOREVER)
    options.connect_timeout = c::timeout_of(given.connect_timeout_ns);
  set_sharing(options, given);
  set_callbacks(options, given);
  return options;
}

SubscriberModes subscriber_modes(const headrace_subscriber_options& given) {
  SubscriberModes modes{.follow = given.follow != 0};
  if (given.decide_in_next != 0) modes.decide_in_next = DecideInNext{given.decide_ahead};
  if (given.join_timeout_ns != 0) {
    if (given.join == 0) reject("`join_timeout_ns` needs `join`");
    modes.join = Joining{c::timeout_of(given.join_timeout_ns)};
  } else if (given.join != 0) {
    modes.join = Joining{};
  }
  return modes;
}

RelayReport report_of(const headrace_subscriber* subscriber, std::size_t relay) {
  SubscriberReport all = c::required(subscriber, "subscriber").subscriber.report();
  c::check_index(relay, all.relays.size(), "relay");
  return std::move(all.relays[relay]);
}

/// Checks the arguments, and then gives the caller a copy of what `read` says of a relay.
template <typename Read>
headrace_status give_text(const headrace_subscriber* subscriber, std::size_t relay, char** text,
                          Read read) {
  return c::guard([&] {
    char*& given = c::result(text, "text");
    given = c::allocated_text(read(report_of(subscriber, relay)));
  });
}

}  // namespace

headrace_status headrace_subscriber_open(const char* const* addresses, size_t count,
                                         const headrace_subscriber_options* options, size_t size,
                                         headrace_subscriber** subscriber) {
  return c::guard([&] {
    headrace_subscriber*& opened = c::result(subscriber, "subscriber");
    const headrace_subscriber_options given =
        c::read_options(options, size, offsetof(headrace_subscriber_options, follow));
    const auto latency = c::constant(given.latency, HEADRACE_LATENCY_NORMAL, "latency");
    const auto texts = c::texts_of(addresses, count, kMostAddresses, "addresses");
    const SubscriberOptions converted = subscriber_options(given);
    Subscriber made(texts, converted, subscriber_modes(given));
    if (latency != HEADRACE_LATENCY_DEFAULT) made.set_low_latency(latency == HEADRACE_LATENCY_LOW);
    opened = new headrace_subscriber{std::move(made), converted.memory};
  });
}

headrace_status headrace_subscriber_next(headrace_subscriber* subscriber, int64_t timeout_ns,
                                         headrace_batch_handle** batch) {
  return c::guard([&] {
    headrace_batch_handle*& next = c::result(batch, "batch");
    Subscriber& from = c::required(subscriber, "subscriber").subscriber;
    std::optional<Batch> received = from.next(c::timeout_of(timeout_ns));
    if (!received) return from.ended() ? HEADRACE_END : HEADRACE_TIMEOUT;
    next = new headrace_batch_handle(std::move(*received));
    return HEADRACE_OK;
  });
}

headrace_status headrace_subscriber_receive(headrace_subscriber* subscriber, int64_t timeout_ns,
                                            headrace_batch_handle** batch, headrace_event* event,
                                            size_t size) {
  return c::guard([&] {
    headrace_batch_handle*& next = c::result(batch, "batch");
    c::write_info<headrace_event>({}, event, size);
    Subscriber& from = c::required(subscriber, "subscriber").subscriber;
    auto received = from.receive(c::timeout_of(timeout_ns));
    if (!received) return from.ended() ? HEADRACE_END : HEADRACE_TIMEOUT;
    if (Batch* const frames = std::get_if<Batch>(&*received)) {
      next = new headrace_batch_handle(std::move(*frames));
    } else {
      c::write_event(std::get<RelayEvent>(*received), event, size);
    }
    return HEADRACE_OK;
  });
}

headrace_status headrace_subscriber_leave(headrace_subscriber* subscriber) {
  return c::guard([&] { c::required(subscriber, "subscriber").subscriber.leave(); });
}

void headrace_subscriber_free(headrace_subscriber* subscriber) { delete subscriber; }

headrace_status headrace_subscriber_report(const headrace_subscriber* subscriber, size_t relay,
                                           headrace_relay_report* report, size_t size) {
  return c::guard([&] {
    const RelayReport one = report_of(subscriber, relay);
    headrace_relay_report ours{.frames = one.frames,
                               .bytes = one.bytes,
                               .gaps = one.gaps,
                               .declined = one.declined,
                               .reconnects = one.reconnects,
                               .restarts = one.restarts,
                               .capacity = one.capacity,
                               .capacity_bytes = one.capacity_bytes,
                               .zero_copy = one.path.zero_copy(),
                               .in_place = one.in_place,
                               .held_up = one.held_up,
                               .ended = subscriber->subscriber.relay_ended(relay)};
    one.path.transport.copy(ours.transport, sizeof ours.transport - 1);
    if (const std::optional<StreamInfo> stream = subscriber->subscriber.stream(relay)) {
      ours.announced = 1;
      ours.varies = stream->varies;
      ours.frame = c::view_of(nullptr, stream->dtype, stream->shape, subscriber->memory);
    }
    if (const auto parts = subscriber->subscriber.part_counts(); relay < parts.size()) {
      ours.absent_parts = parts[relay].absent;
      ours.late_parts = parts[relay].late;
      ours.unmatched_parts = parts[relay].unmatched;
    }
    c::write_info(ours, report, size, offsetof(headrace_relay_report, absent_parts));
  });
}

headrace_status headrace_subscriber_failure(const headrace_subscriber* subscriber, size_t relay,
                                            char** text) {
  return give_text(subscriber, relay, text,
                   [&](const RelayReport&) { return subscriber->subscriber.relay_failure(relay); });
}

headrace_status headrace_subscriber_address(const headrace_subscriber* subscriber, size_t relay,
                                            char** text) {
  return give_text(subscriber, relay, text,
                   [&](const RelayReport&) { return subscriber->subscriber.relay_address(relay); });
}

headrace_status headrace_subscriber_why_slow(const headrace_subscriber* subscriber, size_t relay,
                                             char** text) {
  return give_text(subscriber, relay, text,
                   [](const RelayReport& report) { return report.path.why_slow; });
}
