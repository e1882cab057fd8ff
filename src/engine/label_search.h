// The task of a Choose request: a best-first search of the label tree.
//
// A branch's probability bounds the total of the labels below it. So the search ends once no unexplored branch can
// hold the winner, and all of them together cannot move its share by more than kConfidenceTolerance. It goes in rounds,
// each decided only when the last is complete, so that what is explored never depends on how steps were filled.
// A branch's run of tokens is computed at once, unless the model has been giving the labels' tokens so little
// probability that the branch may be out of the race before its end.
// A greedy search is the same walk with all but the likeliest branch of each fork dropped.
#pragma once

#include <memory>
#include <vector>

#include "engine/label_tree.h"
#include "engine/task.h"

namespace millrace {

inline constexpr double kConfidenceTolerance = 0.01;

class LabelSearch final : public Task {
 public:
  LabelSearch(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request,
              std::shared_ptr<const LabelTree> tree);

  void start() override;
  void ask(const OutputRows& rows) override;
  void commit(int part) override;
  void cancel(int choice) override;

 private:
  // A node of whose run some tokens have been scored.
  struct Branch {
    int node = 0;
    int parent = 0;  // An index into `visits_`: the one that scored them.
    double logprob = 0;
    int scored = 1;
  };

  // A node that is, or was, computed. Its sequence is kept for as long as a child may fork from it.
  struct Visit {
    int node = 0;
    double logprob = 0;  // Of the tokens that are scored so far.
    int scored = 0;      // How many of the run's those are.
    int pause_at = -1;   // With this many scored, it goes back among the branches.
    SequenceId sequence = kNoSequence;
    int open_children = 0;
    int first_answer = 0;
    int answer_rows = 0;
  };

  bool close_visit(int part, int answer);
  void pause_visit(int part);
  void note_loss(double logprob);
  double usual_loss() const;
  void take_likeliest_branch();
  void next_round();
  size_t needed_branches() const;
  double mass_of(const std::vector<Branch>& branches) const;
  void explore(const Branch& branch);
  void report_scores();
  Event& finish(FinishReason reason);

  Choose task_;
  std::shared_ptr<const LabelTree> tree_;
  int tokens_ = 0;
  int64_t lost_millinats_ = 0;  // Over `noted_` positions. Whole numbers, so that the order of results does not matter.
  int noted_ = 0;
  std::vector<Visit> visits_;
  int incomplete_ = 0;
  std::vector<Branch> frontier_;
  std::vector<Branch> leaves_;  // Fully scored.
};

}  // namespace millrace
