#pragma once

#include <memory>
#include <string>
#include <vector>

#include "layout/coalesce.hpp"
#include "layout/layout.hpp"

namespace headrace {

/// Turns datagrams into fragments, for one thread. The layout must outlive it.
class Parser {
 public:
  explicit Parser(const Layout& layout) : Parser(layout, layout.make_format()) {}
  /// Makes a parser for another thread that reads the same stream.
  [[nodiscard]] Parser clone_for_thread() const {
    return {layout_, format_ ? format_->clone_for_thread() : nullptr};
  }

  /// Appends the datagram's fragments, with every member set except `port` and `kept`. For
  /// `no_frame`, `valid_bytes` and `frame_length`, it appends a notice. With
  /// `may_coalesce`, a payload in a tile gives one coalesced fragment instead of one for each line.
  ParseResult parse(const Datagram& datagram, std::vector<Fragment>& fragments,
                    bool may_coalesce = false);

  /// See `Format::begin_run`.
  void begin_run() {
    if (format_) format_->begin_run();
  }

  /// Appends the carried fields for each of the fragments that `parse` has just appended.
  void carry(std::size_t fragments, std::vector<std::uint64_t>& carried) const {
    if (has_records_) {
      carried.insert(carried.end(), record_fields_.begin(), record_fields_.end());
    } else {
      for (; fragments > 0; --fragments) append_carried(carried);
    }
  }
  /// Whether the datagram was a run of records. Such a one is neither joined nor extended.
  [[nodiscard]] bool has_records() const { return has_records_; }

  /// Extends `coalesced` by a fragment that `parse` made, if that continues it.
  bool join(Fragment& coalesced, const Fragment& next) const {
    return coalescer_.join(coalesced, next);
  }
  /// `datagrams[0]` must have just been parsed into one fragment, which is the last packet of
  /// `coalesced`. Adds datagrams after it that are sure to continue it, at a fraction of the
  /// cost of parsing them, and returns their number. It changes `values`. See `Coalescer::extend`.
  std::size_t extend(std::span<const Datagram> datagrams, Fragment& coalesced,
                     std::vector<std::uint64_t>& carried) {
    // A stream that has no runs, such as interleaved senders make, is tried only now and then.
    constexpr std::uint64_t kPatience = 16;
    ++vain_calls_;
    if (vain_calls_ > kPatience && vain_calls_ % kPatience != 0) return 0;
    const std::size_t taken =
        coalescer_.extend(datagrams, coalesced, carried, parsed_, format_.get());
    if (taken > 0) vain_calls_ = 0;
    return taken;
  }

  /// The fields of the datagram that was parsed last.
  [[nodiscard]] const FieldValues& values() const { return parsed_.values; }
  /// Says why the last datagram made no fragment, with the numbers and the key to change.
  [[nodiscard]] std::string explain(ParseResult result) const;

  [[nodiscard]] const Layout& layout() const { return layout_; }

 private:
  Parser(const Layout& layout, std::unique_ptr<Format> format)
      : layout_(layout), spec_(layout.spec()), format_(std::move(format)) {}

  ParseResult read(const Datagram& datagram);
  bool accepts(const LayoutSpec::Accept& rule);
  ParseResult filter(const Datagram& datagram, bool coded);
  ParseResult read_fields(const Layout::FieldsInUse& in_use, Bytes bytes);
  ParseResult find_payload(const Datagram& datagram);
  void append(ParseResult result, const Datagram& datagram, std::vector<Fragment>& fragments,
              bool may_coalesce);
  Fragment& append_header(const Datagram& datagram, std::vector<Fragment>& fragments) const;
  void append_payload(const Datagram& datagram, std::vector<Fragment>& fragments,
                      bool may_coalesce) const;
  void append_carried(std::vector<std::uint64_t>& carried) const {
    for (const std::size_t field : layout_.carried_fields())
      carried.push_back(parsed_.values[field]);
  }

  ParseResult read_declared_record(const Datagram& datagram, const LayoutSpec::Records& records,
                                   const Expression& payload_size);
  /// Goes on from the first record, which gave `result`.
  ParseResult parse_records(ParseResult result, const Datagram& datagram,
                            std::vector<Fragment>& fragments);

  const Layout& layout_;
  const LayoutSpec& spec_;
  std::unique_ptr<Format> format_;
  Coalescer coalescer_{layout_};
  std::uint64_t vain_calls_ = 0;  // The calls of `extend` since one added a packet.
  ParsedHeader parsed_;
  const LayoutSpec::Accept* refused_by_ = nullptr;
  Wide position_ = 0;
  bool has_records_ = false;
  std::vector<std::uint64_t> record_fields_;
};

}  // namespace headrace
