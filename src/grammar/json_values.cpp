#include "grammar/json_values.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "grammar/schema.h"

namespace millrace::grammar {
namespace {

constexpr std::pair<std::string_view, uint32_t> kTypeNames[] = {
    {"null", kNullBit},     {"boolean", kBooleanBit}, {"integer", kIntegerBit}, {"number", kIntegerBit | kFractionBit},
    {"string", kStringBit}, {"array", kArrayBit},     {"object", kObjectBit}};

}  // namespace

uint32_t type_bit_of(const Json& value) {
  if (value.is_number()) return value.get<double>() == std::floor(value.get<double>()) ? kIntegerBit : kFractionBit;
  if (value.is_structured()) return value.is_array() ? kArrayBit : kObjectBit;
  return value.is_string() ? kStringBit : value.is_boolean() ? kBooleanBit : kNullBit;
}

uint32_t type_bits_named(const Json& type) {
  uint32_t bits = 0;
  for (const Json& name : type) {  // A string is a range of one.
    for (const auto& [known, known_bits] : kTypeNames) {
      if (!type.is_object() && name.is_string() && name.get_ref<const std::string&>() == known) bits |= known_bits;
    }
  }
  return bits;
}

bool are_same_value(const Json& a, const Json& b) {
  if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
  const auto entries = a.items();
  return std::all_of(entries.begin(), entries.end(), [&](const auto& entry) {
    const Json* other = child_of(b, entry.key());
    return other != nullptr && are_same_value(entry.value(), *other);
  });
}

bool is_multiple(const Json& number, const Json& step) {
  const auto value = number.get<long double>();
  if (type_bit_of(step) == kIntegerBit) return std::fmod(value, step.get<long double>()) == 0;
  // Each of the two is within half a unit in the last place of what was written.
  const long double quotient = value / step.get<long double>();
  return std::abs(quotient - std::round(quotient)) <= 2 * std::numeric_limits<double>::epsilon() * std::abs(quotient);
}

}  // namespace millrace::grammar
