#include "engine/label_search.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace millrace {
namespace {

// A round takes the branches that have at least this share of what the best one will have after another token. They
// would nearly always have their turn anyway, and fewer rounds hold the row's pages for less long.
constexpr double kRoundShare = 1.0 / 16;

// A branch that has lost this much more log-probability than the winner seldom needs to be explored further.
constexpr double kDecisiveLoss = 5;

// The scheduler keeps a page free for each of these.
constexpr int kExpectedBranches = 8;

constexpr auto kIsLikelier = [](const auto& a, const auto& b) {
  return a.logprob != b.logprob ? a.logprob > b.logprob : a.node < b.node;
};

// The tokens to compute for a node. Nothing is scored after a label's last token.
std::span<const Token> fed_tokens(const LabelNode& node) {
  return std::span(node.run).first(node.run.size() - (node.label >= 0 ? 1 : 0));
}

}  // namespace

LabelSearch::LabelSearch(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request,
                         std::shared_ptr<const LabelTree> tree)
    : Task(context, std::move(recipient), request), task_(std::get<Choose>(request.task)), tree_(std::move(tree)) {
  if (task_.greedy && (task_.runner_up || task_.all_scores)) {
    fail_request("labels", "a greedy label search scores only one label; the others' scores need the exact search");
  }
  const LabelNode& root = tree_->node(0);
  const std::span<const Token> common = fed_tokens(root);
  prompt().tokens.insert(prompt().tokens.end(), common.begin(), common.end());
  if (task_.greedy) prompt().first_output = static_cast<int>(prompt().tokens.size()) - 1;
  // Scores from both sides of longrope's switch would not add up to a probability.
  prompt().rope_length = prompt_length() + tree_->depth() - 1;
  prompt().forks = task_.greedy ? 0 : std::min(static_cast<int>(root.branches.size()), kExpectedBranches);
}

void LabelSearch::start() {
  const LabelNode& root = tree_->node(0);
  if (root.label >= 0 && !task_.all_scores) {
    Event& event = finish(FinishReason::stop);
    event.label = root.label;
    event.confidence = 1;
    return;
  }
  tokens_ = 1 + static_cast<int>(fed_tokens(root).size());
  visits_.push_back({.scored = task_.greedy ? static_cast<int>(root.run.size()) : 0, .sequence = add_sequence(0)});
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
  for (const TokenLogprob& score : readout().scores(visit.first_answer, run_rows)) {
    visit.logprob += score.logprob;
    note_loss(score.logprob);
  }
  visit.scored += run_rows;

  const bool pauses = visit.scored == visit.pause_at;
  if (pauses) pause_visit(part);
  const bool complete = node.label >= 0 ? visit.scored == std::ssize(node.run) : visit.answer_rows > run_rows;
  if (!std::isfinite(visit.logprob) || (complete && !close_visit(part, visit.first_answer + run_rows))) {
    finish(FinishReason::error);
  } else if ((complete || pauses) && --incomplete_ == 0) {
    task_.greedy ? take_likeliest_branch() : next_round();
  }
}

// Files a leaf, or else the children, whose scores begin at `answer`. Returns false if one is not finite.
bool LabelSearch::close_visit(int part, int answer) {
  Visit& visit = visits_[part];
  const LabelNode& node = tree_->node(visit.node);
  if (node.label >= 0) leaves_.push_back({visit.node, part, visit.logprob});
  int child = node.first_child;
  double kept = 0;
  for (const TokenLogprob& score : readout().scores(answer, static_cast<int>(node.branches.size()))) {
    if (!std::isfinite(score.logprob)) return false;
    kept += std::exp(double{score.logprob});
    const bool is_scored = fed_tokens(tree_->node(child)).empty();
    (is_scored ? leaves_ : frontier_).push_back({child++, part, visit.logprob + score.logprob});
    visit.open_children += is_scored ? 0 : 1;
  }
  if (node.label < 0) note_loss(std::log(kept));
  if (visit.open_children == 0) remove_sequence(visit.sequence);
  return true;
}

void LabelSearch::pause_visit(int part) {
  Visit& visit = visits_[part];
  frontier_.push_back({visit.node, part, visit.logprob, visit.scored});
  visit.open_children = 1;
}

// `logprob` is that of going on with any label at one position.
void LabelSearch::note_loss(double logprob) {
  constexpr double kLargestLoss = 100;
  lost_millinats_ += std::llround(1000 * (-logprob < kLargestLoss ? std::max(-logprob, 0.0) : kLargestLoss));
  ++noted_;
}

double LabelSearch::usual_loss() const { return static_cast<double>(lost_millinats_ + 1) / (1000.0 * noted_); }

