#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <random>
#include <span>
#include <string>

#include "headrace/error.hpp"
#include "memory/gpu.hpp"

namespace headrace::test {

/// Says why no GPU can be used. If one can, it is made current and the result is empty.
inline std::string why_no_gpu() {
  try {
    gpu::open(0);
    return {};
  } catch (const InputError& error) {
    EXPECT_EQ(secure_getenv("HEADRACE_REQUIRE_GPU"), nullptr) << error.what();
    return error.what();
  }
}

/// Returns the value, or throws, which fails the test.
template <typename T>
T present(std::optional<T> value) {
  if (!value) throw Error("a value is absent");
  return std::move(*value);
}

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// From `min` to `max`, both included.
  template <typename T = std::uint32_t>
  T between(std::type_identity_t<T> min, std::type_identity_t<T> max) {
    return std::uniform_int_distribution<T>(min, max)(engine_);
  }
  bool chance(double probability) { return std::bernoulli_distribution(probability)(engine_); }
  void fill(std::span<std::byte> bytes) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(engine_());
  }
  std::mt19937_64& engine() { return engine_; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace headrace::test
