#pragma once

#include <span>
#include <string>

namespace headrace::test {

/// Programs on the public API, for the system tests to kill and freeze. They end on SIGINT.
///   publish ADDRESS|invite MEMORY drop|wait: marked frames, at a gentle rate
///   lend ADDRESS MEMORY registered|unregistered: messages from a host buffer and one of MEMORY
///   hold ADDRESS MEMORY in-place|copy: keeps its first batch until SIGUSR1, and checks every byte
int run_peer(std::span<const std::string> arguments);

}  // namespace headrace::test
