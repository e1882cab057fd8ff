// The output thread: turns each step's tokens into text and events, and calls the sinks.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "engine/engine.h"
#include "text/detokenizer.h"

namespace millrace {

// The receiving end of one request.
struct Recipient {
  RequestId id = 0;
  EventSink sink;
  bool stream = false;
  std::shared_ptr<const Grammar> grammar;
  int min_tokens = 0;
  DetokenizerOptions text_options;
  std::function<void(EventSink)> run_alone;  // Starts the request again, under its id and on pages of its own.

  // The step thread sets these before it posts the request's first update.
  int cached_tokens = 0;
  std::vector<PositionLogprobs> prompt_logprobs;

  // The output thread's own.
  struct Choice {
    Event event;            // What has gathered since the last one.
    std::string sent_text;  // Only where the grammar needs the whole of it checked.
    std::optional<Detokenizer> detokenizer;
    int tokens = 0;
    bool had_event = false;
    bool finished = false;
  };
  std::vector<Choice> choices;
  int finished_choices = 0;
};

// A choice's next token, or its end.
struct Update {
  std::shared_ptr<Recipient> recipient;
  int choice = 0;
  Token token = kNoToken;
  bool is_stop_token = false;
  std::optional<PositionLogprobs> logprobs;
  std::unique_ptr<Event> end;  // Its `finish`, and whatever result or error comes with that.
};

class Delivery {
 public:
  // Both are called on the output thread.
  struct Hooks {
    std::function<void(RequestId id, int choice)> stop_string_found;
    std::function<void()> idle;  // Whenever nothing has come for `idle_time`.
    std::chrono::milliseconds idle_time{};
  };

  explicit Delivery(const Tokenizer* tokenizer) : tokenizer_(tokenizer) {}  // Without one, events have no text.
  ~Delivery() { close(); }

  void start(Hooks hooks);

  void open(const std::shared_ptr<Recipient>& recipient);

  // Empties `updates`. Waits while the sinks are far behind, so that memory stays bounded.
  void post(std::vector<Update>& updates);

  // Ends every request with this error, those that are opened later too.
  void fail(const Error& error);
  std::optional<Error> failure() const;

  // No sink is called once this has returned.
  void close();

  int64_t output_tokens() const { return output_tokens_; }

 private:
  void run();
  void deliver(std::vector<Update>& updates);
  static bool start_over(Recipient& recipient, const Event& end);
  void add_token(Update& update);
  void finish(Recipient& recipient, int index, Event end);
  void send(Recipient& recipient, int index);
  static void fail_recipient(Recipient& recipient, const Error& error);

  const Tokenizer* tokenizer_;
  Hooks hooks_;
  std::atomic<int64_t> output_tokens_ = 0;
  std::atomic<bool> closed_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Update> queue_;
  std::unordered_map<RequestId, std::shared_ptr<Recipient>> open_;
  std::optional<Error> failure_;

  std::thread thread_;
};

}  // namespace millrace
