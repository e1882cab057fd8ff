#include "engine/embedding.h"

#include <algorithm>
#include <utility>

#include "model/pooled_head.h"

namespace millrace {

Embedding::Embedding(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request,
                     const PooledHead& head, bool is_encoder)
    : Task(context, std::move(recipient), request), head_(head), task_(std::get<Embed>(request.task)) {
  pooled_.first =
      task_.pooling == Pooling::last ? prompt_length() - 1 : std::min(task_.first_pooled, prompt_length() - 1);
  pooled_.count = task_.pooling == Pooling::mean ? prompt_length() - pooled_.first : 1;
  prompt().first_output = is_encoder ? 0 : pooled_.first;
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
  const std::span<const double> part = readout().sums(answer_);
  sum_.resize(part.size());
  for (size_t i = 0; i < part.size(); ++i) sum_[i] += part[i];
  if (sequence_ != kNoSequence) return;

  std::vector<float> mean(sum_.size());
  for (size_t i = 0; i < sum_.size(); ++i) mean[i] = static_cast<float>(sum_[i] / pooled_.count);
  std::vector<float> result = head_.apply(std::move(mean), task_.dimensions);
  const FinishReason finish = result.empty() ? FinishReason::error : FinishReason::stop;
  post_end(0, finish).embedding = std::move(result);
}

void Embedding::cancel(int /*choice*/) {
  remove_sequence(sequence_);
  post_end(0, FinishReason::cancelled);
}

}  // namespace millrace
