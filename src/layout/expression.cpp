#include "layout/expression.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <functional>
#include <utility>

#include "core/address.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/sender_id.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr Wide kLimit = Wide{1} << 120U;
constexpr std::size_t kMaxTextLength = 1000;
constexpr int kMaxNesting = 16;

Wide magnitude(Wide value) { return value < 0 ? -value : value; }

Wide common_divisor(Wide first, Wide second) {
  return second == 0 ? magnitude(first) : common_divisor(second, first % second);
}

Wide checked_product(Wide first, Wide second) {
  if (second != 0 && magnitude(first) > kLimit / magnitude(second)) {
    reject("the expression can exceed 120 bits; use smaller factors");
  }
  return first * second;
}

}  // namespace

class Expression::Parser {
 public:
  Parser(std::string_view text, std::span<const Field> fields)
      : text_(text), rest_(text), fields_(fields) {}

  Expression whole() {
    if (text_.size() > kMaxTextLength)
      reject("an expression may have at most {} characters", kMaxTextLength);
    Expression result = sum(0);
    if (skip_spaces(); !rest_.empty()) expected("one of + - * / %");
    return result;
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    reject("in '{}': expected {} {}", text_, what,
           rest_.empty() ? "at the end" : fmt::format("before '{}'", rest_));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
  }

  /// The next character, consumed, if it is one of `symbols`; otherwise 0.
  char take(std::string_view symbols) {
    skip_spaces();
    if (rest_.empty() || symbols.find(rest_.front()) == std::string_view::npos) return 0;
    const char symbol = rest_.front();
    rest_.remove_prefix(1);
    return symbol;
  }

  Expression sum(int depth) {
    Expression result = product(depth);
    while (const char sign = take("+-")) {
      Expression next = product(depth);
      if (sign == '-') next.multiply(-1);
      result.add(next);
    }
    return result;
  }

  Expression product(int depth) {
    Expression result = operand(depth);
    while (const char symbol = take("*/%")) {
      Expression next = operand(depth);
      if (symbol == '*' && result.is_constant()) std::swap(result, next);
      if (symbol == '*' && !next.is_constant()) {
        result = result.times(next);
      } else if (!next.is_constant()) {
        reject("in '{}': `{}` needs a constant, not a field", text_, symbol);
      } else if (symbol == '*') {
        result.multiply(next.constant_);
      } else if (next.constant_ > 0) {
        result = result.divide(next.constant_, symbol == '%');
      } else {
        reject("in '{}': `{}` needs a constant above zero", text_, symbol);
      }
    }
    return result;
  }

  Expression operand(int depth) {
    if (depth > kMaxNesting) reject("an expression may nest {} deep at most", kMaxNesting);
    if (take("-") != 0) {
      Expression negated = operand(depth + 1);
      negated.multiply(-1);
      return negated;
    }
    if (take("(") != 0) {
      Expression inner = sum(depth + 1);
      if (take(")") == 0) expected("')'");
      return inner;
    }
    const auto* const end = std::ranges::find_if(rest_, [](unsigned char letter) {
      return std::isalnum(letter) == 0 && letter != '_' && letter != '.';
    });
    const std::string_view word(rest_.begin(), end);
    if (word.empty()) expected("a field or a number");
    rest_.remove_prefix(word.size());
    const bool is_number = std::isdigit(static_cast<unsigned char>(word.front())) != 0;
    if (is_number && std::ranges::count(word, '.') == 3)
      return Expression(host_number(Address::parse_host(word).host_bytes()));
    if (is_number && word.find('.') != std::string_view::npos)
      reject("in '{}': an expression takes only whole numbers and IPv4 addresses", text_);
    return is_number ? Expression(parse_count(word)) : field(word);
  }

  [[nodiscard]] Expression field(std::string_view name) const {
    const auto found = std::ranges::find(fields_, name, &Field::name);
    if (found == fields_.end()) {
      std::vector<std::string_view> names;
      for (const Field& known : fields_) names.emplace_back(known.name);
      reject("there is no field '{}'{} The fields are: {}", name, did_you_mean(name, names),
             fmt::join(names, ", "));
    }
    if (is_derived(found->rule))
      reject("`{}` is known only for a whole frame, so it can only be kept", name);
    Term term;
    term.field = static_cast<std::size_t>(found - fields_.begin());
    term.range = {found->lowest(), found->highest(), 1};
    return Expression(std::move(term));
  }

  std::string_view text_;
  std::string_view rest_;
  std::span<const Field> fields_;
};

Expression Expression::parse(std::string_view text, std::span<const Field> fields) {
  return Parser(text, fields).whole();
}

Expression::Expression(Term term) : terms_{std::move(term)} { measure(); }

Wide Expression::Term::computed(const FieldValues& values) const {
  const Wide value = inner.front().evaluate(values);
  if (is_product()) return value * inner.back().evaluate(values);
  const Wide quotient = floor_divide(value, divisor);
  return remainder ? value - quotient * divisor : quotient;
}

void Expression::add(const Expression& other) {
  constant_ += other.constant_;
  terms_.insert(terms_.end(), other.terms_.begin(), other.terms_.end());
  measure();
}

void Expression::multiply(Wide factor) {
  constant_ = checked_product(constant_, factor);
  for (Term& term : terms_) term.factor = checked_product(term.factor, factor);
  if (factor == 0) terms_.clear();
  measure();
}

