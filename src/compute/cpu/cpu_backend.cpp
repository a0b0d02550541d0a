#include <utility>

#include "compute/backend.hpp"
#include "compute/cpu/apply.hpp"
#include "memory/buffer.hpp"

namespace headrace {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const BackendSpec& spec)
      : spec_(spec),
        element_bytes_(size_of(spec.transform.dtype)),
        frames_(MemoryKind::host, spec.slots * spec.slot_bytes()),
        routes_(spec.slots) {}

  void submit(const Work& work) override {
    // A frame that arrives whole within one Work skips its slot, and goes from the packets to the
    // batch in one pass.
    for (const Work::Finish& finish : work.finishes) routes_[finish.slot] = {finish.to, 0};
    for (const Work::PayloadCopy& payload : work.payloads) {
      const bool whole_elements = ((payload.position | payload.size) & (element_bytes_ - 1)) == 0;
      Route& route = routes_[payload.slot];
      if (route.to != nullptr && whole_elements) route.bytes += payload.size * payload.count;
    }
    for (const Work::PayloadCopy& payload : work.payloads) {
      const Route& route = routes_[payload.slot];
      for (std::size_t i = 0; i < payload.count; ++i) {
        const std::byte* const from = payload.from + i * payload.stride;
        const std::size_t position = payload.position + i * payload.size;
        if (route.bytes == spec_.frame_bytes) {
          apply(spec_.transform, from, route.to + position, payload.size);
        } else {
          std::memcpy(slot(payload.slot) + position, from, payload.size);
        }
      }
    }
    for (const Work::Finish& finish : work.finishes) {
      if (std::exchange(routes_[finish.slot], {}).bytes != spec_.frame_bytes) {
        apply(spec_.transform, slot(finish.slot), finish.to, spec_.frame_bytes);
      }
    }
    for (const Work::Hole& hole : work.holes) std::memset(hole.at, 0, hole.size);
    ++completed_;
  }

  std::uint64_t completed() override { return completed_; }
  Processor& processor() override { return *processor_; }
  [[nodiscard]] std::uint64_t depth() const override { return 1; }
  [[nodiscard]] std::size_t work_bytes() const override { return 2 * kMiB; }

 private:
  struct Route {
    std::byte* to = nullptr;
    std::uint32_t bytes = 0;
  };

  [[nodiscard]] std::byte* slot(std::uint32_t index) const {
    return frames_.data() + index * spec_.slot_bytes();
  }

  BackendSpec spec_;
  std::size_t element_bytes_;
  Buffer frames_;
  std::vector<Route> routes_;
  std::uint64_t completed_ = 0;
  std::unique_ptr<Processor> processor_ = make_cpu_processor();
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const BackendSpec& spec) {
  return std::make_unique<CpuBackend>(spec);
}

}  // namespace headrace
