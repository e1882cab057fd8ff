// The task of an Embed request.
#pragma once

#include <memory>
#include <vector>

#include "engine/task.h"

namespace millrace {

class Embedding final : public Task {
 public:
  Embedding(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request);

  void start() override;
  void ask(const OutputRows& rows) override;
  void commit(int part) override;
  void cancel(int choice) override;

 private:
  SequenceId sequence_ = kNoSequence;
  int answer_ = 0;
  std::vector<double> sum_;  // [hidden_size]. Scaling it to length 1 makes dividing by the count needless.
};

}  // namespace millrace
