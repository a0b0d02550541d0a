// Opening and ending a publisher. messages.cpp has what it sends and gets back.
#include <fmt/ranges.h>

#include <ranges>
#include <utility>

#include "c/arguments.hpp"
#include "c/handles.hpp"
#include "c/status.hpp"
#include "core/fragment.hpp"
#include "core/ledger.hpp"

using namespace headrace;

namespace {

constexpr std::size_t kMostDevices = 64;

PublisherOptions publisher_options(const headrace_publisher_options& given) {
  PublisherOptions options{
      .memory = c::memory_of(given.memory, HEADRACE_MEMORY_AUTO),
      .gpu = given.gpu,
      .when_full = given.drop_when_full != 0 ? WhenFull::drop : WhenFull::wait,
      .token = c::token_of(given.token, given.token_file),
      .devices = c::texts_of(given.devices, given.device_count, kMostDevices, "devices"),
      .rails = given.rails,
      .require = c::require_of(given.require),
      .log = c::log_of(given.log, given.context)};
  if (given.frame != nullptr) options.frame = c::type_of(*given.frame);
  if (given.pool_bytes != 0) options.pool_bytes = given.pool_bytes;
  if (given.max_consumers != 0) options.max_consumers = given.max_consumers;
  if (given.close_timeout_ns != 0) options.close_timeout = c::timeout_of(given.close_timeout_ns);
  return options;
}

Declaration declaration_of(const headrace_publisher_options& given) {
  Declaration declaration;
  if (given.like != nullptr) declaration.like = given.like->identity();
  if (given.field_names != nullptr || given.field_count > 0) {
    declaration.fields =
        c::texts_of(given.field_names, given.field_count, kMaxKeptFields, "field_names");
  }
  return declaration;
}

}  // namespace

headrace_status headrace_publisher_open(const char* listen,
                                        const headrace_publisher_options* options, size_t size,
                                        headrace_publisher** publisher) {
  return c::guard([&] {
    headrace_publisher*& opened = c::result(publisher, "publisher");
    const headrace_publisher_options given =
        c::read_options(options, size, offsetof(headrace_publisher_options, like));
    const auto latency = c::constant(given.latency, HEADRACE_LATENCY_NORMAL, "latency");
    Publisher made = listen != nullptr
                         ? Publisher(listen, publisher_options(given), declaration_of(given))
                         : Publisher(std::nullopt, publisher_options(given), declaration_of(given));
    if (latency == HEADRACE_LATENCY_LOW) made.set_low_latency(true);
    opened = new headrace_publisher{std::move(made)};
  });
}

headrace_status headrace_publisher_address(const headrace_publisher* publisher, char** text) {
  return c::guard([&] {
    char*& address = c::result(text, "text");
    address = c::allocated_text(c::required(publisher, "publisher").publisher.address());
  });
}

headrace_status headrace_publisher_invite(headrace_publisher* publisher, char** text) {
  return c::guard([&] {
    char*& invitation = c::result(text, "text");
    invitation = c::allocated_text(c::required(publisher, "publisher").publisher.invite());
  });
}

headrace_status headrace_publisher_announce(headrace_publisher* publisher, const char* url,
                                            const char* advertise) {
  return c::guard([&] {
    c::required(publisher, "publisher")
        .publisher.announce(&c::required(url, "url"), advertise != nullptr ? advertise : "");
  });
}

headrace_status headrace_publisher_expect_replies(headrace_publisher* publisher) {
  return c::guard([&] { c::required(publisher, "publisher").publisher.expect_replies(); });
}

headrace_status headrace_publisher_wait_for_consumers(headrace_publisher* publisher, size_t count,
                                                      int64_t timeout_ns) {
  return c::guard([&] {
    Publisher& waiting = c::required(publisher, "publisher").publisher;
    return waiting.wait_for_consumers(count, c::timeout_of(timeout_ns)) ? HEADRACE_OK
                                                                        : HEADRACE_TIMEOUT;
  });
}

headrace_status headrace_publisher_set_next_id(headrace_publisher* publisher, uint64_t id) {
  return c::guard([&] { c::required(publisher, "publisher").publisher.set_next_id(id); });
}

headrace_status headrace_publisher_set_id_step(headrace_publisher* publisher, uint64_t step) {
  return c::guard([&] { c::required(publisher, "publisher").publisher.set_id_step(step); });
}

headrace_status headrace_publisher_close(headrace_publisher* publisher, int64_t timeout_ns) {
  return c::guard([&] {
    c::required(publisher, "publisher").publisher.close(c::timeout_of(timeout_ns));
    publisher->over = true;
  });
}

headrace_status headrace_publisher_abandon(headrace_publisher* publisher, const char* reason) {
  return c::guard([&] {
    c::required(publisher, "publisher").publisher.abandon_with(c::text_of(reason));
    publisher->over = true;
  });
}

void headrace_publisher_free(headrace_publisher* publisher) {
  if (publisher != nullptr && !publisher->over)
    headrace_publisher_abandon(publisher, "the publisher was freed without being closed");
  delete publisher;
}

headrace_status headrace_publisher_report(const headrace_publisher* publisher, const char* group,
                                          headrace_publisher_counts* counts, size_t size) {
  return c::guard([&] {
    PublisherReport report = c::required(publisher, "publisher").publisher.report();
    report.groups.try_emplace(std::string(kDefaultGroup));
    const auto found = report.groups.find(group != nullptr ? group : std::string(kDefaultGroup));
    if (found == report.groups.end()) {
      reject("no consumer has joined a group '{:.64}'; the groups are {}", group,
             fmt::join(report.groups | std::views::keys, ", "));
    }
    const GroupCounts& fates = found->second;
    c::write_info<headrace_publisher_counts>({.published = report.published,
                                              .consumers = report.consumers,
                                              .pool_in_use = report.pool_in_use,
                                              .pool_quarantined = report.pool_quarantined,
                                              .delivered = fates.delivered,
                                              .no_consumer = fates.no_consumer,
                                              .no_credit = fates.no_credit,
                                              .skipped = fates.skipped,
                                              .declined = fates.declined,
                                              .unconfirmed = fates.unconfirmed},
                                             counts, size);
  });
}
