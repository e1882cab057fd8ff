#include "engine/engine.h"

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "engine/delivery.h"
#include "engine/embedding.h"
#include "engine/generation.h"
#include "engine/label_search.h"
#include "engine/runtime.h"
#include "engine/step_loop.h"
#include "engine/validation.h"
#include "text/text_model.h"

namespace millrace {
namespace {

// The watchdog looks this many times in a device timeout, and allows a few more, so that a fence reports first.
constexpr int kWatchdogLooks = 50;
constexpr int kWatchdogPatience = 55;

std::shared_ptr<Recipient> make_recipient(RequestId id, const Request& request, EventSink sink) {
  auto recipient = std::make_shared<Recipient>();
  recipient->id = id;
  recipient->sink = std::move(sink);
  const auto* generate = std::get_if<Generate>(&request.task);
  recipient->choices.resize(generate != nullptr ? generate->n : 1);
  if (generate != nullptr) {
    recipient->stream = generate->stream;
    recipient->grammar = generate->grammar;
    recipient->min_tokens = generate->min_tokens;
    recipient->text_options = {generate->stop, generate->continues_text, generate->skip_special_tokens};
  }
  return recipient;
}

// Freeing a failed GPU's memory can block for ever, so what uses it is kept until the process ends.
void keep_for_ever(std::shared_ptr<void> state) {
  static std::mutex mutex;
  static auto& kept = *new std::vector<std::shared_ptr<void>>();
  const std::lock_guard lock(mutex);
  kept.push_back(std::move(state));
}

}  // namespace

struct Engine::State {
  State(EngineOptions engine_options, std::unique_ptr<Backend> backend)
      : options(std::move(engine_options)),
        runtime(load_runtime(options, std::move(backend))),
        rules{runtime.info.vocab_size, runtime.info.max_model_len, options.seed, runtime.stop_tokens},
        delivery(runtime.text ? &runtime.text->tokenizer() : nullptr),
        loop(runtime, delivery, options.device_timeout) {
    delivery.start({.stop_string_found = [this](RequestId id, int choice) { loop.cancel(id, choice); },
                    .idle = [this] { watch_device(); },
                    .idle_time = options.device_timeout / kWatchdogLooks});
    std::packaged_task<void()> run([this] { loop.run(); });
    loop_ended = run.get_future();
    step_thread = std::thread(std::move(run));
  }

  // A hung GPU can also block a call that only enqueues, where no fence times out. Counting looks rather than reading
  // a clock spares a process that was merely suspended.
  void watch_device() {
    const uint64_t beat = loop.heartbeat();
    looks_at_same_step = beat % 2 == 1 && beat == last_beat ? looks_at_same_step + 1 : 0;
    last_beat = beat;
    if (runtime.info.is_gpu && looks_at_same_step == kWatchdogPatience) {
      delivery.fail(Error("the engine has stopped: the GPU does not answer"));
      loop.stop();
    }
  }

  // The rows of a job's column share one list of labels.
  std::shared_ptr<const LabelTree> label_tree(const Choose& task) {
    if (!task.labels) fail_request("labels", "there are no labels to choose from");
    const std::lock_guard lock(labels_mutex);
    if (const auto found = label_trees.find(task.labels); found != label_trees.end()) return found->second;
    std::erase_if(label_trees, [](const auto& entry) { return entry.first.expired(); });
    return label_trees.emplace(task.labels, std::make_shared<const LabelTree>(*task.labels, runtime.info.vocab_size))
        .first->second;
  }

  // `tree` is that of a Choose request, and otherwise null.
  void start(RequestId id, Request request, const std::shared_ptr<const LabelTree>& tree, EventSink sink) {
    const std::shared_ptr<Recipient> recipient = make_recipient(id, request, std::move(sink));
    if (request.reuses_prefix) {
      recipient->run_alone = [this, id, request, tree](EventSink same_sink) mutable {
        request.reuses_prefix = false;
        start(id, std::move(request), tree, std::move(same_sink));
      };
    }
    std::shared_ptr<Task> task;
    if (tree) {
      task = std::make_shared<LabelSearch>(loop.context(), recipient, request, tree);
    } else if (std::holds_alternative<Embed>(request.task)) {
      task = std::make_shared<Embedding>(loop.context(), recipient, request, *runtime.head,
                                         runtime.model->spec().hidden_size, runtime.info.is_encoder);
    } else {
      task = std::make_shared<Generation>(loop.context(), recipient, request, rules);
    }
    delivery.open(recipient);
    loop.submit(std::move(task));
  }

  const EngineOptions options;
  Runtime runtime;
  const GenerationRules rules;
  Delivery delivery;
  StepLoop loop;
  std::atomic<RequestId> next_id = 1;

  std::mutex labels_mutex;
  std::map<std::weak_ptr<const void>, std::shared_ptr<const LabelTree>, std::owner_less<>> label_trees;

  uint64_t last_beat = 0;
  int looks_at_same_step = 0;
  std::future<void> loop_ended;
  std::thread step_thread;
};

Engine::Engine(const EngineOptions& options) : Engine(options, nullptr) {}

Engine::Engine(const EngineOptions& options, std::unique_ptr<Backend> backend)
    : state_(std::make_unique<State>(options, std::move(backend))) {}

Engine::~Engine() {
  State& state = *state_;
  state.loop.stop();
  state.delivery.close();
  const auto patience = state.delivery.failure() ? std::chrono::milliseconds(0) : options().device_timeout;
  if (info().is_gpu &&
      (state.loop_ended.wait_for(patience) == std::future_status::timeout || state.delivery.failure())) {
    state.step_thread.detach();
    keep_for_ever(std::move(state_));
  } else {
    state.step_thread.join();
  }
}

const EngineOptions& Engine::options() const { return state_->options; }

const EngineInfo& Engine::info() const { return state_->runtime.info; }

EngineStats Engine::stats() const { return state_->loop.stats(); }

std::optional<Error> Engine::failure() const { return state_->delivery.failure(); }

std::shared_ptr<const TextModel> Engine::text() const { return state_->runtime.text; }

RequestId Engine::submit(Request request, EventSink sink) {
  State& state = *state_;
  std::shared_ptr<const LabelTree> tree;
  if (const auto* choose = std::get_if<Choose>(&request.task)) tree = state.label_tree(*choose);
  validate_request(request, info(), static_cast<int>(options().adapters.size()), state.runtime.text != nullptr,
                   tree ? tree->depth() : 0);

  const RequestId id = state.next_id++;
  state.start(id, std::move(request), tree, std::move(sink));
  return id;
}

void Engine::cancel(RequestId id) { state_->loop.cancel(id, kAllChoices); }

}  // namespace millrace
