#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/log.hpp"
#include "transport/publish/identity/source_ledger.hpp"
#include "transport/publish/outgoing_batch.hpp"
#include "transport/publish/stream_description.hpp"

namespace headrace {

/// Gives a publisher's frames their ids, times, fields, restart counts and losses, and keeps the
/// description of its stream true. Call it in the order in which the frames are published.
class Labeller {
 public:
  Labeller(const PublisherOptions& options, const Declaration& declaration, log::Logger log);

  [[nodiscard]] const StreamDescription& description() const { return description_; }
  /// Whether the description has changed since the last call.
  bool take_changed() { return std::exchange(changed_, false); }

  /// As `Publisher::declare`.
  bool declare(const Declaration& declaration, const std::optional<ArrayType>& frame);
  void set_next_id(std::uint64_t id) { next_id_ = id; }
  void set_id_step(std::uint64_t step);

  /// Labels the frames of `batch`, which have only their sizes and parts so far, and says in
  /// `outgoing` how the hub is to treat them. Each frame consists of `arrays`. Throws InputError,
  /// and changes nothing, if the identity does not suit the frames or the stream.
  void label(const Identity::State& identity, std::span<const Part> arrays, FrameBatch& batch,
             OutgoingBatch& outgoing);
  /// Returns all that the stream has lost, for its end.
  std::uint64_t lost_at_end() { return lost_ += sources_.count_last_losses(); }

 private:
  using Columns = std::vector<const Identity::State::Field*>;

  /// Takes from the stream's first frames, or from its declaration, what can never change.
  void settle(const Identity::State& identity, std::span<const Part> arrays);
  void follow_ids_of(const Identity::State& identity);
  /// Returns the identity's column for each of the stream's fields, or nothing if all are to be 0.
  Columns match_fields(const Identity::State& identity);
  void number(const Identity::State& identity, FrameBatch& batch);

  log::Logger log_;
  StreamDescription description_;
  bool changed_ = false;
  bool fields_declared_ = false;
  bool warned_of_fields_ = false;
  bool step_declared_ = false;
  std::optional<std::uint64_t> step_;
  std::uint64_t next_id_ = 0;
  std::optional<std::uint64_t> last_id_;
  std::uint32_t restarts_ = 0;
  std::uint64_t lost_ = 0;
  SourceLedger sources_;
};

}  // namespace headrace
