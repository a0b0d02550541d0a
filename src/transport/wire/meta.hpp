// A frame's meta is a JSON object that its publisher attaches. A batch keeps that of its frames as
// a list of texts: none at all, one that they share, or one for each frame, which may be empty.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

inline constexpr std::size_t kLongestMeta = std::size_t{64} << 10U;
inline constexpr std::size_t kMostMetaInABatch = std::size_t{1} << 20U;

/// Throws InputError unless `text` is empty, or is a JSON object within the limit.
void check_meta(std::string_view text);
std::uint64_t meta_bytes(std::span<const std::string> meta);
/// Whether a peer's list suits a batch of so many frames, and is within the limits.
bool is_meta_for(std::span<const std::string> meta, std::size_t frames);
/// Throws Error if there is no such frame among `frames`.
std::string_view meta_of_frame(std::span<const std::string> meta, std::size_t index,
                               std::size_t frames);
/// Returns the list for `count` frames from index `first` on.
std::span<const std::string> meta_of_frames(std::span<const std::string> meta, std::size_t first,
                                            std::size_t count);

}  // namespace headrace
