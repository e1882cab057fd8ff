#include "grammar/json_values.h"

#include <algorithm>
#include <array>
#include <charconv>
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

namespace {

// A number's magnitude as it is written: digits that do not end in 0, times a power of ten.
std::pair<uint64_t, int> as_decimal(const Json& number) {
  std::array<char, 32> buffer{};
  std::string text =
      number.is_number_float()
          ? std::string(
                buffer.data(),
                std::to_chars(buffer.begin(), buffer.end(), number.get<double>(), std::chars_format::scientific).ptr)
          : dump_json(number) + "e0";
  const size_t mark = text.find('e');
  int exponent =
      std::stoi(text.substr(mark + 1)) - (text.find('.') < mark ? static_cast<int>(mark - text.find('.') - 1) : 0);
  text.resize(mark);
  std::erase_if(text, [](char letter) { return letter == '.' || letter == '-'; });
  uint64_t digits = std::stoull(text);
  for (; digits > 0 && digits % 10 == 0; digits /= 10) ++exponent;
  return {digits, exponent};
}

}  // namespace

// In decimal, where 0.07 is a multiple of 0.01.
bool is_multiple(const Json& number, const Json& step) {
  const auto [digits, exponent] = as_decimal(number);
  const auto [step_digits, step_exponent] = as_decimal(step);
  if (digits == 0 || exponent < step_exponent) return digits == 0;
  __extension__ unsigned __int128 rest = digits % step_digits;
  for (int place = step_exponent; place < exponent; ++place) rest = rest * 10 % step_digits;
  return rest == 0;
}

}  // namespace millrace::grammar
