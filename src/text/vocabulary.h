// Each token's bytes, the way back from bytes to a token, and the table of merges.
// Pieces are held as the bytes they stand for, so that no text has to be rewritten in a vocabulary's own alphabet.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace millrace {

inline constexpr Token kAbsentToken = -1;

class Vocabulary {
 public:
  enum class Kind : uint8_t {
    none,     // An id without a token.
    piece,    // Merging can make it.
    literal,  // Text that merging does not make: a fallback byte or an added token.
    control,  // Markup: a user's text never becomes it.
  };

  void set(int64_t id, std::string_view bytes, Kind kind);

  // Makes `find` work for the pieces set so far.
  void index();

  int size() const { return static_cast<int>(entries_.size()); }
  bool contains(Token token) const { return token >= 0 && token < size(); }
  Kind kind(Token token) const { return entries_[token].kind; }
  std::string_view bytes(Token token) const { return {arena_.data() + entries_[token].offset, entries_[token].size}; }

  // The token that held `bytes` as a piece at the time of `index`, or kAbsentToken.
  Token find(std::string_view bytes) const;

 private:
  struct Entry {
    uint32_t offset = 0;
    uint16_t size = 0;
    Kind kind = Kind::none;
  };

  struct Slot {
    uint32_t tag = 0;  // The hash's upper half.
    Token token = kAbsentToken;
  };

  std::string arena_;
  std::vector<Entry> entries_;
  std::vector<Slot> slots_ = {Slot{}};  // Open addressing; a power of two, never full.
};

// Bounds the search for the pieces that a text begins with.
class PieceLengths {
 public:
  explicit PieceLengths(const Vocabulary& vocabulary);

  // In bytes, of whole characters. No piece that `text`, which is not empty, begins with is longer.
  size_t longest_at(std::string_view text) const;

 private:
  std::vector<uint16_t> longest_;  // By the first two bytes.
};

struct Merge {
  Token result = kAbsentToken;
  uint32_t rank = 0;  // The lowest goes first.
};

class MergeTable {
 public:
  explicit MergeTable(size_t capacity = 0);
  void set(Token left, Token right, Merge merge) { slots_[locate(left, right)] = {left, right, merge}; }
  Merge find(Token left, Token right) const { return slots_[locate(left, right)].merge; }

 private:
  struct Slot {
    Token left = kAbsentToken;
    Token right = kAbsentToken;
    Merge merge;
  };

  size_t locate(Token left, Token right) const;

  std::vector<Slot> slots_;
};

}  // namespace millrace
