// A set of labels as a trie in which a run of tokens without a branch is one node.
#pragma once

#include <span>
#include <vector>

#include "base/dtype.h"

namespace millrace {

struct LabelNode {
  std::vector<Token> run;       // From the parent's branch to its own. Only the root's may be empty.
  std::vector<Token> branches;  // The first token of each child's run, ascending.
  int first_child = 0;          // The children are consecutive nodes.
  int label = -1;               // Of a leaf.
};

class LabelTree {
 public:
  // Throws Error (invalid_request) unless there are labels, made of valid ids, and none begins with another.
  LabelTree(std::span<const std::vector<Token>> labels, int vocab_size);

  const LabelNode& node(int index) const { return nodes_[index]; }  // The root is 0.
  int depth() const { return depth_; }                              // Tokens in the longest label.

 private:
  std::vector<LabelNode> nodes_;
  int depth_ = 0;
};

}  // namespace millrace
