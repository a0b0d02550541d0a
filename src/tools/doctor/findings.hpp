// The checks of `headrace doctor`. None of them changes the machine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "machine/finding.hpp"
#include "memory/gpu.hpp"
#include "transport/probe/client/probe_client.hpp"

namespace headrace::doctor {

/// The facts about this machine that several checks need.
struct Machine {
  /// `memory` is the kind that the user intends to use.
  Machine(MemoryKind memory, int gpu_index);

  MemoryKind wanted;
  std::optional<Gpu> gpu;
  std::string why_no_gpu;
  std::optional<protocol::Capabilities> ucx;
  std::string why_no_ucx;
  std::string unused_variables;  ///< UCX's own warning about them.
};

void check_ucx(const Machine& machine, Findings& findings);
/// Finds the UCX_ variables that slow or prevent a connection, at this end or at a relay.
Findings harmful_variables(const protocol::Capabilities& ucx, bool has_gpu);
void check_variables(const Machine& machine, const protocol::Capabilities& ucx, Findings& findings);
void check_libraries(Findings& findings);
void check_hardware(const Machine& machine, Findings& findings);
/// Compares the device memory that a NIC would reach with the GPU's BAR1. `what` names that memory.
void check_bar1(const Machine& machine, const char* id, std::string_view what, std::uint64_t bytes,
                Findings& findings);
void check_socket_buffer(std::size_t wanted, Findings& findings);
void check_pipeline(const Machine& machine, const Config& config, Findings& findings);
/// Probes a relay. Returns nothing unless the probe ran to its end.
std::optional<ProbeResult> check_relay(const Machine& machine, const Address& relay,
                                       const std::string& token, Findings& findings);

}  // namespace headrace::doctor
