#include "text/token_trie.h"

#include <algorithm>
#include <utility>

namespace millrace {

TokenTrie::TokenTrie(const Vocabulary& vocabulary) {
  std::vector<std::pair<std::string_view, Token>> tokens;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view bytes = vocabulary.bytes(token);
    if (!bytes.empty() && vocabulary.kind(token) != Vocabulary::Kind::control) tokens.emplace_back(bytes, token);
  }
  std::ranges::sort(tokens);

  std::vector<size_t> path;  // The nodes of the previous token's bytes.
  const auto close_down_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) {
      nodes_[path.back()].descendants = static_cast<uint32_t>(nodes_.size() - path.back() - 1);
    }
  };
  std::string_view previous;
  for (const auto& [bytes, token] : tokens) {
    const size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    close_down_to(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      nodes_.push_back({.depth = static_cast<uint16_t>(path.size()), .byte = static_cast<uint8_t>(bytes[path.size()])});
      path.push_back(nodes_.size() - 1);
    }
    nodes_.back().token = token;
    measure(bytes);
    previous = bytes;
  }
  close_down_to(0);
}

void TokenTrie::measure(std::string_view bytes) {
  longest_ = std::max(longest_, bytes.size());
  std::array<uint16_t, 256> runs{};
  for (size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (i == 0 || bytes[i] != bytes[i - 1]) most_runs_[byte] = std::max(most_runs_[byte], ++runs[byte]);
  }
}

std::span<const TokenTrie::Node> TokenTrie::below(std::string_view prefix) const {
  std::span<const Node> level = nodes_;
  for (const char byte : prefix) {
    std::span<const Node> children;
    for (size_t i = 0; i < level.size(); i += level[i].descendants + 1) {
      if (level[i].byte == static_cast<uint8_t>(byte)) children = level.subspan(i + 1, level[i].descendants);
    }
    level = children;
  }
  return level;
}

void TokenTrie::add_tokens_starting_with(std::string_view prefix, std::vector<Token>& tokens) const {
  if (prefix.size() > longest_) return;
  const std::span<const Node> nodes = below(prefix.substr(0, prefix.size() - 1));
  for (size_t i = 0; i < nodes.size(); i += 1 + nodes[i].descendants) {
    if (nodes[i].byte != static_cast<uint8_t>(prefix.back())) continue;
    for (const Node& node : nodes.subspan(i, 1 + nodes[i].descendants)) {
      if (node.token != kAbsentToken) tokens.push_back(node.token);
    }
  }
}

}  // namespace millrace
