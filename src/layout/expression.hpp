#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/bytes.hpp"
#include "layout/field.hpp"

namespace headrace {

inline constexpr std::size_t kMaxDeclaredFields = 46;
/// This leaves room for the built-in fields and those of any preset.
inline constexpr std::size_t kMaxFields = kMaxDeclaredFields + 34;

/// One packet's fields, in the order of the layout's list.
using FieldValues = std::array<std::uint64_t, kMaxFields>;
using FieldSet = std::bitset<kMaxFields>;

/// Integer arithmetic on fields, kept as a constant plus a sum of terms so that it is quick to
/// evaluate and can be run backwards. It cannot overflow; `/` and `%` round down.
class Expression {
 public:
  /// The values it can take: from `lowest` to `highest`, `stride` apart (0 for a constant).
  struct Range {
    Wide lowest;
    Wide highest;
    Wide stride;
  };

  /// The values that it passes through as a counter, before it begins again.
  struct Cycle {
    Wide lowest;
    Wide period;
    /// How many values beyond the cycle a counter may reach before it wraps, because a lower digit
    /// counts from 1. They stand for the cycle's first values.
    Wide overshoot;
  };

  explicit Expression(Wide constant = 0) : constant_(constant), range_{constant, constant, 0} {}

  /// Throws InputError.
  static Expression parse(std::string_view text, std::span<const Field> fields);

  [[nodiscard, gnu::always_inline]] Wide evaluate(const FieldValues& values) const {
    Wide sum = constant_;
    for (const Term& term : terms_) {
      sum += term.mask != 0 ? term.factor * (values[term.field] >> term.shift & term.mask)
                            : term.factor * term.computed(values);
    }
    return sum;
  }

  /// Adds to `values` so that the expression equals `wanted`, treating the terms as the digits of a
  /// number. That does not solve every expression, so the caller must check the result.
  void solve(Wide wanted, FieldValues& values) const;

  [[nodiscard]] const Range& range() const { return range_; }
  /// The terms are taken for the digits of a number. The one with the largest factor decides where
  /// that number wraps, however wide the fields of the others are. It must not be a constant.
  [[nodiscard]] Cycle cycle() const;
  /// Whether that leading digit has its last value before the wrap.
  [[nodiscard]] bool is_about_to_wrap(const FieldValues& values) const;
  [[nodiscard]] bool is_constant() const { return terms_.empty(); }
  [[nodiscard]] FieldSet fields() const;
  /// How far a byte offset can rise before it overlaps the next value of another term, up to
  /// `limit`. For `offset` in `antenna * 4096 + offset`, that is 4096. Terms whose factor is below
  /// `least` are passed over.
  [[nodiscard]] std::uint64_t room_of(std::size_t field, std::uint64_t limit,
                                      std::uint64_t least = 2) const;

 private:
  class Parser;

  /// `factor` times a field, times the quotient or remainder of one `inner` by `divisor`, or times
  /// the product of two.
  struct Term {
    Wide factor = 1;
    std::size_t field = 0;
    // Unless `mask` is 0, the term is these bits of `field`. Dividing by a power of 2 keeps it so.
    std::uint64_t mask = ~std::uint64_t{0};
    unsigned shift = 0;
    std::vector<Expression> inner;
    Wide divisor = 1;
    bool remainder = false;
    Range range{};  // The range before `factor` is applied.

    [[nodiscard, gnu::noinline]] Wide computed(const FieldValues& values) const;
    [[nodiscard]] bool is_product() const { return inner.size() == 2; }
    [[nodiscard]] bool is_quotient() const { return inner.size() == 1 && !remainder; }
    /// The cycle before `factor` is applied.
    [[nodiscard]] Cycle cycle() const;
  };

  explicit Expression(Term term);
  void add(const Expression& other);
  void multiply(Wide factor);
  [[nodiscard]] Expression times(const Expression& other) const;
  [[nodiscard]] Expression divide(Wide divisor, bool remainder) const;
  void measure();

  Wide constant_ = 0;
  std::vector<Term> terms_;  // Largest factor first.
  Range range_{};
};

}  // namespace headrace
