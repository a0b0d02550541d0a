#include "control/control_server.hpp"

#include "core/fail.hpp"

namespace headrace {

ControlOptions ControlOptions::read(const Setting& control, const std::filesystem::path&) {
  control.refuse("it is not built yet");
}
std::unique_ptr<ControlServer> ControlServer::open(const ControlOptions&, Commands) {
  fail("control is not built yet");
}

}  // namespace headrace
