// The task of an Embed request.
#pragma once

#include <vector>

#include "engine/task.h"

namespace millrace {

class PooledHead;

class Embedding final : public Task {
 public:
  // An encoder outputs all of a sequence's rows, whichever are pooled.
  Embedding(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request, const PooledHead& head,
            int hidden_size, bool is_encoder);

  void start() override;
  void ask(const OutputRows& rows) override;
  void commit(int part) override;
  void cancel(int choice) override;
  int second_text() const override { return task_.second_text; }

 private:
  const PooledHead& head_;
  Embed task_;
  RowRange pooled_;  // Positions.
  SequenceId sequence_ = kNoSequence;
  int answer_ = 0;
  std::vector<double> sum_;  // [hidden_size], for a text that takes more than one step.
  std::vector<float> mean_;  // Allocated by the thread that submits, to spare the step thread.
};

}  // namespace millrace
