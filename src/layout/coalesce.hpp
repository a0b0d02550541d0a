// The packets of a frame mostly arrive in order and lie evenly spaced in memory. Coalesced into one
// fragment, they cost the assembler and the GPU's list of copies no more than a single packet does.
#pragma once

#include <span>
#include <vector>

#include "layout/layout.hpp"

namespace headrace {

/// Asks for the header of a datagram that will soon be parsed. A header that a NIC or another core
/// wrote is in no cache of this core, and headers lie too far apart for the CPU to foresee them.
inline void prefetch_header_after(const Datagram* datagram, const Datagram* end) {
  constexpr std::ptrdiff_t kAhead = 12;
  if (end - datagram > kAhead) __builtin_prefetch(datagram[kAhead].head.data());
}

/// Adds packets to a fragment for as long as they continue it, in the stream and in memory.
///
/// Once a packet has been parsed, most of that work would give the same answers for the next one.
/// `extend` therefore only compares each further packet with the parsed one, and works out its id
/// and position. The layout's format compares the rest of the header, in `Format::coalesce`.
class Coalescer {
 public:
  explicit Coalescer(const Layout& layout);

  /// Extends `coalesced` by a fragment that was parsed, if that continues it.
  bool join(Fragment& coalesced, const Fragment& next) const;

  /// `datagrams[0]` must be the last packet of `coalesced`, and `parsed` what `format` and the
  /// parser have just made of it. Returns how many of the other datagrams were added. If the layout
  /// carries the fields of each, it appends those to `carried`.
  std::size_t extend(std::span<const Datagram> datagrams, Fragment& coalesced,
                     std::vector<std::uint64_t>& carried, ParsedHeader& parsed, Format* format);

  // A format calls these from `Format::coalesce`.

  /// The datagram that was parsed.
  [[nodiscard]] const Datagram& first() const { return *first_; }

  /// Returns the next datagram, if it has the flow and the sizes of `first` and lies where it must.
  [[nodiscard]] const Datagram* next() const {
    const bool follows = next_ != last_ && resembles(*next_, *first_) &&
                         next_->body == next_[-1].body + stride_ && next_->time <= deadline_;
    return follows ? next_ : nullptr;
  }

  /// Adds the datagram that `next` gave, if its fields make it continue the fragment. The coded
  /// fields must be set. `segment` is the position of the payload's one segment, or its `sent_at`.
  /// For a tile, the format must have made sure that the payload lies within it.
  [[gnu::always_inline]] bool take(std::uint32_t segment = 0) {
    prefetch_header_after(next_, end_);
    FieldValues& values = *values_;
    for (const Watched& watched : watched_) {
      const Field& field = *watched.field;
      if (!field.is_coded()) values[watched.index] = field.read(next_->head);
      if (values[watched.index] - watched.lowest > watched.span) return false;
    }
    if (layout_.spec().position.evaluate(values) + segment != position_ ||
        layout_.id_of(values) != id_) {
      return false;
    }
    for (const std::size_t field : carried_) carried_values_->push_back(values[field]);
    position_ += position_step_;
    id_ += id_step_;
    ++next_;
    return true;
  }

 private:
  /// A field whose value must lie from `lowest` to `lowest + span`.
  struct Watched {
    const Field* field;
    std::size_t index;
    std::uint64_t lowest;
    std::uint64_t span;  ///< It is 0 for a field that must keep its value.
  };

  static bool resembles(const Datagram& one, const Datagram& other) {
    return one.size == other.size && one.flow == other.flow && one.body_at == other.body_at &&
           one.residence == other.residence && one.head.size() == other.head.size();
  }
  /// The latest time of arrival for the fragment's packets.
  [[nodiscard]] Time deadline_of(const Fragment& coalesced) const;
  /// How many more packets the fragment can take.
  [[nodiscard]] std::uint32_t room_in(const Fragment& coalesced) const;

  const Layout& layout_;
  std::vector<Watched> watched_;

  // These hold for one call of `extend`.
  std::span<const std::size_t> carried_;  // The fields that are carried for every packet.
  FieldValues* values_ = nullptr;
  std::vector<std::uint64_t>* carried_values_ = nullptr;
  const Datagram* first_ = nullptr;
  const Datagram* next_ = nullptr;
  const Datagram* last_ = nullptr;  // The first datagram for which there is no room.
  const Datagram* end_ = nullptr;
  Time deadline_;
  std::uint64_t id_ = 0;
  std::uint64_t id_step_ = 0;
  std::uint32_t position_ = 0;
  std::uint32_t position_step_ = 0;
  std::uint16_t stride_ = 0;
};

}  // namespace headrace