// Log-probabilities are here those of a model that may only write a label.
void LabelSearch::take_likeliest_branch() {
  std::vector<Branch> branches = std::exchange(frontier_, {});
  branches.insert(branches.end(), leaves_.begin(), leaves_.end());
  leaves_.clear();
  std::ranges::sort(branches, kIsLikelier);
  Branch best = branches.front();
  double total = 0;
  for (const Branch& branch : branches) total += std::exp(branch.logprob - best.logprob);
  best.logprob = visits_[best.parent].logprob - std::log(total);

  if (const int label = tree_->node(best.node).label; label >= 0) {
    Event& event = finish(FinishReason::stop);
    event.label = label;
    event.confidence = static_cast<float>(std::exp(best.logprob));
    return;
  }
  Visit& visit = visits_[best.parent];
  visit.open_children = 1;
  explore(best);
  visit.scored = static_cast<int>(tree_->node(best.node).run.size());
  scheduler().skip_to_last_output(visit.sequence);
}

void LabelSearch::next_round() {
  // Sorting also undoes the order in which the round's results came, and so fixes the sums' bits.
  std::ranges::sort(frontier_, kIsLikelier);
  std::ranges::sort(leaves_, kIsLikelier);
  const size_t needed = needed_branches();
  if (needed == 0) return report_scores();

  const double cutoff = frontier_.front().logprob + std::log(kRoundShare) - usual_loss();
  size_t taken = 0;
  while (taken < needed && (task_.all_scores || frontier_[taken].logprob >= cutoff)) explore(frontier_[taken++]);
  frontier_.erase(frontier_.begin(), frontier_.begin() + static_cast<int>(taken));
}

// How many of the frontier's branches, likeliest first, cannot stay unexplored. Masses are in units of the best
// label's.
size_t LabelSearch::needed_branches() const {
  const size_t places = task_.runner_up ? 2 : 1;
  size_t needed = frontier_.size();
  if (task_.all_scores || leaves_.size() < places) return needed;
  const double found = mass_of(leaves_);
  for (double ignored = 0; needed > 0; --needed) {
    const double logprob = frontier_[needed - 1].logprob;
    ignored += std::exp(logprob - leaves_.front().logprob);
    if (logprob >= leaves_[places - 1].logprob || 1 / found - 1 / (found + ignored) > kConfidenceTolerance) break;
  }
  return needed;
}

double LabelSearch::mass_of(const std::vector<Branch>& branches) const {
  double mass = 0;
  for (const Branch& branch : branches) mass += std::exp(branch.logprob - leaves_.front().logprob);
  return mass;
}

// The last child to be explored takes over its parent's visit and sequence, which spares a copy of the last page.
void LabelSearch::explore(const Branch& branch) {
  const bool is_last = --visits_[branch.parent].open_children == 0;
  SequenceId sequence = visits_[branch.parent].sequence;
  if (!is_last) {
    sequence = fork_sequence(sequence, scheduler().sequence(sequence).length(), static_cast<int>(visits_.size()));
  }
  const std::span<const Token> rest = fed_tokens(tree_->node(branch.node)).subspan(branch.scored - 1);
  const double enough = std::ceil(kDecisiveLoss / usual_loss());
  const bool pauses = !task_.greedy && !task_.all_scores && enough < static_cast<double>(rest.size());
  const std::span<const Token> tokens = pauses ? rest.first(static_cast<size_t>(enough)) : rest;
  scheduler().append(sequence, tokens);
  (is_last ? visits_[branch.parent] : visits_.emplace_back()) = {
      .node = branch.node,
      .logprob = branch.logprob,
      .scored = branch.scored,
      .pause_at = pauses ? branch.scored + static_cast<int>(tokens.size()) : -1,
      .sequence = sequence};
  tokens_ += static_cast<int>(tokens.size());
  ++incomplete_;
}

void LabelSearch::report_scores() {
  const auto label_of = [&](const Branch& leaf) { return tree_->node(leaf.node).label; };
  const double best = leaves_.front().logprob;
  const double total =
      mass_of(leaves_) + mass_of(frontier_) / 2;  // The unexplored hold between none and all of theirs.
  Event& event = finish(FinishReason::stop);
  event.label = label_of(leaves_.front());
  event.confidence = static_cast<float>(1 / total);
  event.labels_probability = static_cast<float>(std::min(total * std::exp(best), 1.0));
  if ((task_.runner_up || task_.all_scores) && leaves_.size() > 1) {
    event.runner_up = label_of(leaves_[1]);
    event.runner_up_confidence = static_cast<float>(std::exp(leaves_[1].logprob - best) / total);
  }
  if (!task_.all_scores) return;
  event.label_logprobs.resize(leaves_.size());
  for (const Branch& leaf : leaves_) event.label_logprobs[label_of(leaf)] = static_cast<float>(leaf.logprob);
}

void LabelSearch::cancel(int /*choice*/) { finish(FinishReason::cancelled); }

Event& LabelSearch::finish(FinishReason reason) {
  for (Visit& visit : visits_) remove_sequence(visit.sequence);
  Event& event = post_end(0, reason);
  event.label_tokens = tokens_;
  return event;
}

}  // namespace millrace
