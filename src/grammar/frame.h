// Where a document stands, byte by byte.
#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "grammar/rules.h"

namespace millrace::grammar {

enum class Phase : uint32_t {
  // The document, arrays and objects:
  opened,   // After the bracket.
  space,    // After a comma, or before a document that begins with a space.
  element,  // An item, a member's name or the document's value comes next.
  name,     // In a declared member's opening.
  colon,    // After a free name.
  gap,      // After its colon.
  value,    // A member's value comes next.
  after,    // After a value.
  // Before the reply proper:
  reasoning,  // Free text, which ends in `place` bytes of its closing mark.
  reasoned,   // After that, and after `place` bytes of white space.
  // Around calls:
  text,    // Free text, which ends in `place` bytes of the marker.
  marker,  // In a marker that must be finished.
  marked,  // After it, and after `place` bytes of white space.
  // Strings, numbers and literals:
  inside,
  character,  // In a character of several bytes.
  rest,       // Likewise, but it has been counted already, as its other bytes make no difference.
  backslash,
  escape,  // After \u.
};

// One value that is open.
struct Frame {
  ShapeId shape = 0;
  uint32_t level = 0;  // Its index in the stack. The document's own frame is 0 and has no shape.
  Phase phase = Phase::opened;
  uint32_t place = 0;    // A DFA's state, or the index of an item, a member or a spelling.
  Counts left = {0, 0};  // The characters, items or free members still to come.
  uint64_t detail = 0;   // The bytes matched, a part of a character, or a bit for each distinct item used.
};
static_assert(std::has_unique_object_representations_v<Frame>, "Frames are hashed and compared as bytes.");

// One stack of frames for each way of reading the text so far, end to end. Each of them can be completed.
using Position = std::vector<Frame>;

constexpr Counts one_fewer(Counts counts) {
  return {counts.least - (counts.least > 0 ? 1 : 0), counts.most - (counts.most != kUnbounded ? 1 : 0)};
}

enum class Outcome { refused, open, closed };

// Reads one byte after a string's opening quote.
Outcome advance_string(const StringShape& shape, Frame& frame, uint8_t byte);

}  // namespace millrace::grammar
