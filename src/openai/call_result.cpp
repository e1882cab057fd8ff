#include "openai/call_result.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace millrace {
namespace {

template <typename Sequence>
void prepend(Sequence& earlier, Sequence& later) {
  if (earlier.empty()) return;
  earlier.insert(earlier.end(), std::make_move_iterator(later.begin()), std::make_move_iterator(later.end()));
  later = std::move(earlier);
}

}  // namespace

CallResult::CallResult(std::span<const Request> requests) {
  for (const Request& request : requests) {
    if (const auto* generate = std::get_if<Generate>(&request.task)) choices_per_request_ = generate->n;
    prompt_tokens_ += std::ssize(request.prompt);
  }
  unfinished_ = requests.size() * choices_per_request_;
  choices_.resize(unfinished_);
}

bool CallResult::add(size_t request, Event event) {
  Event& choice = choices_.at(request * choices_per_request_ + event.choice);
  prepend(choice.tokens, event.tokens);
  prepend(choice.text, event.text);
  prepend(choice.logprobs, event.logprobs);
  prepend(choice.prompt_logprobs, event.prompt_logprobs);
  event.cached_tokens = std::max(event.cached_tokens, choice.cached_tokens);
  if (event.error && !error_) error_ = event.error;
  if (event.finish != FinishReason::none) --unfinished_;
  choice = std::move(event);
  return unfinished_ == 0;
}

Usage CallResult::usage() const {
  Usage usage{.prompt_tokens = prompt_tokens_};
  for (size_t i = 0; i < choices_.size(); ++i) {
    usage.output_tokens += std::ssize(choices_[i].tokens) + choices_[i].label_tokens;
    // A prompt counts once, however many choices share it.
    if (i % choices_per_request_ == 0) usage.cached_tokens += choices_[i].cached_tokens;
  }
  return usage;
}

}  // namespace millrace
