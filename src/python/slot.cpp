#include "python/slot.hpp"

#include <utility>

#include "python/captures.hpp"
#include "transport/publish/slot.hpp"

namespace headrace::python {

HeldSlot::HeldSlot(Slot slot, MemoryKind memory, int gpu)
    : viewed_{{slot.data(), slot.size_bytes()}, memory, gpu} {
  const Slot::State& state = Slot::State::of(slot);
  struct Leased {
    std::shared_ptr<Hub> hub;
    FramePool::Lease lease;
  };
  lease_ = std::make_shared<const Leased>(
      Leased{state.hub, state.memory.share({0, state.memory.range().size})});
  slot_ = std::move(slot);
}

HeldSlot::~HeldSlot() {
  // Kernels may still be filling a slot that was given up.
  if (lease_ && !published_ && viewed_.memory != MemoryKind::host && !is_capturing())
    gpu::wait_for_all_work(viewed_.gpu);
}

Slot& HeldSlot::slot() {
  if (!slot_) fail("this slot has been published or discarded");
  return *slot_;
}

Slot HeldSlot::take() {
  Slot::State& state = Slot::State::of(slot());
  if (viewed_.memory != MemoryKind::host) {
    state.filled = gpu::try_record_all_work(viewed_.gpu);
    if (!state.filled) gpu::wait_for_all_work(viewed_.gpu);
  }
  published_ = true;
  Slot taken = std::move(slot());
  slot_.reset();
  return taken;
}

void bind_slot(nb::module_& module) {
  nb::class_<HeldSlot> held(module, "Slot", nb::is_weak_referenceable());
  bind_views(held);
  held.def("offset", [](HeldSlot& self,
                        std::size_t part) { return self.slot().part(part) - self.slot().data(); })
      .def("set_meta", [](HeldSlot& self, const Meta& meta) { set_meta(self.slot(), meta); })
      .def("set_identity",
           [](HeldSlot& self, const Identity& identity) { self.slot().set_identity(identity); })
      .def("frames", [](HeldSlot& self) { return Slot::State::of(self.slot()).frames; })
      .def("discard", &HeldSlot::discard);
}

void set_meta(Slot& slot, const Meta& meta) {
  if (const auto* shared = std::get_if<std::string>(&meta)) {
    // Without any, that of a batch which is passed on stays.
    if (!shared->empty()) slot.set_meta(*shared);
    return;
  }
  slot.set_each_meta(std::get<std::vector<std::string>>(meta));
}

}  // namespace headrace::python
