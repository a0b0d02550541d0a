// Which shard a frame's id falls in. docs/delivery.md gives the rules.
#pragma once

#include <cstdint>
#include <numeric>

#include "headrace/delivery.hpp"

namespace headrace {

/// The step of ids that have no fixed one, such as timestamps.
inline constexpr std::uint64_t kUnevenStep = 0;

/// A rule depends on nothing that a relay has seen, so relays with the same rule agree whenever
/// they started and whatever they lost. The default is the plain rule, `id / run % count`.
struct ShardRule {
  std::uint64_t divisor = 0;  ///< Unless it is 0, ids are first divided by this.
  bool rotates = false;       ///< Each block of ids begins at another shard.

  /// Returns the plain rule wherever that shares evenly, because release 0.1 has no other.
  static ShardRule of(std::uint64_t id_step, const Place& place) {
    if (place.count == 1) return {};
    if (id_step == kUnevenStep) return {.rotates = true};
    // In a round of `run * count` ids, those that occur are this far apart. If a run has at least
    // four of them, no share is more than a quarter above another.
    const std::uint64_t spacing = std::gcd(id_step, std::uint64_t{place.run} * place.count);
    if (place.run % spacing == 0 || place.run / spacing >= 4) return {};
    return {.divisor = id_step};
  }

  [[nodiscard]] std::uint64_t shard_of(std::uint64_t id, const Place& place) const {
    const std::uint64_t turn = (divisor == 0 ? id : id / divisor) / place.run;
    if (!rotates) return turn % place.count;
    // Blocks are shorter than the step of video timestamps, which is 375 at 240 frames a second.
    // Moving on by a shard with each block evens out smaller steps, and the hash larger ones.
    const std::uint64_t block = turn / 256;
    return (turn % place.count + block + hash(block / place.count) % place.count) % place.count;
  }

  bool operator==(const ShardRule&) const = default;

 private:
  /// SplitMix64's finaliser. It maps 0 to 0, so the first block follows the plain rule.
  static std::uint64_t hash(std::uint64_t key) {
    key = (key ^ key >> 30U) * 0xbf58476d1ce4e5b9U;
    key = (key ^ key >> 27U) * 0x94d049bb133111ebU;
    return key ^ key >> 31U;
  }
};

}  // namespace headrace
