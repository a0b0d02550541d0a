#include "transport/tcp/transfer_table.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

Piece part_of(const Piece& whole, const PieceHeader& header) {
  return {header, whole.data == nullptr ? nullptr : whole.data + header.offset, whole.gpu};
}

}  // namespace

void TransferTable::add(const Piece& whole) {
  {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t size = whole.header.size;
    transfers_.emplace(whole.header.transfer, Transfer{whole, size, size});
  }
  senders_.notify_one();
  receivers_.notify_all();
}

Piece TransferTable::take_next(std::uint64_t largest, Duration timeout) {
  const auto oldest = [&] {
    return std::ranges::find_if(transfers_,
                                [](const auto& entry) { return entry.second.untaken > 0; });
  };
  std::unique_lock lock(mutex_);
  if (!senders_.wait_for(lock, timeout, [&] { return closed_ || oldest() != transfers_.end(); }))
    return {};
  if (closed_) fail("closed");
  auto& [number, transfer] = *oldest();
  const std::uint64_t size = std::min(largest, transfer.untaken);
  const Piece piece =
      part_of(transfer.whole, {number, transfer.whole.header.size - transfer.untaken, size});
  transfer.untaken -= size;
  const bool more = oldest() != transfers_.end();
  lock.unlock();
  // Each sender wakes the next, so that the thread that adds transfers pays for only one wake-up.
  if (more) senders_.notify_one();
  return piece;
}

Piece TransferTable::take(const PieceHeader& header, Duration timeout) {
  std::unique_lock lock(mutex_);
  receivers_.wait_for(lock, timeout,
                      [&] { return closed_ || transfers_.contains(header.transfer); });
  const auto found = transfers_.find(header.transfer);
  if (closed_ || found == transfers_.end()) fail("bytes came for a batch that was not announced");
  Transfer& transfer = found->second;
  if (header.size > transfer.untaken || header.offset > transfer.whole.header.size - header.size)
    fail("bytes came that do not fit their batch");
  transfer.untaken -= header.size;
  return part_of(transfer.whole, header);
}

bool TransferTable::finish(const PieceHeader& header) {
  const std::scoped_lock lock(mutex_);
  auto& unfinished = transfers_.at(header.transfer).unfinished;
  unfinished -= header.size;
  if (unfinished > 0) return false;
  transfers_.erase(header.transfer);
  finished_.push_back(header.transfer);
  return true;
}

std::vector<std::uint64_t> TransferTable::take_finished() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(finished_, {});
}

void TransferTable::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  senders_.notify_all();
  receivers_.notify_all();
}

}  // namespace headrace
