#include "engine/delivery.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/brief_lock.h"
#include "grammar/grammar.h"

namespace millrace {
namespace {

constexpr size_t kMaxQueuedUpdates = 1 << 16;

Event ending(FinishReason finish, std::optional<Error> error = {}) {
  Event event;
  event.finish = finish;
  event.error = std::move(error);
  return event;
}

Event stop_string_ending(const Recipient& recipient) {
  if (!recipient.grammar || recipient.grammar->kind() == Constraint::Kind::calls) return ending(FinishReason::stop);
  return ending(FinishReason::error, Error("a stop string appeared inside the JSON and cut it off; leave `stop` out",
                                           ErrorKind::invalid_request, "stop"));
}

}  // namespace

void Delivery::start(Hooks hooks) {
  hooks_ = std::move(hooks);
  thread_ = std::thread([this] { run(); });
}

void Delivery::open(const std::shared_ptr<Recipient>& recipient) {
  const std::unique_lock lock = brief_lock(mutex_);
  open_[recipient->id] = recipient;
  if (failure_) changed_.notify_all();
}

void Delivery::post(std::vector<Update>& updates) {
  if (updates.empty()) return;
  std::unique_lock lock = brief_lock(mutex_);
  changed_.wait(lock, [this] { return closed_ || queue_.size() < kMaxQueuedUpdates; });
  if (queue_.empty()) queue_.swap(updates);
  queue_.insert(queue_.end(), std::make_move_iterator(updates.begin()), std::make_move_iterator(updates.end()));
  updates.clear();
  lock.unlock();
  changed_.notify_all();
}

void Delivery::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = error;
  changed_.notify_all();
}

std::optional<Error> Delivery::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Delivery::close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }
  if (thread_.joinable()) thread_.join();
}

void Delivery::run() {
  std::vector<Update> updates;
  while (!closed_) {
    std::unique_lock lock = brief_lock(mutex_);
    const bool woken = changed_.wait_for(lock, hooks_.idle_time,
                                         [this] { return closed_ || !queue_.empty() || (failure_ && !open_.empty()); });
    updates.swap(queue_);
    decltype(open_) failed;
    if (failure_) failed.swap(open_);
    changed_.notify_all();
    lock.unlock();

    if (!woken) hooks_.idle();
    deliver(updates);
    for (const auto& [id, recipient] : failed) {
      if (!closed_) fail_recipient(*recipient, *failure_);
    }
  }
}

void Delivery::deliver(std::vector<Update>& updates) {
  for (size_t i = 0; i < updates.size() && !closed_; ++i) {
    Update& update = updates[i];
    Recipient& recipient = *update.recipient;
    const Recipient::Choice& choice = recipient.choices[update.choice];
    // The step thread learns of a stop string some steps late. What it made meanwhile is dropped here.
    if (choice.finished) continue;
    if (update.end) {
      if (!start_over(recipient, *update.end)) finish(recipient, update.choice, std::move(*update.end));
      continue;
    }
    add_token(update);
    const bool more = i + 1 < updates.size() && updates[i + 1].recipient == update.recipient &&
                      updates[i + 1].choice == update.choice;
    if (recipient.stream && !more && !choice.finished) send(recipient, update.choice);
  }
  updates.clear();
}

// A NaN may be another request's, met in a prefix that they shared. Only a run on pages of its own can tell.
bool Delivery::start_over(Recipient& recipient, const Event& end) {
  if (!recipient.run_alone || !end.error || end.error->code() != kUnusableOutput) return false;
  if (std::ranges::any_of(recipient.choices, &Recipient::Choice::had_event)) return false;
  for (Recipient::Choice& choice : recipient.choices) choice.finished = true;
  recipient.run_alone(std::exchange(recipient.sink, nullptr));
  return true;
}

void Delivery::add_token(Update& update) {
  Recipient& recipient = *update.recipient;
  Recipient::Choice& choice = recipient.choices[update.choice];
  ++choice.tokens;
  output_tokens_.fetch_add(1, std::memory_order_relaxed);
  choice.event.tokens.push_back(update.token);
  if (update.logprobs) choice.event.logprobs.push_back(std::move(*update.logprobs));
  if (tokenizer_ == nullptr || update.is_stop_token) return;

  if (!choice.detokenizer) choice.detokenizer.emplace(*tokenizer_, recipient.text_options);
  if (choice.detokenizer->push(update.token, choice.event.text, choice.tokens >= recipient.min_tokens)) {
    hooks_.stop_string_found(recipient.id, update.choice);
    finish(recipient, update.choice, stop_string_ending(recipient));
  }
}

void Delivery::finish(Recipient& recipient, int index, Event end) {
  Recipient::Choice& choice = recipient.choices[index];
  if (choice.detokenizer) choice.detokenizer->finish(choice.event.text);
  try {
    if (recipient.grammar && end.finish == FinishReason::stop)
      recipient.grammar->require_valid(choice.sent_text + choice.event.text);
  } catch (const Error& error) {
    end = ending(FinishReason::error, error);
  }
  output_tokens_.fetch_add(end.label_tokens, std::memory_order_relaxed);
  end.tokens = std::move(choice.event.tokens);
  end.text = std::move(choice.event.text);
  end.logprobs = std::move(choice.event.logprobs);
  choice.event = std::move(end);
  choice.finished = true;
  send(recipient, index);
  if (++recipient.finished_choices < std::ssize(recipient.choices)) return;
  recipient.sink = nullptr;
  const std::unique_lock lock = brief_lock(mutex_);
  open_.erase(recipient.id);
}

void Delivery::send(Recipient& recipient, int index) {
  Recipient::Choice& choice = recipient.choices[index];
  Event event = std::exchange(choice.event, {});
  if (recipient.grammar && recipient.grammar->needs_check() && !choice.finished) choice.sent_text += event.text;
  event.choice = index;
  event.cached_tokens = recipient.cached_tokens;
  if (!std::exchange(choice.had_event, true)) event.prompt_logprobs = recipient.prompt_logprobs;
  recipient.sink(std::move(event));
}

// Reads nothing that the step thread writes: that may be stuck, and come back at any time.
void Delivery::fail_recipient(Recipient& recipient, const Error& error) {
  for (int index = 0; index < std::ssize(recipient.choices); ++index) {
    if (std::exchange(recipient.choices[index].finished, true)) continue;
    Event event = ending(FinishReason::error, error);
    event.choice = index;
    recipient.sink(std::move(event));
  }
  recipient.sink = nullptr;
}

}  // namespace millrace
