// What each target's one source file includes.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "core/bytes.hpp"
#include "headrace/error.hpp"

namespace headrace::fuzz {

/// The target. It may throw Error, as for any bad input, and nothing else.
void feed(Bytes input);

[[gnu::noinline]] inline void expect(bool truth) {
  if (!truth) std::abort();
}

/// A file with these bytes, until the next call.
inline std::filesystem::path as_file(Bytes bytes) {
  static const int file = memfd_create("input", 0);
  expect(ftruncate(file, 0) == 0 &&
         pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return "/proc/self/fd/" + std::to_string(file);
}

}  // namespace headrace::fuzz

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) try {
  headrace::fuzz::feed({data, size});
  return 0;
} catch (const headrace::Error&) {
  // A seed that is refused would leave what it was meant to reach unfuzzed.
  if (std::getenv("HEADRACE_FUZZ_SEEDS") != nullptr) throw;  // NOLINT(concurrency-mt-unsafe)
  return 0;
}
