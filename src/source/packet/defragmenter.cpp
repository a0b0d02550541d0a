#include "source/packet/defragmenter.hpp"

#include <algorithm>

namespace headrace {

void Defragmenter::give_up(Entry entry) {
  given_up_(entry->port);
  by_key_.erase(entry->key);
  by_age_.erase(entry);
}

void Defragmenter::give_up_before(Time time) {
  while (!by_age_.empty() && by_age_.front().begun < time) give_up(by_age_.begin());
}

Defragmenter::Entry Defragmenter::begin(const Key& key, Time time) {
  ++begun_;
  while (by_age_.size() >= kMaxOpen ||
         (!by_age_.empty() && begun_ - by_age_.front().number > kMaxLaterDatagrams)) {
    give_up(by_age_.begin());
  }
  return by_key_[key] = by_age_.insert(by_age_.end(), {key, time, begun_});
}

Defragmenter::Fit Defragmenter::fit(const Partial& partial, const Dissected& ip_fragment,
                                    Bytes bytes) {
  const std::size_t start = ip_fragment.fragment_offset;
  const std::size_t end = start + bytes.size();
  if (end > partial.size.value_or(end) ||
      (!ip_fragment.more_fragments && partial.bytes.size() > end))
    return Fit::conflict;
  const auto after = partial.ranges.lower_bound(end);
  if (after == partial.ranges.begin() || std::prev(after)->second <= start) return Fit::fresh;
  const auto [from, to] = *std::prev(after);
  const bool same = from <= start && end <= to &&
                    std::ranges::equal(bytes, Bytes(partial.bytes).subspan(start, bytes.size()));
  return same ? Fit::repeat : Fit::conflict;
}

std::optional<Bytes> Defragmenter::add(const Dissected& ip_fragment, Bytes bytes, Time time) {
  give_up_before(time - kTimeout);
  Key key{.vlans = ip_fragment.vlans, .id = ip_fragment.fragment_id};
  std::ranges::copy(ip_fragment.destination,
                    std::ranges::copy(ip_fragment.source, key.hosts.begin()).out);
  const auto known = by_key_.find(key);
  const std::size_t end = ip_fragment.fragment_offset + bytes.size();
  // Some senders give every datagram the same id, so only the order tells their fragments apart.
  // Under a recently completed id, only a first fragment may therefore begin a datagram.
  const auto cannot_begin = [&] {
    return ip_fragment.fragment_offset != 0 && std::ranges::count(recently_completed_, key) > 0;
  };
  if (known == by_key_.end() && cannot_begin()) {
    const bool repeat =
        end == whole_.size() && std::ranges::equal(bytes, Bytes(whole_).last(bytes.size()));
    if (!ip_fragment.more_fragments && !repeat) given_up_(0);
    return std::nullopt;
  }
  auto entry = known != by_key_.end() ? known->second : begin(key, time);
  const Fit fits = fit(*entry, ip_fragment, bytes);
  if (fits == Fit::repeat) return std::nullopt;
  // A conflict means that the id has been reused. So does a jump in time, as when the capture's
  // clock was set back.
  if (fits == Fit::conflict || std::chrono::abs(time - entry->begun) > kTimeout) {
    give_up(entry);
    if (cannot_begin()) return std::nullopt;
    entry = begin(key, time);
  }

  Partial& partial = *entry;
  partial.bytes.resize(std::max(partial.bytes.size(), end));
  std::ranges::copy(bytes, partial.bytes.data() + ip_fragment.fragment_offset);
  partial.ranges[ip_fragment.fragment_offset] = end;
  partial.bytes_received += bytes.size();
  if (ip_fragment.fragment_offset == 0) partial.port = ip_fragment.port;
  if (!ip_fragment.more_fragments) partial.size = end;
  if (partial.size != partial.bytes_received) return std::nullopt;
  whole_ = std::move(partial.bytes);
  recently_completed_.push_back(key);
  if (recently_completed_.size() > kCompletedRemembered) recently_completed_.pop_front();
  by_key_.erase(key);
  by_age_.erase(entry);
  return whole_;
}

}  // namespace headrace
