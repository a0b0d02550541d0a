#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "core/clock.hpp"

namespace headrace {

/// What precedes a piece's bytes on a data connection. With a `size` of 0, it is a heartbeat.
struct PieceHeader {
  std::uint64_t transfer = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// The part of a transfer that one data connection carries.
struct Piece {
  PieceHeader header;
  std::byte* data = nullptr;  ///< Null if the bytes are to be discarded.
  std::optional<int> gpu;     ///< Set if `data` is in device memory.
};

/// The unfinished transfers of one end's data connections, whose threads take pieces from it. A
/// transfer is finished only when no thread has a piece of it any more.
class TransferTable {
 public:
  /// Adds a transfer, as one piece that covers it.
  void add(const Piece& whole);
  /// For a sender: takes at most `largest` bytes of the oldest transfer that has any left. Returns
  /// a heartbeat if there is none within `timeout`. Throws Error once the table is closed.
  Piece take_next(std::uint64_t largest, Duration timeout);
  /// For a receiver: takes this piece, once its transfer has been added. Throws Error if the piece
  /// does not fit, `timeout` passes, or the table is closed.
  Piece take(const PieceHeader& header, Duration timeout);
  /// Gives a piece back. Returns whether that finished its transfer.
  bool finish(const PieceHeader& header);
  /// Returns the numbers of the transfers that were finished since the last call.
  std::vector<std::uint64_t> take_finished();
  void close();

 private:
  struct Transfer {
    Piece whole;
    std::uint64_t untaken = 0;
    std::uint64_t unfinished = 0;
  };

  std::mutex mutex_;
  std::condition_variable senders_;
  std::condition_variable receivers_;
  std::map<std::uint64_t, Transfer> transfers_;
  std::vector<std::uint64_t> finished_;
  bool closed_ = false;
};

}  // namespace headrace
