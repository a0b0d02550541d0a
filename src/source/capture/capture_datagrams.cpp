#include "source/capture/capture_datagrams.hpp"

#include "core/log.hpp"

namespace headrace {

CaptureDatagrams::CaptureDatagrams(const std::filesystem::path& path, PacketFilter filter,
                                   const std::atomic<bool>* stop)
    : file_(path, stop),
      selector_(
          std::move(filter), file_.name(),
          " (its snap length), so such packets count as malformed; record with `tcpdump -s 0`") {}

bool CaptureDatagrams::step() {
  datagram_.reset();
  const auto record = file_.next();
  if (!record) {
    selector_.give_up_before(Time::max());
    return false;
  }
  record_ = *record;
  found_ = dissect(record_.link_type, record_.bytes);
  if (found_.kind == Dissected::Kind::unknown_link && !std::exchange(warned_of_link_, true)) {
    log::warn(
        "{} has packets of link type {}, which are skipped; Ethernet, Linux cooked, "
        "loopback and raw IP can be read",
        file_.name(), record_.link_type);
  }
  const auto size = static_cast<std::uint32_t>(record_.bytes.size());
  if (const auto payload =
          selector_.select({record_.bytes, size, record_.wire_bytes, record_.time}, found_)) {
    found_ = payload->found;
    const Bytes whole = payload->reassembled.empty() ? record_.bytes : payload->reassembled;
    datagram_.emplace(whole.subspan(found_.at, found_.size), record_.time, found_.flow());
  }
  return true;
}

std::string CaptureDatagrams::silence_hint() const {
  return file_.records() == 0 ? file_.name() + " has no packets" : selector_.silence_hint();
}

}  // namespace headrace
