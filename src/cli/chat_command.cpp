// millrace chat: one answer, or a conversation, streamed to standard output.
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <deque>
#include <iostream>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "cli/command.h"
#include "engine/engine.h"
#include "settings/engine_flags.h"
#include "text/text_model.h"

namespace millrace {
namespace {

volatile std::sig_atomic_t answer_interrupted = 0;

// While it lives, Ctrl-C ends the answer and not the program.
class AnswerInterrupt {
 public:
  AnswerInterrupt() {
    answer_interrupted = 0;
    previous_ = std::signal(SIGINT, [](int) { answer_interrupted = 1; });
  }
  ~AnswerInterrupt() { std::signal(SIGINT, previous_); }
  AnswerInterrupt(const AnswerInterrupt&) = delete;
  AnswerInterrupt& operator=(const AnswerInterrupt&) = delete;

 private:
  void (*previous_)(int) = nullptr;
};

// Hands events from the engine's thread to this one, where writing may block.
class ChatEvents {
 public:
  void push(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    arrived_.notify_one();
  }

  // An empty event if none comes soon, so that the caller can look for an interrupt.
  Event pop() {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, std::chrono::milliseconds(100), [this] { return !events_.empty(); })) return {};
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Event> events_;
};

// Returns false if nobody reads any more. A terminal gets no control characters, which it would obey.
bool write_answer_text(std::string text) {
  if (isatty(STDOUT_FILENO) != 0) {
    std::erase_if(text, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  }
  return std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
}

class ChatCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("-p,--prompt TEXT", prompt_, "Answer this and exit. Otherwise each line of standard input is a turn");
    flags.add("--system TEXT", system_, "The system message");
    flags.add("--max-tokens N", max_tokens_, "The longest answer (default: what the context leaves)").at_least(1);
    flags.add("--temperature X", temperature_, "0 always takes the likeliest token (default: the model's own)")
        .at_least(0);
    flags.add("--top-p X", top_p_, "Sample from this much of the probability (default: the model's own)").between(0, 1);
    flags.add("--adapter NAME", adapter_name_, "Answer with this one of --lora-modules");
    options_.workload = Workload::interactive;
    options_.seed = std::random_device()();
    add_engine_flags(flags, options_);
  }

  ExitCode run() override {
    adapter_ = adapter_index(options_, adapter_name_);
    if (adapter_ < 0 && !options_.adapters.empty()) {
      log_warning("the base model answers; --adapter NAME picks an adapter");
    }
    engine_.emplace(options_);
    if (!engine_->text()) fail("{} has no tokenizer, which a chat needs", options_.model);
    forget();
    if (prompt_) return answer(*prompt_) ? ExitCode::success : ExitCode::stopped;
    return converse();
  }

 private:
  void forget() {
    messages_ = Json::array();
    if (system_) messages_.push_back({{"role", "system"}, {"content", *system_}});
  }

  ExitCode converse() {
    const bool is_terminal = isatty(STDIN_FILENO) != 0;
    if (is_terminal) log_info("Ctrl-C stops an answer, /clear forgets the conversation, and Ctrl-D leaves.");
    for (std::string line; std::ferror(stdout) == 0;) {
      if (is_terminal) std::fputs("> ", stderr);
      if (!std::getline(std::cin, line)) break;
      if (line.ends_with('\r')) line.pop_back();
      if (line.empty()) continue;
      if (is_terminal && line == "/clear") {
        forget();
        continue;
      }
      try {
        if (!answer(line) && !is_terminal) return ExitCode::stopped;
      } catch (const Error& error) {
        if (!is_terminal || error.kind() != ErrorKind::invalid_request) throw;
        messages_.erase(messages_.size() - 1);
        log_warning("{}", error.what());
      }
    }
    return ExitCode::success;
  }

  Request next_request() {
    Generate generate;
    generate.sampling = engine_->info().default_sampling;
    generate.sampling.temperature = temperature_.value_or(generate.sampling.temperature);
    generate.sampling.top_p = top_p_.value_or(generate.sampling.top_p);
    generate.max_tokens = max_tokens_;
    generate.stream = true;
    return {engine_->text()->encode_chat(messages_), std::move(generate), adapter_, turns_++};
  }

  // Returns false if it was interrupted.
  bool answer(const std::string& question) {
    messages_.push_back({{"role", "user"}, {"content", question}});
    const AnswerInterrupt interrupt;
    const RequestId id = engine_->submit(next_request(), [this](Event event) { events_.push(std::move(event)); });
    std::string reply;
    Event event;
    while (event.finish == FinishReason::none) {
      event = events_.pop();
      reply += event.text;
      if (!write_answer_text(event.text) || answer_interrupted != 0) engine_->cancel(id);
    }
    write_answer_text("\n");
    if (event.error) throw Error(*event.error);
    if (event.finish == FinishReason::length) log_warning("the answer was cut off at the token limit");
    messages_.push_back({{"role", "assistant"}, {"content", reply}});
    return answer_interrupted == 0;
  }

  EngineOptions options_;
  std::optional<std::string> prompt_;
  std::optional<std::string> system_;
  std::optional<int> max_tokens_;
  std::optional<float> temperature_;
  std::optional<float> top_p_;
  std::string adapter_name_;

  int adapter_ = -1;
  Json messages_;
  uint64_t turns_ = 0;
  ChatEvents events_;
  std::optional<Engine> engine_;  // Last, as it writes to `events_`.
};

const RegisterCommand<ChatCommand> kChatCommand(
    {.name = "chat",
     .summary = "Try a model, once or interactively",
     .example = "millrace chat HuggingFaceTB/SmolLM2-135M-Instruct -p 'What is a millrace?'"});

}  // namespace
}  // namespace millrace
