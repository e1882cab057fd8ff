#include "text/vocabulary.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "base/arithmetic.h"
#include "base/error.h"
#include "text/unicode.h"

namespace millrace {
namespace {

constexpr int64_t kMaxVocabularySize = 1 << 22;

size_t first_two_bytes(std::string_view text) {
  return size_t{static_cast<uint8_t>(text[0])} << 8 | static_cast<uint8_t>(text[1]);
}

size_t slot_count(size_t entries) { return std::bit_ceil(entries + entries / 2 + 1); }

}  // namespace

void Vocabulary::set(int64_t id, std::string_view bytes, Kind kind) {
  if (id < 0 || id >= kMaxVocabularySize) {
    fail("the tokenizer has the token id {}; ids go from 0 to {}", id, kMaxVocabularySize - 1);
  }
  if (bytes.size() > std::numeric_limits<uint16_t>::max() || arena_.size() > std::numeric_limits<int32_t>::max()) {
    fail("the tokenizer's token {} is too long", id);
  }
  if (id >= size()) entries_.resize(id + 1);
  entries_[id] = {static_cast<uint32_t>(arena_.size()), static_cast<uint16_t>(bytes.size()), kind};
  arena_ += bytes;
}

void Vocabulary::index() {
  slots_.assign(slot_count(entries_.size()), {});
  const size_t mask = slots_.size() - 1;
  for (Token token = 0; token < size(); ++token) {
    if (kind(token) != Kind::piece) continue;
    const uint64_t hash = XXH3_64bits(bytes(token).data(), bytes(token).size());
    size_t slot = hash & mask;
    while (slots_[slot].token != kAbsentToken) slot = (slot + 1) & mask;
    slots_[slot] = {static_cast<uint32_t>(hash >> 32), token};
  }
}

Token Vocabulary::find(std::string_view text) const {
  const uint64_t hash = XXH3_64bits(text.data(), text.size());
  const size_t mask = slots_.size() - 1;
  for (size_t slot = hash & mask;; slot = (slot + 1) & mask) {
    const auto [tag, token] = slots_[slot];
    if (token == kAbsentToken || (tag == hash >> 32 && bytes(token) == text)) return token;
  }
}

PieceLengths::PieceLengths(const Vocabulary& vocabulary) : longest_(size_t{1} << 16, 1) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.bytes(token);
    if (piece.size() < 2 || vocabulary.kind(token) != Vocabulary::Kind::piece) continue;
    uint16_t& longest = longest_[first_two_bytes(piece)];
    longest = std::max<size_t>(longest, piece.size());
  }
}

size_t PieceLengths::longest_at(std::string_view text) const {
  const size_t size = text.size() < 2 ? 1 : longest_[first_two_bytes(text)];
  return size >= text.size() ? text.size() : unicode::previous(text, size + 1);
}

MergeTable::MergeTable(size_t capacity) : slots_(slot_count(capacity)) {}

size_t MergeTable::locate(Token left, Token right) const {
  const size_t mask = slots_.size() - 1;
  for (size_t slot = random_bits(left, right) & mask;; slot = (slot + 1) & mask) {
    const Slot& entry = slots_[slot];
    if (entry.left == kAbsentToken || (entry.left == left && entry.right == right)) return slot;
  }
}

}  // namespace millrace
