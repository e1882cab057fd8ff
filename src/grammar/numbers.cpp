#include "grammar/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <compare>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

namespace millrace::grammar {
namespace {

constexpr std::string_view kNumberAlphabet = "+-.0123456789Ee";  // Ascending.
constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 20;
constexpr int kExponentDigits = 3;
constexpr int kSafeExponent = 289;  // No mantissa makes it overflow.
constexpr int kLeastExponent = -324;
constexpr int kExactDigits = 15;  // A double holds every decimal of this many.
constexpr int kMaxStepPlaces = 8;
constexpr double kMaxStep = 5'000;  // Much more would exhaust the Effort.

// A bound on a number's magnitude.
struct Decimal {
  std::string whole = "0";
  std::string fraction;  // Does not end in 0.
  bool exclusive = false;
};

Decimal to_decimal(long double magnitude, bool exclusive) {
  if (magnitude == std::floor(magnitude)) return {fmt::format("{:.0f}", std::abs(magnitude)), "", exclusive};
  std::array<char, 400> buffer{};
  const char* end =
      std::to_chars(buffer.begin(), buffer.end(), static_cast<double>(magnitude), std::chars_format::fixed).ptr;
  const std::string_view text(buffer.data(), end - buffer.data());
  const size_t point = text.find('.');
  return {std::string(text.substr(0, point)), std::string(text.substr(point + 1)), exclusive};
}

// The same bound as digits times a power of ten, with the point after the first digit.
struct Scientific {
  std::string digits;  // Empty for 0.
  int exponent = 0;
};

Scientific to_scientific(const Decimal& decimal) {
  // A large double's usual spelling is its shortest, which is not its exact value.
  if (decimal.whole.size() > kExactDigits && decimal.fraction.empty() &&
      fmt::format("{:.0f}", std::stod(decimal.whole)) == decimal.whole) {
    std::array<char, 32> buffer{};
    const std::string text(
        buffer.data(),
        std::to_chars(buffer.begin(), buffer.end(), std::stod(decimal.whole), std::chars_format::scientific).ptr);
    std::string digits = text.substr(0, text.find('e'));
    std::erase(digits, '.');
    return {digits, std::stoi(text.substr(text.find('e') + 1))};
  }
  const std::string all = decimal.whole + decimal.fraction;
  const size_t first = all.find_first_not_of('0');
  if (first == std::string::npos) return {};
  return {all.substr(first, all.find_last_not_of('0') + 1 - first),
          static_cast<int>(decimal.whole.size()) - 1 - static_cast<int>(first)};
}

// A step in units of its last decimal place, and how many places it has.
std::optional<std::pair<int, int>> to_units(double step) {
  const Decimal decimal = to_decimal(step, false);
  const double units = std::round(step * std::pow(10.0, static_cast<double>(decimal.fraction.size())));
  if (decimal.fraction.size() > kMaxStepPlaces || units > kMaxStep) return std::nullopt;
  return std::pair(static_cast<int>(units), static_cast<int>(decimal.fraction.size()));
}

// The magnitudes that the numbers of one sign may have.
struct Magnitudes {
  bool possible = true;
  std::array<std::optional<Decimal>, 2> bounds;  // Low and high.
  std::array<Scientific, 2> scientific;          // A missing high one is the largest double.
};

class NumberCompiler {
 public:
  explicit NumberCompiler(NumberRange range) {
    if (range.multiple_of) set_step(*range.multiple_of);
    if (range.integers_only) fraction_digits_ = 0;
    if (range.multiple_of) whole_digits_ = kExactDigits - fraction_digits_;
    has_exponent_ = fraction_digits_ > 0 && !range.multiple_of;
    // A reader rounds to a double, which must not land on an excluded bound.
    for (auto* bound : {&range.low, &range.high}) {
      if (!*bound || !(*bound)->exclusive || fraction_digits_ == 0) continue;
      const double inner =
          std::nextafter(static_cast<double>((*bound)->value), bound == &range.low ? HUGE_VAL : -HUGE_VAL);
      if (std::isfinite(inner)) *bound = NumberBound{inner};
    }
    const auto negated = [](std::optional<NumberBound> bound) {
      if (bound) bound->value = -bound->value;
      return bound;
    };
    sides_ = {magnitudes(range.low, range.high), magnitudes(negated(range.high), negated(range.low))};
    const bool is_free = has_exponent_ && !range.low && !range.high;
    if (!is_free && (!sides_[1].bounds[0] || range.high->value == 0)) sides_[1].bounds[0] = {"0", "", true};  // No -0.
    for (Magnitudes& side : sides_) {
      side.scientific = {side.bounds[0] ? to_scientific(*side.bounds[0]) : Scientific{},
                         side.bounds[1] ? to_scientific(*side.bounds[1]) : Scientific{"17976931348623157", 308}};
    }
  }

