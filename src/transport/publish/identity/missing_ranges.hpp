// Works out what is missing of a result. docs/publisher.md gives the rules.
#pragma once

#include <cstdint>
#include <span>

#include "transport/publish/identity/identity.hpp"

namespace headrace {

/// Whether results that consist of `arrays` have each element where the batch's frames had it.
/// Throws InputError if the user says so, but it cannot be true.
bool keeps_places(const Identity::State& identity, std::span<const Part> arrays);
/// Throws InputError if the user has given a range that ends beyond a frame.
void check_ranges_within(const Identity::State& identity, std::uint64_t frame_bytes);
/// Returns the missing ranges of results that consist of `arrays`, as `FrameInfo::missing` has
/// them.
MissingRanges missing_of_results(const Identity::State& identity, std::span<const Part> arrays);

}  // namespace headrace
