#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "core/extents.hpp"
#include "core/ledger.hpp"
#include "memory/frame_pool.hpp"
#include "transport/channel.hpp"

namespace headrace {

/// What every connection of one relay shares.
struct Offering {
  protocol::Welcome welcome;
  std::uint64_t frame_bytes;
  std::uint64_t batch_frames;
  const FramePool& pool;
  const ucx::Registration& registration;
};

/// The relay's end of one consumer's connection: the handshake, its credit, and what it holds.
class ConsumerLink {
 public:
  ConsumerLink(const ucx::Context& context, ucp_conn_request_h request, const Offering& offering);

  /// Returns whether anything happened.
  bool progress(Time time);
  Channel& channel() { return channel_; }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& group() const { return group_; }
  /// Whether it has ever been ready for frames.
  [[nodiscard]] bool joined() const { return path_.has_value(); }
  [[nodiscard]] bool streaming() const { return joined() && !gone() && !ended_; }
  [[nodiscard]] bool gone() const { return said_goodbye_ || channel_.failure(); }
  [[nodiscard]] bool said_goodbye() const { return said_goodbye_; }
  [[nodiscard]] const std::optional<protocol::Path>& path() const { return path_; }

  [[nodiscard]] std::uint64_t free_frames() const { return grant_.frames - held_frames_; }
  [[nodiscard]] std::uint64_t held_frames() const { return held_frames_; }
  /// How many of `wanted` frames it can take in one transfer now.
  [[nodiscard]] std::uint64_t room_for(std::uint64_t wanted, Time time) const;
  /// `lost_to_group` counts the frames that the group has lost at this relay's output.
  void send(const SharedBatch& batch, std::size_t first, std::size_t count,
            std::uint64_t lost_to_group, Time time);
  void end(std::uint64_t lost);
  /// Frames given back since the last call.
  std::uint64_t take_delivered() { return std::exchange(delivered_, 0); }

 private:
  void handle(const protocol::Hello& hello);
  void handle(const protocol::Grant& grant);
  void handle(const protocol::Release& release);
  void handle(const protocol::Goodbye&) { said_goodbye_ = true; }
  void handle(const auto&) {}

  const Offering& offering_;
  std::string name_;
  Channel channel_;
  std::string group_;
  protocol::Grant grant_;
  std::optional<protocol::Path> path_;
  Extents space_;
  std::map<std::uint64_t, ByteRange> held_;
  std::uint64_t held_frames_ = 0;
  std::uint64_t delivered_ = 0;
  std::uint64_t sequence_ = protocol::kProbe;
  Time last_sent_;
  bool ended_ = false;
  bool said_goodbye_ = false;
};

}  // namespace headrace
