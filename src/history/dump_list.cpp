#include "history/dump_list.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {

void DumpList::check_room() {
  const std::scoped_lock lock(mutex_);
  std::size_t running = 0;
  for (auto entry = jobs_.begin(); entry != jobs_.end();) {
    Job& job = entry->second;
    if (job.dump && job.dump->finished()) job = {nullptr, job.dump->progress()};
    if (job.dump && !job.progress().over()) ++running;
    entry = !job.dump && jobs_.size() >= kRemembered ? jobs_.erase(entry) : std::next(entry);
  }
  if (running >= kMostAtOnce) {
    throw Conflict(
        fmt::format("{} dumps are being written, which is the most; wait for one", kMostAtOnce));
  }
}

void DumpList::add(std::uint64_t id, std::shared_ptr<Dump> dump) {
  const std::scoped_lock lock(mutex_);
  jobs_.emplace(id, Job{std::move(dump)});
}

Progress DumpList::progress(std::uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = jobs_.find(id); found != jobs_.end()) return found->second.progress();
  throw NotFound(fmt::format("there is no dump {} among the latest {}", id, kRemembered));
}

std::vector<Progress> DumpList::latest(std::size_t count) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Progress> list;
  for (auto entry = jobs_.rbegin(); entry != jobs_.rend() && list.size() < count; ++entry)
    list.push_back(entry->second.progress());
  std::ranges::reverse(list);
  return list;
}

bool DumpList::all_finished() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(
      jobs_, [](const auto& entry) { return !entry.second.dump || entry.second.dump->finished(); });
}

}  // namespace headrace