  Dfa compile(Effort& effort) const {
    Dfa dfa;
    for (const char symbol : kNumberAlphabet) {
      if (dfa.interval_starts.back() != static_cast<char32_t>(symbol)) {
        dfa.interval_starts.push_back(symbol);
        dfa.interval_columns.push_back(0);
      }
      dfa.interval_columns.back() = static_cast<uint32_t>(dfa.columns++);
      dfa.interval_starts.push_back(symbol + 1);
      dfa.interval_columns.push_back(0);
    }
    std::vector<State> states = {{Part::start}, {Part::dead}};
    std::map<State, uint32_t> numbers = {{states[0], 0}, {states[1], 1}};
    for (size_t i = 0; i < states.size(); ++i) {
      effort.spend(4 * dfa.columns);
      dfa.accepts.push_back(accepts(states[i]));
      dfa.targets.push_back(1);
      for (const char symbol : kNumberAlphabet) {
        const auto [entry, is_new] = numbers.try_emplace(follow(states[i], symbol), states.size());
        if (is_new) states.push_back(entry->first);
        dfa.targets.push_back(entry->second);
      }
    }
    dfa.measure(0, effort);
    return dfa;
  }

 private:
  enum class Part { dead, start, whole, zero, fraction, exponent_sign, exponent };

  struct State {
    Part part = Part::dead;
    bool negative = false;
    int digits = 0;              // In this part.
    std::array<int, 2> order{};  // How the digits so far compare with each bound's: -1, 0 or 1.
    int remainder = 0;           // Of the digits so far, divided by the step.

    // For an exponent, while the first digit that is not 0 stands at 10^-1 to 10^2:
    int significant = 0;                     // The digits from that one on. -1: it stands elsewhere.
    int scale = 0;                           // Its power of ten.
    std::array<int, 2> significant_order{};  // How they compare with each bound's.

    // In an exponent: the values that 0, 1, 2 or 3 more digits may have. Before its sign, [0] is its own range.
    std::array<std::pair<int, int>, kExponentDigits + 1> spans{};

    auto operator<=>(const State&) const = default;
  };

  void set_step(double step) {
    std::tie(step_, step_places_) = to_units(step).value();
    fraction_digits_ = step_places_;
  }

  Magnitudes magnitudes(const std::optional<NumberBound>& low, const std::optional<NumberBound>& high) {
    if (high && high->value < 0) return {false};
    Magnitudes side;
    if (high) side.bounds[1] = to_decimal(high->value, high->exclusive);
    if (low && low->value >= 0) {
      side.bounds[0] = to_decimal(low->value, low->exclusive);
      if (step_ == 1) whole_digits_ = std::max(whole_digits_, static_cast<int>(side.bounds[0]->whole.size()) + 1);
    }
    return side;
  }

  State add_digit(State state, char digit, std::string Decimal::* part) const {
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<Decimal>& bound = sides_[state.negative].bounds[i];
      if (!bound || state.order[i] != 0) continue;
      const std::string& digits = (*bound).*part;
      state.order[i] = std::clamp(digit - (state.digits < std::ssize(digits) ? digits[state.digits] : '0'), -1, 1);
    }
    state.remainder = (state.remainder * 10 + (digit - '0')) % step_;
    if (has_exponent_) add_significant(state, digit);
    ++state.digits;
    return state;
  }

  void add_significant(State& state, char digit) const {
    const bool is_whole = state.part != Part::fraction;
    if (state.significant < 0 || (state.significant == 0 && digit == '0')) return;
    state.scale = state.significant == 0 && !is_whole ? -1 - state.digits : is_whole ? state.digits : state.scale;
    for (size_t i = 0; i < 2; ++i) {
      const std::string& bound = sides_[state.negative].scientific[i].digits;
      int& order = state.significant_order[i];
      if (order == 0)
        order = std::clamp(digit - (state.significant < std::ssize(bound) ? bound[state.significant] : '0'), -1, 1);
    }
    ++state.significant;
    if (state.scale >= -1 && state.scale <= 2) return;
    state.significant = -1;
    state.scale = 0;
    state.significant_order = {};
  }

