// The private state behind a public Identity.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/publisher.hpp"
#include "transport/batch/batch.hpp"

namespace headrace {

/// The missing ranges of each incomplete frame, by the frame's index.
using MissingRanges = std::map<std::size_t, std::vector<ByteRange>>;

/// What the frames of one received batch have in common.
struct Provenance {
  std::shared_ptr<const ConnectionRecord> upstream;
  std::uint64_t relay_id = 0;
  std::uint32_t restarts = 0;
  /// What the relay had lost before the subscriber's first frame, which is no gap.
  std::uint64_t lost_at_start = 0;
  std::optional<StreamOrigin> origin;
  bool marks_invalid = false;  ///< The stream has invalid values, if only in its missing ranges.
  /// The arrays that the frames' missing ranges refer to.
  std::vector<Part> arrays;
};

/// Each list is empty, or has a value for each frame. They are columns, so that taking a batch's
/// identity costs no allocation for each frame.
struct Identity::State {
  struct Field {
    std::string name;
    std::vector<std::uint64_t> values;
    bool given = false;
  };

  static const State& of(const Identity& identity) { return identity.held(); }
  /// Throws InputError unless it suits `count` frames.
  void check_size(std::size_t count) const;

  std::optional<std::size_t> frames;
  std::vector<std::uint64_t> ids;
  std::vector<ReceiveTime> times;
  std::vector<Field> fields;

  // These are set only for the identity of a batch.
  std::shared_ptr<const Provenance> from;
  std::vector<std::uint64_t> lost_before;  ///< As the batch's relay counts them.
  MissingRanges missing;
  std::vector<std::string> meta;  ///< As meta.hpp describes.

  // These are what the user has given.
  bool ids_given = false;
  bool times_given = false;
  bool meta_given = false;
  std::vector<std::uint64_t> gaps;
  std::optional<MissingRanges> missing_given;
  Missing rule = Missing::automatic;
};

/// Throws InputError unless these can be the names of a stream's fields.
void check_field_names(const std::vector<std::string>& names);

}  // namespace headrace
