#include "source/daqiri/daqiri_session.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "machine/cores.hpp"

namespace headrace {

void DaqiriInbox::choose(std::size_t segments, std::size_t max_waiting, bool stamps) {
  stamps_ = stamps;
  segments_ = segments;
  max_waiting_ = max_waiting;
}

void* DaqiriInbox::take(std::vector<QueuedPacket>& packets, int& status) {
  last_read_.store(now(), std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  if (waiting_.empty()) return driver_.take(port_, id_, segments_, stamps_, packets, status);
  const Waiting oldest = std::move(waiting_.front());
  waiting_.pop_front();
  packets.insert(packets.end(), oldest.packets.begin(), oldest.packets.end());
  status = 0;
  return oldest.burst;
}

bool DaqiriInbox::drain() {
  // An idle feed looks once a millisecond.
  constexpr Duration kLeftAfter = 2ms;
  constexpr int kBurstsInTurn = 64;
  if (now() - last_read_.load(std::memory_order_relaxed) < kLeftAfter) return false;
  const std::scoped_lock lock(mutex_);
  int taken = 0;
  // DAQIRI logs each failure, so a queue that has failed is left to its feed, which ends the run.
  for (; taken < kBurstsInTurn && drain_status_ == 0; ++taken) {
    std::vector<QueuedPacket> packets;
    void* const burst = driver_.take(port_, id_, segments_, stamps_, packets, drain_status_);
    if (burst == nullptr) break;
    waiting_.push_back({burst, std::move(packets)});
    if (waiting_.size() > max_waiting_) drop_oldest();
  }
  return taken > 0;
}

void DaqiriInbox::clear() {
  const std::scoped_lock lock(mutex_);
  while (!waiting_.empty()) drop_oldest();
}

void DaqiriInbox::drop_oldest() {
  dropped_ += waiting_.front().packets.size();
  driver_.free(waiting_.front().burst);
  waiting_.pop_front();
}

DaqiriSession::DaqiriSession(std::filesystem::path file, const DaqiriDriver::Setup& setup)
    : file_(std::move(file)), raw_(setup.stream == DaqiriDriver::Stream::frames) {
  for (const auto& interface : setup.interfaces) {
    for (const auto& queue : interface.queues)
      inboxes_.emplace_back(driver_, interface.name, queue.id);
  }
}

DaqiriSession::~DaqiriSession() {
  if (!started_) return;
  // Printing may take a while, so the queues are still drained meanwhile.
  if (raw_) driver_.print_statistics();
  stopping_ = true;
  thread_.reset();
  for (DaqiriInbox& inbox : inboxes_) inbox.clear();
  driver_.stop();
}

void DaqiriSession::start() {
  if (started_) return;
  {
    // DPDK binds the calling thread to `master_core`, which this undoes.
    const ScopedAffinity undo(allowed_cores());
    started_ = driver_.start(file_);
  }
  if (!started_) {
    reject(
        "DAQIRI cannot start with {}; its messages above say why. A process can run it only once",
        file_.string());
  }
  for (DaqiriInbox& inbox : inboxes_) inbox.open();
  thread_.emplace("hr-daqiri", [this] { drain_all(); });
}

DaqiriInbox& DaqiriSession::inbox(const std::string& interface, int id) {
  return *std::ranges::find_if(inboxes_,
                               [&](const DaqiriInbox& inbox) { return inbox.is(interface, id); });
}

void DaqiriSession::drain_all() {
  while (!stopping_) {
    bool busy = false;
    for (DaqiriInbox& inbox : inboxes_) busy |= inbox.drain();
    if (!busy) std::this_thread::sleep_for(500us);
  }
}

}  // namespace headrace
