#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/datagram.hpp"
#include "source/capture/capture_file.hpp"
#include "source/packet/packet_selector.hpp"

namespace headrace {

/// Reads the datagrams of a capture that pass a filter, and reassembles fragmented ones.
class CaptureDatagrams {
 public:
  CaptureDatagrams(const std::filesystem::path& path, PacketFilter filter,
                   const std::atomic<bool>* stop);

  /// Reads one record, and returns whether there was one. The results of `record`, `found` and
  /// `datagram` are valid until the next call.
  bool step();
  [[nodiscard]] const CaptureRecord& record() const { return record_; }
  [[nodiscard]] const Dissected& found() const { return found_; }
  [[nodiscard]] const std::optional<Datagram>& datagram() const { return datagram_; }

  [[nodiscard]] PacketSelector& selector() { return selector_; }
  [[nodiscard]] const CaptureFile& file() const { return file_; }
  [[nodiscard]] std::string silence_hint() const;

 private:
  CaptureFile file_;
  PacketSelector selector_;
  CaptureRecord record_;
  Dissected found_;
  std::optional<Datagram> datagram_;
  bool warned_of_link_ = false;
};

}  // namespace headrace
