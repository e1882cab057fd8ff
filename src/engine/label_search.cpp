#include "engine/label_search.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace millrace {
namespace {

// A round takes the branches that have at least this share of the best one's probability. They would nearly always
// have their turn anyway, and fewer rounds hold the row's pages for less long.
constexpr double kRoundShare = 1.0 / 16;

// The scheduler keeps a page free for each of these.
constexpr int kExpectedBranches = 8;

// The tokens to compute for a node. Nothing is scored after a label's last token.
std::span<const Token> fed_tokens(const LabelNode& node) {
  return std::span(node.run).first(node.run.size() - (node.label >= 0 ? 1 : 0));
}

}  // namespace

LabelSearch::LabelSearch(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request,
                         std::shared_ptr<const LabelTree> tree)
    : Task(context, std::move(recipient), request), tree_(std::move(tree)) {
  // What all labels begin with cancels out of every share, and so is simply more prompt.
  const LabelNode& root = tree_->node(0);
  if (root.label < 0) prompt().tokens.insert(prompt().tokens.end(), root.run.begin(), root.run.end());
  prompt().first_output = static_cast<int>(prompt().tokens.size()) - 1;
  // Scores from both sides of longrope's switch would not add up to a probability.
  prompt().rope_length = prompt_length() + tree_->depth() - 1;
  prompt().forks = std::min(static_cast<int>(root.branches.size()), kExpectedBranches);
}

void LabelSearch::start() {
  const LabelNode& root = tree_->node(0);
  if (root.label >= 0) {
    Event& event = finish(FinishReason::stop);
    event.label = root.label;
    event.confidence = 1;
    return;
  }
  visits_.push_back({.scored = static_cast<int>(root.run.size()), .sequence = add_sequence(0)});
  incomplete_ = 1;
}

void LabelSearch::ask(const OutputRows& rows) {
  Visit& visit = visits_[rows.part];
  count_prompt(visit.sequence);
  const LabelNode& node = tree_->node(visit.node);
  for (int i = 0; i < rows.count; ++i) {
    const size_t next = visit.scored + i;
    const std::span<const Token> targets =
        next < node.run.size() ? std::span(node.run).subspan(next, 1) : std::span(node.branches);
    const int answer = readout().score(rows.first + i, targets, 0);
    if (i == 0) visit.first_answer = answer;
  }
  visit.answer_rows = rows.count;
  if (node.label >= 0 && visit.scored + rows.count == std::ssize(node.run)) remove_sequence(visit.sequence);
}

void LabelSearch::commit(int part) {
  Visit& visit = visits_[part];
  const LabelNode& node = tree_->node(visit.node);
  const int run_rows = std::min(visit.answer_rows, static_cast<int>(node.run.size()) - visit.scored);
  for (const TokenLogprob& score : readout().scores(visit.first_answer, run_rows)) visit.logprob += score.logprob;
  visit.scored += run_rows;

  const bool complete = node.label >= 0 ? visit.scored == std::ssize(node.run) : visit.answer_rows > run_rows;
  if (!std::isfinite(visit.logprob) || (complete && !close_visit(part, visit.first_answer + run_rows))) {
    finish(FinishReason::error);
  } else if (complete && --incomplete_ == 0) {
    next_round();
  }
}

// Files a leaf, or else the children, whose scores begin at `answer`. Returns false if one is not finite.
bool LabelSearch::close_visit(int part, int answer) {
  Visit& visit = visits_[part];
  const LabelNode& node = tree_->node(visit.node);
  if (node.label >= 0) leaves_.push_back({visit.node, part, visit.logprob});
  int child = node.first_child;
  for (const TokenLogprob& score : readout().scores(answer, static_cast<int>(node.branches.size()))) {
    if (!std::isfinite(score.logprob)) return false;
    const bool is_scored = fed_tokens(tree_->node(child)).empty();
    (is_scored ? leaves_ : frontier_).push_back({child++, part, visit.logprob + score.logprob});
    visit.open_children += is_scored ? 0 : 1;
  }
  if (visit.open_children == 0) remove_sequence(visit.sequence);
  return true;
}

void LabelSearch::next_round() {
  // Likeliest first. Sorting also undoes the order in which the round's results came, and so fixes the sums' bits.
  const auto likelier = [](const Branch& a, const Branch& b) {
    return a.logprob != b.logprob ? a.logprob > b.logprob : a.node < b.node;
  };
  std::ranges::sort(frontier_, likelier);
  std::ranges::sort(leaves_, likelier);

  // Find the unlikely branches that may stay unexplored. Masses are in units of the best label's.
  size_t needed = frontier_.size();
  double found = 0;
  double ignored = 0;
  for (const Branch& leaf : leaves_) found += std::exp(leaf.logprob - leaves_.front().logprob);
  for (; needed > 0 && !leaves_.empty(); --needed) {
    const double mass = std::exp(frontier_[needed - 1].logprob - leaves_.front().logprob);
    if (mass >= 1 || 1 / found - 1 / (found + ignored + mass) > kConfidenceTolerance) break;
    ignored += mass;
  }
  if (needed == 0) {
    Event& event = finish(FinishReason::stop);
    event.label = tree_->node(leaves_.front().node).label;
    event.confidence = static_cast<float>(1 / (found + ignored / 2));
    return;
  }

  const double cutoff = frontier_.front().logprob + std::log(kRoundShare);
  size_t taken = 0;
  while (taken < needed && frontier_[taken].logprob >= cutoff) explore(frontier_[taken++]);
  frontier_.erase(frontier_.begin(), frontier_.begin() + static_cast<int>(taken));
}

void LabelSearch::explore(const Branch& branch) {
  Visit& parent = visits_[branch.parent];
  const SequenceId sequence =
      fork_sequence(parent.sequence, scheduler().sequence(parent.sequence).length(), static_cast<int>(visits_.size()));
  scheduler().append(sequence, fed_tokens(tree_->node(branch.node)));
  if (--parent.open_children == 0) remove_sequence(parent.sequence);
  visits_.push_back({.node = branch.node, .logprob = branch.logprob, .scored = 1, .sequence = sequence});
  ++incomplete_;
}

void LabelSearch::cancel(int /*choice*/) { finish(FinishReason::cancelled); }

Event& LabelSearch::finish(FinishReason reason) {
  for (Visit& visit : visits_) remove_sequence(visit.sequence);
  return post_end(0, reason);
}

}  // namespace millrace
