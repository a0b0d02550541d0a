#include "tools/cli/support.hpp"
#include "tools/inspect/describe.hpp"

namespace headrace::cli {

Exit inspect_capture(const InspectArguments& arguments) {
  const inspect::Survey found(arguments.capture, arguments.ports, stop_on_signals());
  if (arguments.suggest) {
    print(as_pipeline(found, arguments.capture));
  } else {
    print(arguments.json ? as_json(found) : as_text(found));
  }
  return Exit::done;
}

}  // namespace headrace::cli
