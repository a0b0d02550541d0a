#include <algorithm>
#include <cstring>

#include "compute/processor.hpp"

namespace headrace {
namespace {

class CpuProcessor final : public Processor {
 public:
  [[nodiscard]] MemoryKind memory() const override { return MemoryKind::host; }
  [[nodiscard]] CUstream_st* stream() const override { return nullptr; }

  Buffer load(Bytes bytes) override {
    Buffer buffer(MemoryKind::host, bytes.size());
    std::ranges::copy(bytes, buffer.data());
    return buffer;
  }

  std::uint64_t record_fence() override { return ++fences_; }
  std::uint64_t completed_fence() override { return fences_; }
  void wait() noexcept override {}

  void copy(std::span<const Copy> copies) override {
    for (const Copy& one : copies) std::memcpy(one.to, one.from, one.size);
  }

  void fill(std::span<const std::span<std::byte>> ranges, std::uint64_t bits,
            std::size_t width) override {
    for (const std::span<std::byte> range : ranges) {
      std::byte* const at = range.data();
      const std::size_t size = range.size();
      std::memcpy(at, &bits, std::min(size, width));
      for (std::size_t done = width; done < size; done *= 2)
        std::memcpy(at + done, at, std::min(done, size - done));
    }
  }

 private:
  std::uint64_t fences_ = 0;
};

}  // namespace

std::unique_ptr<Processor> make_cpu_processor() { return std::make_unique<CpuProcessor>(); }

}  // namespace headrace
