#include "transport/batch/reply_pool.hpp"

#include <optional>
#include <utility>

#include "core/units.hpp"

namespace headrace {

std::shared_ptr<std::byte> ReplyPool::borrow(std::uint64_t bytes, std::size_t meta_bytes,
                                             Duration timeout) {
  struct Borrowed {
    std::shared_ptr<FramePool> pool;
    std::optional<FramePool::Lease> lease;
    Buffer own;
  };
  // A reply's description and meta lie elsewhere. Charging them to the pool bounds them too.
  const std::uint64_t charge = round_up(bytes + meta_bytes + 1, 4 * kKiB);
  const auto borrowed = std::make_shared<Borrowed>();
  bool few_held = false;
  {
    const std::scoped_lock lock(mutex_);
    if (!pool_) pool_ = std::make_shared<FramePool>(Buffer::untouched(kind_, bytes_));
    few_held = pool_.use_count() <= 2;
    borrowed->pool = pool_;
  }
  if (auto lease = borrowed->pool->borrow(1, charge, few_held ? Duration::zero() : timeout))
    return {borrowed, borrowed->lease.emplace(std::move(*lease)).data()};
  if (!few_held) return nullptr;
  borrowed->own = Buffer::untouched(kind_, bytes);
  return {borrowed, borrowed->own.data()};
}

}  // namespace headrace
