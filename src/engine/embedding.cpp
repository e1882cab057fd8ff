#include "engine/embedding.h"

#include <Eigen/Core>
#include <algorithm>
#include <functional>
#include <utility>

#include "model/pooled_head.h"

namespace millrace {

Embedding::Embedding(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request,
                     const PooledHead& head, int hidden_size, bool is_encoder)
    : Task(context, std::move(recipient), request), head_(head), task_(std::get<Embed>(request.task)) {
  pooled_.first =
      task_.pooling == Pooling::last ? prompt_length() - 1 : std::min(task_.first_pooled, prompt_length() - 1);
  pooled_.count = task_.pooling == Pooling::mean ? prompt_length() - pooled_.first : 1;
  prompt().first_output = is_encoder ? 0 : pooled_.first;
  mean_.reserve(hidden_size);
}

void Embedding::start() { sequence_ = add_sequence(0); }

void Embedding::ask(const OutputRows& rows) {
  count_prompt(sequence_);
  const int start = rows.end - rows.count;
  const int first = std::max(start, pooled_.first);
  answer_ = readout().sum(
      {rows.first + first - start, std::max(std::min(rows.end, pooled_.first + pooled_.count) - first, 0)});
  if (rows.end == prompt_length()) remove_sequence(sequence_);
}

void Embedding::commit(int /*part*/) {
  std::span<const double> sum = readout().sums(answer_);
  if (sequence_ != kNoSequence || !sum_.empty()) {
    sum_.resize(sum.size());
    std::ranges::transform(sum_, sum, sum_.begin(), std::plus());
    sum = sum_;
  }
  if (sequence_ != kNoSequence) return;

  // With an encoder, this thread's work for each text limits a GPU.
  mean_.resize(sum.size());
  Eigen::ArrayXf::Map(mean_.data(), std::ssize(mean_)) =
      (Eigen::ArrayXd::Map(sum.data(), std::ssize(sum)) / pooled_.count).cast<float>();
  std::vector<float> result = head_.apply(std::move(mean_), task_.dimensions);
  const FinishReason finish = result.empty() ? FinishReason::error : FinishReason::stop;
  post_end(0, finish).embedding = std::move(result);
}

void Embedding::cancel(int /*choice*/) {
  remove_sequence(sequence_);
  post_end(0, FinishReason::cancelled);
}

}  // namespace millrace
