// Lists of the ranges that lost packets have touched.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Ranges of a frame's elements, where other lists count bytes.
using ElementRanges = std::vector<ByteRange>;

/// Sorts and merges an incomplete frame's missing ranges. If all are empty it leaves one of them,
/// which keeps the frame incomplete.
void merge_missing(std::vector<ByteRange>& missing);

/// Joins the closest neighbours among merged ranges until at most `most` are left.
void limit_missing(std::vector<ByteRange>& missing, std::size_t most);

/// Returns what two lists of merged ranges have in common.
std::vector<ByteRange> common_missing(std::span<const ByteRange> one,
                                      std::span<const ByteRange> other);

}  // namespace headrace
