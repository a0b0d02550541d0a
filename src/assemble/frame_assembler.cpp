#include "assemble/frame_assembler.hpp"

#include "assemble/assembler.hpp"
#include "assemble/delimited_assembler.hpp"

namespace headrace {

std::unique_ptr<FrameAssembler> make_assembler(const AssemblyRules& rules, FrameSink& sink) {
  if (rules.starts_frame || rules.ends_frame)
    return std::make_unique<DelimitedAssembler>(rules, sink);
  return std::make_unique<Assembler>(rules, sink);
}

}  // namespace headrace
