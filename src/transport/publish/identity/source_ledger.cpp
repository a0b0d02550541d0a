#include "transport/publish/identity/source_ledger.hpp"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

constexpr std::size_t kSourcesRemembered = 4096;

}  // namespace

std::uint64_t SourceLedger::Source::count_lost(std::uint64_t lost) {
  return lost > counted ? lost - std::exchange(counted, lost) : 0;
}

SourceLedger::Entry SourceLedger::enter(const Provenance& from) {
  const ConnectionRecord& upstream = *from.upstream;
  // Each group has its own count of losses.
  const auto is_it = [&](const Source& source) {
    return source.relay_id == from.relay_id && source.upstream->group == upstream.group;
  };
  const bool is_new_turn = sources_.empty() || !is_it(sources_.back());
  if (is_new_turn) {
    if (const auto known = std::ranges::find_if(sources_, is_it); known != sources_.end()) {
      sources_.splice(sources_.end(), sources_, known);
    } else {
      if (sources_.size() == kSourcesRemembered) sources_.pop_front();
      sources_.push_back({from.upstream, from.relay_id, from.lost_at_start, from.restarts});
    }
  }
  Source& source = sources_.back();
  source.upstream = from.upstream;
  Entry entry{source};
  if (const std::uint32_t before = std::exchange(source.restarts_in, from.restarts);
      before != from.restarts) {
    entry.least_restarts =
        source.restarts_out + (from.restarts > before ? from.restarts - before : 1);
  }
  if (!is_new_turn || upstream.address.empty()) return entry;
  for (Source& other : sources_) {
    if (other.relay_id == from.relay_id || other.upstream->address != upstream.address) continue;
    entry.least_restarts = std::max(entry.least_restarts, other.restarts_out + 1);
    entry.lost += other.count_lost(other.upstream->lost_at_end);
  }
  return entry;
}

std::uint64_t SourceLedger::count_last_losses() {
  std::uint64_t lost = 0;
  for (Source& source : sources_) lost += source.count_lost(source.upstream->lost_at_end);
  return lost;
}

}  // namespace headrace