  // Those that put the mantissa so far within the bounds. Only one such as 3.2 may itself lie outside them.
  std::pair<int, int> exponents(const State& state) const {
    constexpr std::pair kNone(1, 0);
    const Magnitudes& side = sides_[state.negative];
    const bool is_usual = state.significant > 0 && state.scale == 0;
    if (!side.possible || (side.scientific[1].digits.empty() && state.significant != 0) ||
        (!is_usual && !accepts(state)))
      return kNone;
    const bool has_floor = side.bounds[0] && (!side.scientific[0].digits.empty() || side.bounds[0]->exclusive);
    if (state.significant == 0 || (state.significant < 0 && !has_floor && !side.bounds[1]))
      return {-kSafeExponent, kSafeExponent};
    if (state.significant < 0) return kNone;
    const auto limit = [&](size_t i, int inward) {
      const Scientific& bound = side.scientific[i];
      const int order = state.significant_order[i] == 0 && state.significant < std::ssize(bound.digits)
                            ? -1
                            : state.significant_order[i];
      const bool fits_at_its_exponent =
          order == inward || (order == 0 && !(side.bounds[i] && side.bounds[i]->exclusive));
      return bound.exponent - state.scale + (fits_at_its_exponent ? 0 : inward);
    };
    // Far enough down a number reads as 0, which a bound may exclude.
    return {side.scientific[0].digits.empty() ? kLeastExponent + 1 - state.scale : limit(0, 1), limit(1, -1)};
  }

  static State follow_exponent(State state, char symbol) {
    const auto clamp_spans = [&] {
      for (int more = 0, size = 1; more <= kExponentDigits; ++more, size *= 10) {
        auto& [least, most] = state.spans[more];
        state.spans[more] = least > std::min(most, size - 1) || most < 0
                                ? std::pair(1, 0)
                                : std::pair(std::max(least, 0), std::min(most, size - 1));
      }
    };
    if (state.part == Part::exponent_sign) {
      const auto [least, most] = state.spans[0];
      state.part = Part::exponent;
      state.spans.fill(symbol == '-' ? std::pair(-most, -least) : std::pair(least, most));
      state.spans[0] = {1, 0};
      clamp_spans();
      if (symbol == '+' || symbol == '-') return state;
    }
    if (symbol < '0' || symbol > '9') return {};
    for (int more = 0, worth = symbol - '0'; more < kExponentDigits; ++more, worth *= 10)
      state.spans[more] = {state.spans[more + 1].first - worth, state.spans[more + 1].second - worth};
    state.spans.back() = {1, 0};
    clamp_spans();
    return state;
  }

  // Of two whole parts the longer is the larger.
  State end_whole(State state) const {
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<Decimal>& bound = sides_[state.negative].bounds[i];
      const auto excess = static_cast<int>(bound ? state.digits - std::ssize(bound->whole) : 0);
      if (excess != 0) state.order[i] = std::clamp(excess, -1, 1);
    }
    state.part = Part::fraction;
    state.digits = 0;
    return state;
  }

  State follow(State state, char symbol) const {
    const bool is_digit = symbol >= '0' && symbol <= '9';
    if (state.part == Part::start) {
      if (symbol == '-') return {Part::whole, true};
      state.part = Part::whole;
    }
    if (state.part == Part::exponent_sign || state.part == Part::exponent) return follow_exponent(state, symbol);
    if (is_digit && state.part == Part::whole && state.digits < whole_digits_) {
      if (state.digits == 0 && symbol == '0') state.part = Part::zero;
      return add_digit(state, symbol, &Decimal::whole);
    }
    if (is_digit && state.part == Part::fraction && state.digits < fraction_digits_) {
      return add_digit(state, symbol, &Decimal::fraction);
    }
    if (state.digits == 0) return {};
    if (symbol == '.' && state.part != Part::fraction) return end_whole(state);
    return (symbol == 'e' || symbol == 'E') && has_exponent_
               ? State{.part = Part::exponent_sign, .spans = {exponents(state)}}
               : State{};
  }

  bool accepts(State state) const {
    const Magnitudes& side = sides_[state.negative];
    if (state.part == Part::exponent) return state.spans[0].first == 0;
    if (state.digits == 0 || !side.possible) return false;
    if (state.part != Part::fraction) state = end_whole(state);
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<Decimal>& bound = side.bounds[i];
      if (!bound) continue;
      const int order = state.order[i] == 0 && state.digits < std::ssize(bound->fraction) ? -1 : state.order[i];
      if (order == (i == 0 ? -1 : 1) || (order == 0 && bound->exclusive)) return false;
    }
    for (int place = state.digits; place < step_places_; ++place) state.remainder = state.remainder * 10 % step_;
    return state.remainder == 0;
  }

  std::array<Magnitudes, 2> sides_;  // Positive and negative.
  int whole_digits_ = kWholeDigits;
  int fraction_digits_ = kFractionDigits;
  bool has_exponent_ = false;
  int step_ = 1;  // In units of the last of `step_places_` decimal places.
  int step_places_ = 0;
};

}  // namespace

bool can_enforce_step(double multiple_of) { return to_units(multiple_of).has_value(); }

Dfa compile_number_range(const NumberRange& range, Effort& effort) { return NumberCompiler(range).compile(effort); }

}  // namespace millrace::grammar
