#pragma once

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <tuple>

#include "core/bytes.hpp"
#include "core/fail.hpp"
#include "core/units.hpp"
#include "core/usable_memory.hpp"

namespace headrace::bench {

/// Puts Ctrl-C off until it is destroyed, as a recording that is left on tmpfs would keep its
/// gigabytes of memory.
class DeferredInterrupt {
 public:
  DeferredInterrupt() : before_(std::signal(SIGINT, [](int) { came = true; })) {}
  DeferredInterrupt(DeferredInterrupt&&) = delete;
  ~DeferredInterrupt() {
    std::ignore = std::signal(SIGINT, before_);
    if (came.exchange(false)) std::ignore = std::raise(SIGINT);
  }

  static inline std::atomic<bool> came{false};

 private:
  void (*before_)(int);
};

/// A new folder on tmpfs, which goes away with all that it holds.
class MemoryFolder {
 public:
  MemoryFolder() {
    std::string name = "/dev/shm/headrace-bench-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) fail("the benchmark cannot make a folder in /dev/shm");
    path_ = name;
  }
  MemoryFolder(MemoryFolder&&) = delete;
  ~MemoryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t room() const {
    return std::min<std::uint64_t>(std::filesystem::space(path_).available, usable_memory());
  }
  /// Returns the file's path.
  [[nodiscard]] std::string write(const char* name, Bytes bytes) const {
    std::ofstream file(path_ / name, std::ios::binary);
    if (!file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush())
      fail("the benchmark cannot write {} to /dev/shm; make room there", format_size(bytes.size()));
    return path_ / name;
  }

 private:
  DeferredInterrupt deferred_;
  std::filesystem::path path_;
};

}  // namespace headrace::bench
