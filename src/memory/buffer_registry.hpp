#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace headrace {

/// Finds the memory of a Buffer by an address within it.
///
/// A stage gets bare pointers. A Python stage shows them to code that may keep its views for longer
/// than the relay lives, so each view has to own a share of the memory.
class BufferRegistry {
 public:
  /// It is never destroyed, since threads may still make buffers when the process exits.
  static BufferRegistry& instance() {
    static auto* const registry = new BufferRegistry;
    return *registry;
  }

  /// Only the buffers that are made after this can be found, so other processes pay nothing.
  void enable() { enabled_ = true; }

  void add(const std::shared_ptr<std::byte>& memory, std::size_t bytes) {
    if (!enabled_) return;
    const std::scoped_lock lock(mutex_);
    std::erase_if(by_end_, [](const auto& entry) { return entry.second.expired(); });
    by_end_[reinterpret_cast<std::uintptr_t>(memory.get()) + bytes] = memory;
  }

  /// Returns null unless one buffer holds the whole range.
  std::shared_ptr<std::byte> find(std::uintptr_t start, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto entry = by_end_.lower_bound(start + bytes);
    const auto memory = entry != by_end_.end() ? entry->second.lock() : nullptr;
    return reinterpret_cast<std::uintptr_t>(memory.get()) <= start ? memory : nullptr;
  }

 private:
  std::atomic<bool> enabled_{false};
  std::mutex mutex_;
  std::map<std::uintptr_t, std::weak_ptr<std::byte>> by_end_;
};

}  // namespace headrace
