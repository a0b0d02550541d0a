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
    // A frame that arrives whole within one Work skips its slot: one pass from packets to batch.
    for (const Work::Finish& finish : work.finishes) routes_[finish.slot] = {finish.to, 0};
    for (const Work::Placement& placement : work.placements) {
      const bool whole_elements =
          ((placement.position | placement.size) & (element_bytes_ - 1)) == 0;
      Route& route = routes_[placement.slot];
      if (route.to != nullptr && whole_elements) route.bytes += placement.size * placement.train;
    }
    for (const Work::Placement& placement : work.placements) {
      const Route& route = routes_[placement.slot];
      for (std::size_t i = 0; i < placement.train; ++i) {
        const std::byte* const from = placement.from + i * placement.stride;
        const std::size_t position = placement.position + i * placement.size;
        if (route.bytes == spec_.frame_bytes) {
          apply(spec_.transform, from, route.to + position, placement.size);
        } else {
          std::memcpy(slot(placement.slot) + position, from, placement.size);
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
