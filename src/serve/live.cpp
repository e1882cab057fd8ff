#include "serve/live.h"

#include <fmt/format.h>

#include <ctime>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/json.h"
#include "engine/engine.h"
#include "openai/chunks.h"
#include "openai/response.h"
#include "serve/records.h"

namespace millrace {

// One call from its submission to its last event. The engine's sinks own it.
class LiveService::OpenCall : public std::enable_shared_from_this<OpenCall> {
 public:
  OpenCall(LiveService& service, Call call, std::shared_ptr<Reply> reply, std::chrono::steady_clock::time_point arrival)
      : service_(service),
        call_(std::move(call)),
        reply_(std::move(reply)),
        arrival_(arrival),
        share_(service.sequences_) {
    share_.grow(std::ssize(call_.requests) * call_.format.choices_per_prompt);
    if (call_.format.stream) {
      chunks_.emplace(call_, id_, created_);
    } else {
      answer_ = CallResult(call_.requests);
    }
  }

  // All of the call's requests run, or none: nothing is sent to the client until the last has been accepted.
  void submit() {
    const bool shows_prompt = call_.format.echo || call_.format.return_token_ids;
    std::unique_lock lock(mutex_);
    try {
      for (size_t i = 0; i < call_.requests.size(); ++i) {
        Request request = shows_prompt ? Request(call_.requests[i]) : std::move(call_.requests[i]);
        ids_.push_back(service_.engine_.submit(
            std::move(request), [self = shared_from_this(), i](Event event) { self->receive(i, std::move(event)); }));
      }
    } catch (...) {
      has_failed_ = true;
      cancel();
      throw;
    }
    if (chunks_) reply_->stream("");
    lock.unlock();
    reply_->on_abandoned([weak = weak_from_this()] {
      if (const std::shared_ptr<OpenCall> self = weak.lock()) self->cancel();
    });
  }

 private:
  void cancel() const {
    for (const RequestId id : ids_) service_.engine_.cancel(id);
  }

  double age() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - arrival_).count(); }

  // On the engine's output thread.
  void receive(size_t request, Event event) {
    const std::lock_guard lock(mutex_);
    if (event.finish != FinishReason::none) service_.metrics_.add_finished_choice(event.finish);
    if (has_failed_ || event.finish == FinishReason::cancelled) return;
    try {
      if (event.error) throw Error(*event.error);
      chunks_ ? stream(request, event) : gather(request, std::move(event));
    } catch (const std::exception& error) {
      has_failed_ = true;
      reply_->send_error(error);
      cancel();
    }
  }

  void stream(size_t request, const Event& event) {
    if (!std::exchange(has_streamed_, true)) service_.metrics_.add_first_token(age());
    const std::string events = chunks_->write(request, event);
    if (chunks_->is_done()) conclude();
    reply_->stream(events, chunks_->is_done());
  }

  void gather(size_t request, Event event) {
    if (!answer_.add(request, std::move(event))) return;
    conclude();
    // A body with log-probabilities or embeddings can take long enough to stall every stream.
    service_.workers_.post(reply_, [self = shared_from_this()] {
      self->reply_->send(200, dump_json(response_body(self->call_, self->answer_, self->id_, self->created_)));
    });
  }

  // Before the client hears of the end, so that its next request finds the place free.
  void conclude() {
    service_.metrics_.add_finished_request(age());
    share_.release();
  }

  LiveService& service_;
  Call call_;
  const std::shared_ptr<Reply> reply_;
  const std::chrono::steady_clock::time_point arrival_;
  const std::string id_ = random_id(response_id_prefix(call_.format.endpoint));
  const int64_t created_ = std::time(nullptr);
  Budget::Share share_;

  std::mutex mutex_;
  std::vector<RequestId> ids_;  // Fixed once `submit` has let go of the mutex.
  std::optional<ChunkWriter> chunks_;
  CallResult answer_;
  bool has_streamed_ = false;
  bool has_failed_ = false;
};

LiveService::LiveService(Engine& engine, const ParserOptions& options, int max_sequences, WorkQueue& workers)
    : engine_(engine),
      workers_(workers),
      parser_(engine, options),
      sequences_(max_sequences, fmt::format("the queue is full (--max-queue {}); try again shortly", max_sequences)) {}

void LiveService::start(Endpoint endpoint, const Json& body, const std::shared_ptr<Reply>& reply,
                        std::chrono::steady_clock::time_point arrival) {
  std::make_shared<OpenCall>(*this, parser_.parse(endpoint, body, next_number_++), reply, arrival)->submit();
}

}  // namespace millrace