Expression Expression::times(const Expression& other) const {
  Term term;
  term.inner = {*this, other};
  term.mask = 0;
  const auto [lowest, highest] =
      std::minmax({checked_product(range_.lowest, other.range_.lowest),
                   checked_product(range_.lowest, other.range_.highest),
                   checked_product(range_.highest, other.range_.lowest),
                   checked_product(range_.highest, other.range_.highest)});
  term.range = {lowest, highest, 1};
  return Expression(std::move(term));
}

Expression Expression::divide(Wide divisor, bool remainder) const {
  Term term;
  term.inner = {*this};
  term.divisor = divisor;
  term.remainder = remainder;
  if (is_constant()) return Expression(term.computed({}));
  const Term& only = terms_.front();
  const auto power = static_cast<std::uint64_t>(divisor);
  const auto bits = static_cast<unsigned>(std::countr_zero(power));
  term.mask = 0;
  if (terms_.size() == 1 && constant_ == 0 && only.factor == 1 && power == divisor &&
      std::has_single_bit(power) && only.shift + bits < 64) {
    term.field = only.field;
    term.shift = only.shift + (remainder ? 0 : bits);
    term.mask = remainder ? only.mask & (power - 1) : only.mask >> bits;
  }
  term.range = remainder ? Range{0, divisor - 1, 1}
                         : Range{floor_divide(range_.lowest, divisor),
                                 floor_divide(range_.highest, divisor), 1};
  return Expression(std::move(term));
}

void Expression::measure() {
  std::ranges::stable_sort(terms_, std::greater<>(),
                           [](const Term& term) { return magnitude(term.factor); });
  range_ = {constant_, constant_, 0};
  for (const Term& term : terms_) {
    const Wide one_end = checked_product(term.range.lowest, term.factor);
    const Wide other_end = checked_product(term.range.highest, term.factor);
    range_.lowest = checked_product(range_.lowest + std::min(one_end, other_end), 1);
    range_.highest = checked_product(range_.highest + std::max(one_end, other_end), 1);
    range_.stride = common_divisor(range_.stride, term.factor);
  }
}

void Expression::solve(Wide wanted, FieldValues& values) const {
  Wide rest = wanted - constant_;
  for (const Term& term : terms_) {
    if (term.is_product()) continue;
    const Wide digit = std::clamp(
        term.factor > 0 ? floor_divide(rest, term.factor) : -floor_divide(rest, -term.factor),
        term.range.lowest, term.range.highest);
    rest -= digit * term.factor;
    if (term.inner.empty()) {
      values[term.field] += static_cast<std::uint64_t>(digit);
      continue;
    }
    // Where a field is split by `/` and `%`, the offset in `(field - 1) % 16` counts only once.
    const Expression& inner = term.inner.front();
    const bool begun = term.remainder && inner.evaluate(values) != inner.constant_;
    inner.solve((term.remainder ? digit : digit * term.divisor) + (begun ? inner.constant_ : 0),
                values);
  }
}

Expression::Cycle Expression::Term::cycle() const {
  if (!is_quotient()) return {range.lowest, range.highest - range.lowest + 1, 0};
  const Cycle whole = inner.front().cycle();
  const Wide lowest = floor_divide(whole.lowest, divisor);
  const Wide last = whole.lowest + whole.period - inner.front().range_.stride;
  const Wide period = whole.period % divisor == 0 ? whole.period / divisor
                                                  : floor_divide(last, divisor) - lowest + 1;
  const Wide reached = floor_divide(last + whole.overshoot, divisor) - lowest + 1;
  return {lowest, period, std::max<Wide>(reached - period, 0)};
}

Expression::Cycle Expression::cycle() const {
  const Term& leading = terms_.front();
  const Wide unit = magnitude(leading.factor);
  // Terms of equal weight are no digits, so only the range is known.
  if (terms_.size() > 1 && magnitude(terms_[1].factor) == unit)
    return {range_.lowest, range_.highest - range_.lowest + range_.stride, 0};
  const Cycle digit = leading.cycle();
  const Wide first = leading.factor > 0 ? digit.lowest : digit.lowest + digit.period - 1;
  Wide lowest = constant_ + first * leading.factor;
  for (const Term& term : std::span(terms_).subspan(1)) lowest += term.factor * term.range.lowest;
  return {lowest, digit.period * unit, (digit.overshoot + (terms_.size() > 1 ? 1 : 0)) * unit};
}

bool Expression::is_about_to_wrap(const FieldValues& values) const {
  const Term& leading = terms_.front();
  if (leading.is_quotient()) {
    return leading.computed(values) >= leading.range.highest ||
           leading.inner.front().is_about_to_wrap(values);
  }
  const Wide digit = leading.inner.empty() ? values[leading.field] : leading.computed(values);
  return digit == (leading.factor > 0 ? leading.range.highest : leading.range.lowest);
}

std::uint64_t Expression::room_of(std::size_t field, std::uint64_t limit,
                                  std::uint64_t least) const {
  Wide room = limit;
  for (const Term& term : terms_) {
    const bool other = !term.inner.empty() || term.field != field;
    if (other && magnitude(term.factor) >= least) room = std::min(room, magnitude(term.factor));
  }
  return static_cast<std::uint64_t>(room);
}

FieldSet Expression::fields() const {
  FieldSet used;
  for (const Term& term : terms_) {
    if (term.inner.empty()) used.set(term.field);
    for (const Expression& inner : term.inner) used |= inner.fields();
  }
  return used;
}

}  // namespace headrace
