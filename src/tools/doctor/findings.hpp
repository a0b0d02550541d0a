// What `headrace doctor` looks at. Nothing here changes the machine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "machine/finding.hpp"
#include "memory/gpu.hpp"
#include "transport/probe/probe_client.hpp"

namespace headrace::doctor {

/// What several checks need to know.
struct Machine {
  /// `memory` is what the user means to use.
  Machine(MemoryKind memory, int gpu_index);

  MemoryKind wanted;
  std::optional<Gpu> gpu;
  std::string why_no_gpu;
  std::optional<protocol::Capabilities> ucx;
  std::string why_no_ucx;
  std::string unused_variables;  ///< In UCX's words.
};

void check_ucx(const Machine& machine, Findings& findings);
/// Of this end or of a relay.
Findings harmful_variables(const protocol::Capabilities& ucx, bool has_gpu);
void check_variables(const Machine& machine, const protocol::Capabilities& ucx, Findings& findings);
void check_libraries(Findings& findings);
void check_hardware(const Machine& machine, Findings& findings);
void check_socket_buffer(std::size_t wanted, Findings& findings);
void check_pipeline(const Machine& machine, const Config& config, Findings& findings);
/// Nothing unless the relay could be examined.
std::optional<Visit> check_relay(const Machine& machine, const Address& relay,
                                 const std::string& token, Findings& findings);

}  // namespace headrace::doctor
