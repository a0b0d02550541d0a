#include "source/packet/defragmenter.hpp"

#include <algorithm>

namespace headrace {

void Defragmenter::give_up(Place place) {
  given_up_(place->port);
  by_key_.erase(place->key);
  by_age_.erase(place);
}

void Defragmenter::give_up_before(Time time) {
  while (!by_age_.empty() && by_age_.front().begun < time) give_up(by_age_.begin());
}

Defragmenter::Place Defragmenter::begin(const Key& key, Time time) {
  ++begun_;
  while (by_age_.size() >= kMaxOpen ||
         (!by_age_.empty() && begun_ - by_age_.front().number > kLongestWait)) {
    give_up(by_age_.begin());
  }
  return by_key_[key] = by_age_.insert(by_age_.end(), {key, time, begun_});
}

Defragmenter::Fit Defragmenter::fit(const Partial& partial, const Dissected& piece, Bytes bytes) {
  const std::size_t start = piece.piece_offset;
  const std::size_t end = start + bytes.size();
  if (end > partial.size.value_or(end) || (!piece.more_pieces && partial.bytes.size() > end))
    return Fit::conflict;
  const auto after = partial.stretches.lower_bound(end);
  if (after == partial.stretches.begin() || std::prev(after)->second <= start) return Fit::fresh;
  const auto [from, to] = *std::prev(after);
  const bool same = from <= start && end <= to &&
                    std::ranges::equal(bytes, Bytes(partial.bytes).subspan(start, bytes.size()));
  return same ? Fit::repeat : Fit::conflict;
}

std::optional<Bytes> Defragmenter::add(const Dissected& piece, Bytes bytes, Time time) {
  give_up_before(time - kTimeout);
  Key key{.vlans = piece.vlans, .id = piece.piece_id};
  std::ranges::copy(piece.destination, std::ranges::copy(piece.source, key.hosts.begin()).out);
  const auto known = by_key_.find(key);
  const std::size_t end = piece.piece_offset + bytes.size();
  // A sender that gives every datagram one id leaves only the order to tell them apart.
  const auto cannot_begin = [&] {
    return piece.piece_offset != 0 && std::ranges::count(lately_joined_, key) > 0;
  };
  if (known == by_key_.end() && cannot_begin()) {
    const bool repeat =
        end == whole_.size() && std::ranges::equal(bytes, Bytes(whole_).last(bytes.size()));
    if (!piece.more_pieces && !repeat) given_up_(0);
    return std::nullopt;
  }
  auto place = known != by_key_.end() ? known->second : begin(key, time);
  const Fit fits = fit(*place, piece, bytes);
  if (fits == Fit::repeat) return std::nullopt;
  // The id has been used again. So it has if the capture's clock was set back.
  if (fits == Fit::conflict || std::chrono::abs(time - place->begun) > kTimeout) {
    give_up(place);
    if (cannot_begin()) return std::nullopt;
    place = begin(key, time);
  }

  Partial& partial = *place;
  partial.bytes.resize(std::max(partial.bytes.size(), end));
  std::ranges::copy(bytes, partial.bytes.data() + piece.piece_offset);
  partial.stretches[piece.piece_offset] = end;
  partial.have += bytes.size();
  if (piece.piece_offset == 0) partial.port = piece.port;
  if (!piece.more_pieces) partial.size = end;
  if (partial.size != partial.have) return std::nullopt;
  whole_ = std::move(partial.bytes);
  lately_joined_.push_back(key);
  if (lately_joined_.size() > kJoinedRemembered) lately_joined_.pop_front();
  by_key_.erase(key);
  by_age_.erase(place);
  return whole_;
}

}  // namespace headrace
