#include "record/pixel_mask.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <span>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

std::vector<std::byte> deflate_mask(std::span<std::uint32_t> values) {
  // Deflate adds 5 bytes to each 64 KiB at worst.
  std::vector<std::byte> deflated(values.size_bytes() + values.size_bytes() / kKiB + kKiB);
  const auto stream = std::make_unique<isal_zstream>();
  isal_deflate_stateless_init(stream.get());
  stream->gzip_flag = IGZIP_ZLIB;
  stream->next_in = reinterpret_cast<std::uint8_t*>(values.data());
  stream->avail_in = static_cast<std::uint32_t>(values.size_bytes());
  stream->next_out = reinterpret_cast<std::uint8_t*>(deflated.data());
  stream->avail_out = static_cast<std::uint32_t>(deflated.size());
  if (isal_deflate_stateless(stream.get()) != COMP_OK) fail("cannot compress the pixel mask");
  return {deflated.begin(), deflated.begin() + stream->total_out};
}

}  // namespace

void PixelMasks::add(std::vector<StageInfo> stages, std::vector<std::uint32_t> invalid) {
  constexpr std::size_t kKept = 64;
  PixelMask mask;
  bool unapplied = false;
  for (std::size_t i = 0; i < given_.size(); ++i) {
    if (given_[i] == 0) continue;
    unapplied |= invalid[i] == 0;
    invalid[i] = given_[i];
  }
  if (std::ranges::any_of(invalid, std::identity())) mask = {deflate_mask(invalid), !unapplied};
  const std::scoped_lock lock(mutex_);
  masks_.emplace_front(std::move(stages), std::make_shared<const PixelMask>(std::move(mask)));
  if (masks_.size() > kKept) masks_.pop_back();
}

std::shared_ptr<const PixelMask> PixelMasks::of(const std::vector<StageInfo>& stages) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [own, mask] : masks_) {
    if (!own.empty() && !std::ranges::search(stages, own).empty()) return mask;
  }
  return masks_.empty() ? std::make_shared<const PixelMask>() : masks_.front().second;
}

}  // namespace headrace
