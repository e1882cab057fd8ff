#include "text/bpe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "text/unicode.h"

namespace millrace {

// Lies at the index of its first byte in the word.
struct Bpe::Symbol {
  Token token = kAbsentToken;
  uint32_t previous = 0;
  uint32_t next = 0;
  Merge with_next;
};

Bpe::Bpe(WordModel model) : WordEncoder(std::move(model)), reach_(model_.vocabulary.size()) {
  for (int byte = 0; byte < 256; ++byte) byte_pieces_[byte] = find_piece(std::string(1, static_cast<char>(byte)));
}

void Bpe::encode(std::string_view word, std::vector<Token>& tokens) const {
  const Token whole = find_piece(word);
  const Reach reach = whole == kAbsentToken ? Reach::missed : reach_[whole].load(std::memory_order_relaxed);
  if (reach == Reach::reached || (model_.whole_words && whole != kAbsentToken)) return tokens.push_back(whole);

  // Some byte-level vocabularies lack a few control bytes, and their makers' encoder leaves those out.
  const auto is_missing = [&](char byte) { return byte_pieces_[static_cast<uint8_t>(byte)] == kAbsentToken; };
  std::string rest;
  if (model_.byte_level && model_.unknown == kAbsentToken && std::ranges::any_of(word, is_missing)) {
    rest = word;
    std::erase_if(rest, is_missing);
    word = rest;
  }

  thread_local std::vector<Symbol> symbols;
  const size_t before = tokens.size();
  split(word, symbols);
  merge(word, symbols);
  emit(word, symbols, tokens);
  if (reach == Reach::unknown) {
    const bool reached = tokens.size() == before + 1 && tokens.back() == whole;
    reach_[whole].store(reached ? Reach::reached : Reach::missed, std::memory_order_relaxed);
  }
}

void Bpe::split(std::string_view word, std::vector<Symbol>& symbols) const {
  symbols.resize(word.size());
  for (uint32_t position = 0, previous = 0; position < word.size();) {
    const auto byte = static_cast<uint8_t>(word[position]);
    const auto size =
        static_cast<uint32_t>(model_.byte_level || byte < 0x80 ? 1 : unicode::decode(word, position).size);
    const Token token = size == 1 ? byte_pieces_[byte] : find_piece(word.substr(position, size));
    symbols[position] = {token, previous, position + size, {}};
    previous = std::exchange(position, position + size);
  }
}

void Bpe::merge(std::string_view word, std::vector<Symbol>& symbols) const {
  thread_local std::vector<uint64_t> storage;
  std::vector<uint64_t>& queue = storage;  // A heap of rank and position; entries may be out of date.
  queue.clear();
  const auto offer = [&](uint32_t position) {
    Symbol& left = symbols[position];
    left.with_next = {};
    if (left.next == word.size()) return;
    const Symbol& right = symbols[left.next];
    Merge found;
    if (model_.ranks.empty()) {
      found = model_.merges.find(left.token, right.token);
    } else {
      found.result = model_.vocabulary.find(word.substr(position, right.next - position));
      if (found.result != kAbsentToken) found.rank = model_.ranks[found.result];
    }
    if (found.result == kAbsentToken || model_.vocabulary.kind(found.result) == Vocabulary::Kind::control) return;
    left.with_next = found;
    queue.push_back(uint64_t{found.rank} << 32 | position);
    std::push_heap(queue.begin(), queue.end(), std::greater<>());
  };

  for (uint32_t position = 0; position < word.size(); position = symbols[position].next) offer(position);
  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater<>());
    const auto position = static_cast<uint32_t>(queue.back());
    const auto rank = static_cast<uint32_t>(queue.back() >> 32);
    queue.pop_back();
    Symbol& left = symbols[position];
    if (left.with_next.result == kAbsentToken || left.with_next.rank != rank) continue;
    Symbol& right = symbols[left.next];
    right.with_next = {};
    left.token = left.with_next.result;
    left.next = right.next;
    if (left.next < word.size()) symbols[left.next].previous = position;
    offer(position);
    if (position > 0) offer(left.previous);
  }
}

void Bpe::emit(std::string_view word, const std::vector<Symbol>& symbols, std::vector<Token>& tokens) const {
  for (uint32_t position = 0; position < word.size(); position = symbols[position].next) {
    const Symbol& symbol = symbols[position];
    if (symbol.token != kAbsentToken) {
      tokens.push_back(symbol.token);
    } else if (!model_.fallback_bytes.empty()) {
      for (uint32_t i = position; i < symbol.next; ++i) {
        tokens.push_back(model_.fallback_bytes[static_cast<uint8_t>(word[i])]);
      }
    } else if (model_.unknown != kAbsentToken) {
      const bool fused = model_.fuse_unknown && position > 0 && symbols[symbol.previous].token == kAbsentToken;
      if (!fused) tokens.push_back(model_.unknown);
    }
  }
}

}  // namespace millrace
