#include "presets/gvsp/camera.hpp"

#include <algorithm>
#include <utility>

namespace headrace::gvsp {
namespace {

// After this long, a block's id may belong to another run. A leader that awaits its data is kept
// for any time, since some cameras send it when the exposure begins.
constexpr Duration kBlockLife = 100ms;

}  // namespace

Camera::Block& Camera::recall(std::uint64_t id, bool continues, Time time) {
  Block& block = blocks_[id % kBlocksRemembered];
  const bool used = block.has_data || block.ended;
  if (block.id != id || (used && !continues && time - block.time > kBlockLife)) block = {id};
  block.time = time;
  return block;
}

Camera::Known Camera::known_of(const Block& block) const {
  if (block.leader) return {block.fits ? Standing::announced : Standing::refused, *block.leader};
  if (!latest_) return {};
  return {latest_fits_ ? Standing::presumed : Standing::doubted, *latest_};
}

Camera::Consequence Camera::on_leader(std::uint64_t id, const Leader& leader, bool fits,
                                      Time time) {
  const std::scoped_lock lock(mutex_);
  Block& block = recall(id, false, time);
  just_led_ = id;
  ++version_;
  if (block.leader == leader) return {};
  // Another leader for the same id begins another run.
  if (block.leader) block = {id, {}, time};
  block.leader = leader;
  const bool misplaced = block.has_data && block.origin != leader.origin;
  block.fits = fits && !misplaced;
  Consequence consequence{block.ended, misplaced ? std::optional(id) : std::nullopt};
  // A leader may be so late that another block has begun.
  if (block.has_data && leaderless_ != id && latest_) return consequence;
  const bool moved = latest_ && latest_->origin != leader.origin;
  if ((!fits || moved) && !block.has_data) consequence.suspect = leaderless_;
  leaderless_.reset();
  latest_ = leader;
  latest_fits_ = fits;
  return consequence;
}

Camera::Known Camera::on_data(const Header& header, bool continues, Time time) {
  const std::scoped_lock lock(mutex_);
  Block& block = recall(header.block, continues, time);
  const bool led = std::exchange(just_led_, std::nullopt) == header.block;
  if (header.packet == 1 && std::exchange(block.has_first_packet, true) && block.ended &&
      header.status != kResent) {
    // The camera may have restarted, so only a leader that has just come is this image's.
    block = {header.block, led ? block.leader : std::nullopt, time, block.fits};
    block.has_first_packet = true;
  }
  if (!std::exchange(block.has_data, true)) {
    leaderless_ = block.leader ? std::nullopt : std::optional(block.id);
    if (block.leader) {
      latest_ = block.leader;
      latest_fits_ = block.fits;
    }
    if (latest_) block.origin = latest_->origin;
  }
  return known_of(block);
}

Camera::Known Camera::on_trailer(std::uint64_t id, bool continues, Time time) {
  const std::scoped_lock lock(mutex_);
  Block& block = recall(id, continues, time);
  block.ended = true;
  just_led_.reset();
  return known_of(block);
}

std::uint32_t Camera::full_size(std::uint64_t packets_before, std::uint32_t size,
                                std::uint64_t image_end) {
  const std::uint32_t known = full_.load(std::memory_order_relaxed);
  if (size == known) return known;
  if (packets_before > 0 && known == 0) {
    constexpr std::uint64_t kLargestJumbo = 16384;
    const std::uint64_t rest = image_end - std::min<std::uint64_t>(size, image_end);
    const std::uint64_t others = rest / packets_before;
    const bool may_be_last = rest % packets_before == 0 && others > size && others <= kLargestJumbo;
    if (may_be_last) return 0;
  } else if (packets_before > 0 && size < known) {
    return known;
  }
  full_ = size;
  return size;
}

bool Camera::overruns(const Known& known, std::uint64_t start, std::uint64_t end,
                      std::uint64_t image_end) {
  const Leader& leader = known.leader;
  const std::uint64_t longest = longest_.load(std::memory_order_relaxed);
  // A camera may pad an image's last packet, so only a further packet is sure to be too much.
  bool overrun = !leader.has_chunks &&
                 start >= image_end + std::uint64_t{leader.image.value_or(Image()).y_padding};
  if (known.standing == Standing::announced) {
    if (!overrun && end > longest) longest_ = end;
  } else if (longest != 0) {
    // A block without a leader must end as the others did, though chunks may vary a little.
    overrun = leader.has_chunks ? start > longest + full_ : end > longest;
  }
  if (overrun) has_overrun_ = true;
  return overrun;
}

}  // namespace headrace::gvsp
