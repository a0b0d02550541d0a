#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "source/capture_file.hpp"
#include "source/dissect.hpp"
#include "source/feed.hpp"

namespace headrace {

struct CaptureFilter {
  std::vector<std::uint16_t> ports;  ///< Empty for all.
  std::optional<Address> from;
};

/// The whole UDP datagrams of a capture that pass a filter.
class CaptureDatagrams {
 public:
  CaptureDatagrams(const std::filesystem::path& path, CaptureFilter filter)
      : file_(path), filter_(std::move(filter)) {}

  /// Valid until the next call. The datagrams passed over are added to `turned_away`.
  std::optional<Datagram> next(PacketCounts& turned_away);

  /// How many datagrams have gone to each port, filtered ones included.
  [[nodiscard]] const std::map<std::uint16_t, std::uint64_t>& ports() const { return ports_; }
  [[nodiscard]] std::string why_nothing() const;
  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }

 private:
  bool passes(const Dissected& found);
  void warn_once(const CaptureRecord& record, Dissected::Kind kind);

  CaptureFile file_;
  CaptureFilter filter_;
  std::map<std::uint16_t, std::uint64_t> ports_;
  std::optional<Address> stranger_;
  std::vector<Dissected::Kind> warned_;
  std::uint64_t records_ = 0;
  std::uint64_t passed_ = 0;
};

}  // namespace headrace
