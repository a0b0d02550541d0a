#include "assemble/sender_table.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

// One corrupt packet spoils its own frame, but must not make rivals of two modules.
constexpr std::uint32_t kDifferencesOfRivals = 3;
// Rivals may well send some identical payloads, such as dark rows.
constexpr std::uint32_t kMatchesThatReconcile = 4096;
constexpr std::uint32_t kMisfitsThatWarn = 64;
constexpr std::size_t kMaxSenderWarnings = 16;
constexpr std::size_t kMaxNamedSenders = 8;

}  // namespace

SenderIndex SenderTable::look_up(const Fragment& fragment) {
  const std::pair key(fragment.sender, fragment.port);
  auto found = indices_.find(key);
  if (found == indices_.end()) {
    const std::optional<SenderIndex> index = make_room(fragment.time);
    if (!index) return kMaxSenders - 1;
    senders_[*index] = {fragment.sender, fragment.port, fragment.time,
                        fragment.time,   fragment.time, fragment.id};
    found = indices_.emplace(key, *index).first;
  }
  recent_[recent_slot(fragment.sender, fragment.port)] = {key.first, key.second, found->second};
  return found->second;
}

std::optional<SenderIndex> SenderTable::make_room(Time time) {
  if (senders_.size() < kMaxSenders) {
    senders_.emplace_back();
    return static_cast<SenderIndex>(senders_.size() - 1);
  }
  if (time < full_until_) return std::nullopt;
  const auto idlest = std::ranges::min_element(senders_, {}, &Sender::last_heard);
  full_until_ = idlest->last_heard + timeout_;
  if (time < full_until_) {
    if (!std::exchange(warned_of_limit_, true)) {
      sink_.warn(fmt::format(
          "packets come from more than {} source addresses and ports at once; the rest count as "
          "one sender, so a mix of them would go unnoticed. Set source.from to leave others out",
          kMaxSenders));
    }
    return std::nullopt;
  }
  const auto index = static_cast<SenderIndex>(idlest - senders_.begin());
  indices_.erase({idlest->id, idlest->port});
  recent_[recent_slot(idlest->id, idlest->port)] = {};
  for (Sender& other : senders_) other.rivals.reset(index);
  return index;
}

bool SenderTable::any_share_a_port(std::uint32_t run) const {
  std::bitset<kMaxPorts> used;
  for (const Sender& sender : senders_) {
    if (!sender.furthest || sender.furthest->run != run) continue;
    if (used[sender.port]) return true;
    used[sender.port] = true;
  }
  return false;
}

bool SenderTable::shares_port(SenderIndex index, std::uint32_t run) const {
  return std::ranges::any_of(senders_, [&, &own = senders_[index]](const Sender& other) {
    return &other != &own && other.port == own.port && other.furthest && other.furthest->run == run;
  });
}

void SenderTable::note_comparison(SenderIndex first, SenderIndex second, bool same, Time time) {
  for (const auto& [index, other] : {std::pair(first, second), std::pair(second, first)}) {
    Sender& sender = senders_[index];
    if (same) {
      sender.matches = std::min(sender.matches + 1, kMatchesThatReconcile);
      if (sender.matches < kMatchesThatReconcile) continue;
      sender.differences = 0;
      sender.rivals.reset(other);
      continue;
    }
    sender.matches = 0;
    sender.last_differed = time;
    sender.differences = std::min(sender.differences + 1, kDifferencesOfRivals);
    if (sender.differences == kDifferencesOfRivals) make_rivals(index, other);
  }
}

void SenderTable::make_rivals(SenderIndex first, SenderIndex second) {
  senders_[first].rivals.set(second);
  senders_[second].rivals.set(first);
  any_rivals_ = true;
}

SenderTable::Verdict SenderTable::judge_overlaps(const FrameSenders& frame, Time time) const {
  const bool shared = frame.placed.count() > 1;
  Verdict verdict = shared && frame.has_new_sender ? Verdict::contested : Verdict::trusted;
  for (std::size_t index = 0; index < senders_.size(); ++index) {
    if (!frame.placed[index]) continue;
    const Sender& sender = senders_[index];
    if ((sender.rivals & frame.placed).any()) return Verdict::mixed;
    if (shared && frame.overlapped[index] && sender.matches == 0) {
      verdict = Verdict::unverified;
    } else if (sender.rivals.any() && time < sender.last_differed + timeout_) {
      verdict = std::max(verdict, Verdict::contested);
    }
  }
  return verdict;
}

bool SenderTable::is_news(const SenderSet& senders) {
  const auto covers = [&](const SenderSet& earlier) { return (senders & ~earlier).none(); };
  if (warned_of_.size() == kMaxSenderWarnings || std::ranges::any_of(warned_of_, covers))
    return false;
  warned_of_.push_back(senders);
  return true;
}

void SenderTable::note_misfit(SenderIndex index, bool any_port) {
  Sender& own = senders_[index];
  if (++own.misfits % kMisfitsThatWarn != 0) return;
  const auto other = std::ranges::find_if(senders_, [&](const Sender& sender) {
    return sender.id != own.id && (any_port || sender.port == own.port) && sender.active &&
           sender.misfits == 0 && sender.last_heard + timeout_ > own.last_heard;
  });
  if (other == senders_.end() ||
      !is_news(SenderSet().set(index).set(static_cast<std::size_t>(other - senders_.begin()))))
    return;
  sink_.warn(fmt::format(
      "the packets from {} do not fit the frames from {}, and are left out. If the two are parts "
      "of one instrument, one lags or has restarted alone, so restart them together; otherwise "
      "choose one with source.from, or give each its own port",
      own.id.text(), other->id.text()));
}

void SenderTable::warn_of_turns(SenderIndex index, SenderIndex earlier) {
  const Sender& own = senders_[index];
  const Sender& other = senders_[earlier];
  if (!own.furthest || own.matches > 0 || own.id.same_host(other.id) ||
      !is_news(SenderSet().set(index).set(earlier)))
    return;
  sink_.warn(fmt::format(
      "{} and {} take turns with the same ids, so their frames alternate, and each "
      "change counts as a restart. Choose one with source.from, or give each its own port",
      own.id.text(), other.id.text()));
}

void SenderTable::warn_of(const SenderSet& senders) {
  if (!is_news(senders)) return;
  std::vector<std::string> names;
  for (std::size_t index = 0; index < senders_.size() && names.size() < kMaxNamedSenders; ++index) {
    if (!senders[index]) continue;
    const std::string name = senders_[index].id.text();
    names.push_back(std::ranges::count(names, name) == 0 ? name : name + " on another port");
  }
  sink_.warn(fmt::format(
      "{} send different data for the same bytes of a frame, so such frames are not complete. "
      "Choose one sender with source.from, give each its own port, or add a field that tells them "
      "apart to layout.position",
      fmt::join(names, " and ")));
}

}  // namespace headrace
