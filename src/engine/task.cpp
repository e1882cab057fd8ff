#include "engine/task.h"

#include <algorithm>
#include <utility>

namespace millrace {

Task::Task(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request)
    : context_(context),
      recipient_(std::move(recipient)),
      prompt_{.tokens = std::move(request.prompt),
              .adapter = request.adapter,
              .background = request.background,
              .reuses_prefix = request.reuses_prefix},
      prompt_length_(static_cast<int>(prompt_.tokens.size())),
      open_choices_(static_cast<int>(recipient_->choices.size())) {
  prompt_.first_output = prompt_length_ - 1;
}

SequenceId Task::add_sequence(int part) { return own(scheduler().add(std::move(prompt_)), part); }

SequenceId Task::fork_sequence(SequenceId parent, int first_output, int part) {
  return own(scheduler().fork(parent, first_output), part);
}

SequenceId Task::own(SequenceId id, int part) {
  if (std::ssize(context_.owners) <= id) context_.owners.resize(id + 1);
  context_.owners[id] = {this, part};
  return id;
}

void Task::remove_sequence(SequenceId& id) {
  if (id != kNoSequence) scheduler().remove(std::exchange(id, kNoSequence));
}

void Task::count_prompt(SequenceId id) {
  if (std::exchange(prompt_counted_, true)) return;
  recipient_->cached_tokens = std::min(scheduler().sequence(id).cached_tokens, prompt_length_);
  context_.prompt_tokens += prompt_length_;
  context_.cached_tokens += recipient_->cached_tokens;
}

Update& Task::post(int choice) {
  Update& update = context_.updates.emplace_back();
  update.recipient = recipient_;
  update.choice = choice;
  return update;
}

Event& Task::post_end(int choice, FinishReason finish) {
  --open_choices_;
  Event& event = *(post(choice).end = first_end_ ? std::move(first_end_) : std::make_unique<Event>());
  event.finish = finish;
  if (finish == FinishReason::error) {
    context_.has_spoiled_pages = true;
    event.error = Error(
        "the model gave no usable output for this prompt: its values are not finite, or a schema allows none of its "
        "tokens. If it runs in float16, try --dtype bfloat16",
        ErrorKind::invalid_request, {}, kUnusableOutput);
  }
  return event;
}

}  // namespace millrace
