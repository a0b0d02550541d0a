#include "core/spare_fields.hpp"

#include <array>
#include <atomic>
#include <memory>
#include <new>

namespace headrace {
namespace {

using FrameList = std::vector<FrameInfo>;

// Shorter lists mean large frames or a slow stream, where the allocations do not matter.
constexpr std::size_t kShortestRecycled = 64;
constexpr std::size_t kLongestRecycled = 4096;

// These need neither a lock nor a destructor, so a batch may end after a fork or during exit.
std::array<std::atomic<FrameList*>, 8> recycled_lists{};

}  // namespace

std::vector<std::uint64_t> spare_fields() {
  thread_local std::unique_ptr<FrameList> own;
  for (std::atomic<FrameList*>& list : recycled_lists) {
    if (own && !own->empty()) break;
    if (list.load(std::memory_order_relaxed) != nullptr) own.reset(list.exchange(nullptr));
  }
  if (!own || own->empty()) return {};
  std::vector<std::uint64_t> fields = std::move(own->back().fields);
  own->pop_back();
  fields.clear();
  return fields;
}

void recycle_fields(std::vector<FrameInfo>& frames) noexcept {
  if (frames.size() < kShortestRecycled || frames.size() > kLongestRecycled ||
      frames.front().fields.empty())
    return;
  std::unique_ptr<FrameList> offered(new (std::nothrow) FrameList(std::move(frames)));
  for (std::atomic<FrameList*>& list : recycled_lists) {
    if (offered) offered.reset(list.exchange(offered.release()));
  }
}

}  // namespace headrace
