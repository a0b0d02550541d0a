#include "discovery/name_watcher.hpp"

#include <utility>

namespace headrace {
namespace {

// A watch on a frozen or unplugged server looks just like one with no news.
constexpr Duration kLongestWatch = 5s;
constexpr Duration kShortestListingPeriod = 100ms;
constexpr Duration kListingRetry = 500ms;

std::optional<HostPort> announced_address(std::string_view text) try {
  HostPort address = HostPort::parse(text);
  return address.port != 0 ? std::optional(std::move(address)) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

NameWatcher::NameWatcher(EtcdUrl url, Doorbell& changed, const log::Logger& logger)
    : url_(std::move(url)), changed_(changed), log_(logger, 20, 10s) {
  view_.set(std::make_shared<const View>());
  thread_.emplace("hr-etcd", [this] { run(); });
}

void NameWatcher::stop() {
  stopping_ = true;
  doorbell_.notify();
}

void NameWatcher::show(View view) {
  view_.set(std::make_shared<const View>(std::move(view)));
  changed_.notify();
}

NameWatcher::View NameWatcher::read(const EtcdClient::Listing& listing) {
  View view{{}, ""};
  std::string complaint;
  for (const auto& [key, revision] : listing.keys) {
    if (const auto address = announced_address(key.substr(url_.key_prefix().size()))) {
      view.relays[address->text()] = revision;
    } else if (complaint.empty()) {
      complaint =
          fmt::format("keys that do not end in HOST:PORT, such as {:?}", key.substr(0, 200));
    }
  }
  if (listing.truncated) complaint = fmt::format("all but the first {} keys", EtcdClient::kMaxKeys);
  if (std::exchange(last_complaint_, complaint) != complaint && !complaint.empty())
    log_.warn("{}: ignoring {}", url_.text(), complaint);
  return view;
}

void NameWatcher::run() {
  EtcdClient etcd(url_.server, [this] { return stopping_.load(); });
  for (std::string trouble; !stopping_;) {
    try {
      const Time began = now();
      const EtcdClient::Listing listing = etcd.list(url_.key_prefix());
      if (!std::exchange(trouble, "").empty()) log_.info("etcd answers at {}", url_.text());
      show(read(listing));
      etcd.await_change(url_.key_prefix(), listing.revision, kLongestWatch);
      doorbell_.wait(began + kShortestListingPeriod - now());
    } catch (const std::exception& error) {
      const std::string why = message_of(error);
      if (!stopping_ && std::exchange(trouble, why) != why) {
        log_.warn("cannot list the relays at {} ({}); still trying", url_.text(), why);
        show({view()->relays, "cannot list the relays: " + why});
      }
      doorbell_.wait(kListingRetry);
    }
  }
}

}  // namespace headrace
