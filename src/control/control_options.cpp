#include <algorithm>

#include "control/control_server.hpp"
#include "headrace/delivery.hpp"

namespace headrace {

ControlOptions ControlOptions::read(const Setting& control, const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  control.allow({"listen", "folder", "token_file"});
  ControlOptions options;
  const Setting& listen = control.require("listen", "127.0.0.1:9465");
  options.listen = listen.as(Address::parse);
  if (const Setting* file = control.find("token_file")) {
    options.token = file->with_location([&] { return read_token(folder / file->text()); });
    if (std::ranges::any_of(options.token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
      file->refuse(
          "the token travels in an HTTP header, so it must be one word of ASCII; make one with "
          "`openssl rand -hex 32 > FILE`");
    }
  } else if (!options.listen.is_loopback()) {
    listen.refuse(
        "other hosts can reach this address, so it needs control.token_file; make one with "
        "`openssl rand -hex 32 > FILE`, or listen on 127.0.0.1");
  }
  if (const Setting* own = control.find("folder")) {
    if (own->text().empty()) own->refuse("it is empty; name a folder, such as data");
    std::error_code error;
    options.folder = fs::weakly_canonical(fs::absolute(folder / own->text()), error);
    if (error) own->refuse(error.message());
    if (!options.folder.has_filename()) options.folder = options.folder.parent_path();
    if (fs::exists(options.folder, error) && !fs::is_directory(options.folder, error))
      own->refuse(options.folder.string() + " is not a folder");
  }
  return options;
}

}  // namespace headrace
