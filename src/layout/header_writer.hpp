#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "layout/layout.hpp"

namespace headrace {

class Parser;

/// A layout run backwards: it cuts frames into packets and writes their headers.
class HeaderWriter {
 public:
  /// The part of every frame that one packet carries.
  struct Piece {
    /// Where it begins if the payloads are laid end to end. See `position_of`.
    std::uint32_t position;
    /// It is 0 for a packet that only ends its frame. See `Format::end_packet_bytes`.
    std::uint32_t size;
  };

  /// A `payload_bytes` of 0 takes the size from the layout. Throws InputError if the parser would
  /// not read the resulting packets back with the intended ids, positions and sizes.
  HeaderWriter(Layout layout, std::uint32_t payload_bytes);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] std::span<const Piece> pieces() const { return pieces_; }
  [[nodiscard]] std::uint32_t header_bytes() const { return header_bytes_; }
  [[nodiscard]] std::uint32_t payload_bytes() const { return payload_bytes_; }
  /// A payload consists of runs of this many bytes, each of which is contiguous in the frame and
  /// starts there at a multiple of its size. Only a format that scatters has several in a payload.
  [[nodiscard]] std::uint32_t run_bytes() const { return run_bytes_; }
  /// Where in the frame the run belongs that begins at `sent`, in the payloads laid end to end.
  [[nodiscard]] std::uint32_t position_of(std::uint32_t sent) const {
    return run_positions_.empty() ? sent : run_positions_[sent / run_bytes_];
  }
  [[nodiscard]] std::uint32_t trailer_bytes() const { return trailer_bytes_; }
  [[nodiscard]] std::uint32_t packet_bytes(const Piece& piece) const {
    return piece.size == 0 ? end_packet_bytes_ : header_bytes_ + piece.size + trailer_bytes_;
  }
  [[nodiscard]] std::uint32_t longest_packet() const {
    return std::max(packet_bytes(pieces_.front()), end_packet_bytes_);
  }
  [[nodiscard]] std::uint32_t end_packet_bytes() const { return end_packet_bytes_; }
  /// The declared fields that `write` sets, with their indices. A packet has one record, so the
  /// offsets of a record's fields count from the packet's start here.
  [[nodiscard]] const auto& written_fields() const { return written_fields_; }
  /// The bytes from a packet's start that `write` touches. Fields may lie inside the payload.
  [[nodiscard]] std::uint32_t written_bytes() const { return written_bytes_; }

  /// A sender and a destination with which the layout gives a piece its position.
  [[nodiscard]] Flow flow_of(std::size_t piece) const {
    return flows_[flows_.size() > 1 ? piece : 0];
  }
  /// Whether it does so too for a packet to this port and `group_id`.
  [[nodiscard]] bool may_go_to(std::size_t piece, std::uint16_t port, std::uint32_t group) const;

  /// The id that a relay gives the sender's `frame`th frame.
  [[nodiscard]] std::uint64_t frame_id(std::uint64_t frame) const;
  /// Writes a packet's header. The bytes outside the fields must already be zero, or payload.
  /// A packet that only ends its frame is written whole.
  void write(std::span<std::byte> packet, std::uint64_t frame, std::size_t piece,
             std::uint64_t epoch) const;
  /// The layout's code, or null.
  [[nodiscard]] const Format* format() const { return format_.get(); }
  [[nodiscard]] Format::Place place_of(std::uint64_t frame, std::size_t piece) const {
    return {frame, frame * pieces_.size() + piece, pieces_[piece].position, pieces_[piece].size};
  }

 private:
  void choose_fields();
  void choose_sizes(std::uint32_t payload_bytes);
  void choose_flows();
  void mark_boundaries(FieldValues& values, std::uint64_t frame, std::size_t piece) const;
  [[nodiscard]] std::uint64_t packet_id(std::uint64_t frame, std::size_t piece) const;
  [[nodiscard]] FieldValues solve(std::uint64_t frame, std::size_t piece) const;
  void write_accepted(std::span<std::byte> packet, const FieldValues& values) const;
  /// Writes a packet into `buffer`, and has the parser read it back.
  ParseResult read_back(Parser& parser, std::uint64_t frame, std::size_t piece,
                        std::vector<std::byte>& buffer, std::vector<Fragment>& fragments) const;
  void find_runs();
  void check_round_trip() const;
  [[nodiscard]] std::string advice() const;

  Layout layout_;
  std::shared_ptr<const Format> format_;
  std::uint32_t header_bytes_ = 0;
  std::uint32_t payload_bytes_ = 0;
  std::uint32_t run_bytes_ = 0;
  std::uint32_t trailer_bytes_ = 0;
  std::uint32_t written_bytes_ = 0;
  std::uint32_t end_packet_bytes_ = 0;
  std::uint32_t record_at_ = 0;
  std::vector<std::pair<std::size_t, Field>> written_fields_;
  std::vector<Piece> pieces_;
  std::vector<Flow> flows_;  // One for each piece, or a single one for all.
  std::vector<std::uint32_t>
      run_positions_;  // Empty if the payloads are sent in the frame's order.
};

}  // namespace headrace
