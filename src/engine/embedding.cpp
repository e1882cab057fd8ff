#include "engine/embedding.h"

#include <cmath>
#include <numeric>
#include <utility>

namespace millrace {

Embedding::Embedding(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request)
    : Task(context, std::move(recipient), request) {
  if (std::get<Embed>(request.task).pooling == Pooling::mean) prompt().first_output = 0;
}

void Embedding::start() { sequence_ = add_sequence(0); }

void Embedding::ask(const OutputRows& rows) {
  count_prompt(sequence_);
  answer_ = readout().sum({rows.first, rows.count});
  if (rows.end == prompt_length()) remove_sequence(sequence_);
}

void Embedding::commit(int /*part*/) {
  const std::span<const double> part = readout().sums(answer_);
  sum_.resize(part.size());
  for (size_t i = 0; i < part.size(); ++i) sum_[i] += part[i];
  if (sequence_ != kNoSequence) return;

  const double norm = std::sqrt(std::inner_product(sum_.begin(), sum_.end(), sum_.begin(), 0.0));
  if (!std::isnormal(norm)) {
    post_end(0, FinishReason::error);
    return;
  }
  std::vector<float>& embedding = post_end(0, FinishReason::stop).embedding;
  embedding.resize(sum_.size());
  for (size_t i = 0; i < sum_.size(); ++i) embedding[i] = static_cast<float>(sum_[i] / norm);
}

void Embedding::cancel(int /*choice*/) {
  remove_sequence(sequence_);
  post_end(0, FinishReason::cancelled);
}

}  // namespace millrace
