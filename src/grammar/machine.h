// The automaton that reads a document: a stack for nesting, counters for lengths, and several stacks side by side
// where the schema offers a choice. It reads one layout, {"a": [1, 2], "b": null}, so white space cannot run on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "grammar/frame.h"

namespace millrace::grammar {

Position start_position(const Rules& rules, bool begins_with_space);
Position end_position();

// Makes `next` the position after `byte`: empty if that cannot come next.
void advance(const Rules& rules, const Position& position, uint8_t byte, Position& next);

// Whether the text so far is a whole document.
bool can_end(const Rules& rules, const Position& position);

bool is_outside_document(const Position& position);

// Control tokens belong to no document. They may stand in reasoning and in the text around calls, and be the marker.
bool takes_control_token(const Rules& rules, const Position& position, std::string_view spelling);

// Whether it is inside a string that could end, and that has room for fewer than `characters` more.
bool is_near_string_limit(const Rules& rules, const Position& position, uint32_t characters);

// How far one token can move a counter.
struct Reach {
  uint32_t characters = 0;
  uint32_t items = 0;
};

// Forgets the bounds that the next token cannot reach, so that positions with the same mask look the same.
void forget_far_bounds(const Rules& rules, Reach reach, Position& position);

bool are_same(const Position& a, const Position& b);

struct PositionHash {
  size_t operator()(const Position& position) const;
  bool operator()(const Position& a, const Position& b) const { return are_same(a, b); }
};

}  // namespace millrace::grammar
