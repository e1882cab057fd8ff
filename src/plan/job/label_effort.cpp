#include "plan/job/label_effort.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <string>
#include <vector>

#include "engine/label_tree.h"

namespace millrace {
namespace {

// Of the tokens that lie off the winner's path. A model that is sure explores none, and one at a loss all.
constexpr double kUsualExploredShare = 0.5;

constexpr size_t kLongestGuessedToken = 8;

// A word is a token, with the space before it. So is any other mark, and the end of the turn.
std::vector<Token> guess_label_tokens(std::string_view label, std::map<std::string_view, Token>& vocabulary) {
  std::vector<Token> tokens;
  while (!label.empty()) {
    size_t size = 1;
    const auto is_letter = [&](size_t at) { return std::isalpha(static_cast<unsigned char>(label[at])) != 0; };
    if (is_letter(0) || label.front() == ' ') {
      while (size < std::min(label.size(), kLongestGuessedToken) && is_letter(size)) ++size;
    }
    tokens.push_back(vocabulary.try_emplace(label.substr(0, size), vocabulary.size() + 1).first->second);
    label.remove_prefix(size);
  }
  tokens.push_back(0);
  return tokens;
}

// The last three are sums over the labels.
struct TreeWalk {
  double shortest_label = 0;
  double shallow_tree = 0;  // The tokens that lie no deeper than that.
  double whole_tree = 0;
  double paths = 0;
  double paths_to_last_fork = 0;
  double forks = 0;

  void visit(const LabelTree& tree, int index, double tokens_above, double forks_above) {
    const LabelNode& node = tree.node(index);
    const auto run = static_cast<double>(node.run.size());
    const double fed = node.label >= 0 ? run - 1 : run;
    whole_tree += fed;
    shallow_tree += std::clamp(shortest_label - tokens_above, 0.0, fed);
    for (int child = 0; child < std::ssize(node.branches); ++child)
      visit(tree, node.first_child + child, tokens_above + run, forks_above + 1);
    if (node.label < 0) return;
    paths += tokens_above + run - 1;
    paths_to_last_fork += tokens_above;
    forks += forks_above;
  }
};

}  // namespace

LabelEffort label_effort(const Question& question, const TextModel* text, bool is_aimless) {
  std::vector<std::vector<Token>> labels;
  std::map<std::string_view, Token> vocabulary;
  labels.reserve(question.labels.size());
  for (const Label& label : question.labels)
    labels.push_back(text != nullptr ? text->encode_label(label.name) : guess_label_tokens(label.name, vocabulary));
  TreeWalk walk = {static_cast<double>(std::ranges::min(labels, {}, &std::vector<Token>::size).size())};
  walk.visit(LabelTree(labels, INT32_MAX), 0, 0, 0);

  const auto count = static_cast<double>(labels.size());
  const double forks = std::max(walk.forks / count, 1.0);
  if (question.greedy_labels) {
    const double path = 1 + walk.paths_to_last_fork / count;
    return {{path, 1, std::min(2 * path, 1 + walk.whole_tree)}, forks};
  }
  const double least = 1 + walk.paths / count;
  const double most = 1 + walk.whole_tree;
  if (question.wanted == Wanted::label_scores || !question.calibration.empty())
    return {Estimate::exactly(most), forks + 1};
  if (is_aimless)
    return {{1 + walk.shallow_tree, std::min(least, 1 + walk.shallow_tree), most}, walk.shortest_label + 1};
  return {{least + kUsualExploredShare * (most - least), least, most}, forks + 1};
}

}  // namespace millrace
