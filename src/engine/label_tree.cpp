#include "engine/label_tree.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace millrace {
namespace {

// The labels' indices in the order of their tokens, in which each node's labels are neighbours.
std::vector<int> sorted_labels(std::span<const std::vector<Token>> labels, int vocab_size) {
  if (labels.empty()) fail_request("labels", "there are no labels to choose from");
  std::vector<int> order(labels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return labels[a] < labels[b]; });
  for (size_t i = 0; i < order.size(); ++i) {
    const std::vector<Token>& label = labels[order[i]];
    if (label.empty() || std::ranges::min(label) < 0 || std::ranges::max(label) >= vocab_size) {
      fail_request("labels", "label {} is empty or has a token that the model lacks", order[i] + 1);
    }
    if (i > 0 && std::ranges::mismatch(labels[order[i - 1]], label).in1 == labels[order[i - 1]].end()) {
      fail_request("labels", "labels {} and {} cannot be told apart: one's tokens begin with the other's",
                   order[i - 1] + 1, order[i] + 1);
    }
  }
  return order;
}

}  // namespace

LabelTree::LabelTree(std::span<const std::vector<Token>> labels, int vocab_size) {
  struct Subtree {
    std::span<const int> labels;
    int start = 0;  // Tokens above it.
  };
  const std::vector<int> order = sorted_labels(labels, vocab_size);
  std::vector<Subtree> subtrees = {{order, 0}};
  while (nodes_.size() < subtrees.size()) {
    auto [members, start] = subtrees[nodes_.size()];
    const std::vector<Token>& first = labels[members.front()];
    const auto branch = std::ranges::mismatch(first, labels[members.back()]).in1;
    const int end = static_cast<int>(branch - first.begin());
    depth_ = std::max(depth_, end);

    LabelNode& node = nodes_.emplace_back();
    node.run.assign(first.begin() + start, branch);
    node.first_child = static_cast<int>(subtrees.size());
    if (members.size() == 1) node.label = members.front();
    while (node.label < 0 && !members.empty()) {
      const Token token = labels[members.front()][end];
      size_t count = 1;
      while (count < members.size() && labels[members[count]][end] == token) ++count;
      node.branches.push_back(token);
      subtrees.push_back({members.first(count), end});
      members = members.subspan(count);
    }
  }
}

}  // namespace millrace
