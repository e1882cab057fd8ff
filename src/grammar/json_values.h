// JSON values as JSON Schema sees them.
#pragma once

#include <cstdint>

#include "base/json_fwd.h"

namespace millrace::grammar {

// JSON's types, as bits. `number` in a schema is both kinds of number.
enum TypeBit : uint32_t {
  kNullBit = 1,
  kBooleanBit = 2,
  kIntegerBit = 4,
  kFractionBit = 8,
  kStringBit = 16,
  kArrayBit = 32,
  kObjectBit = 64,
  kAllTypeBits = 127,
};

uint32_t type_bit_of(const Json& value);
uint32_t type_bits_named(const Json& type);  // A type's name or a list of them. 0 for anything else.

bool are_same_value(const Json& a, const Json& b);  // Whatever the order of their keys.

// In decimal, where 0.07 is a multiple of 0.01.
bool is_multiple(const Json& number, const Json& step);

}  // namespace millrace::grammar
