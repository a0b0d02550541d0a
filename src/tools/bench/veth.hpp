#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace headrace::bench {

inline constexpr const char* kReceiverInterface = "hr-near";
inline constexpr const char* kSenderInterface = "hr-far";

/// Runs `work` in a network namespace of its own, which has loopback and a veth pair with jumbo
/// frames and this many queues. Threads and processes that it starts are there too. Returns an
/// empty string, or the reason if the namespace cannot be set up.
std::string with_private_veth(const std::function<void()>& work, std::uint32_t queues = 1);

}  // namespace headrace::bench
