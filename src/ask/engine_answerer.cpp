#include "ask/engine_answerer.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <utility>

#include "ask/engine_question.h"
#include "base/brief_lock.h"
#include "base/json.h"
#include "openai/response.h"

namespace millrace {
namespace {

constexpr int64_t kMaxTokensInFlight = int64_t{16} << 20;

struct EngineLoad {
  std::atomic<int64_t> sequences = 0;
  std::atomic<int64_t> tokens = 0;
};

// A call's requests from their submission to their last event. The engine's sinks own it.
class Flight : public std::enable_shared_from_this<Flight> {
 public:
  using Landed = std::function<void(const std::shared_ptr<Flight>&)>;

  Flight(Engine& engine, std::shared_ptr<EngineLoad> load, bool background)
      : engine_(engine), load_(std::move(load)), background_(background) {}
  ~Flight() { unload(); }

  // `landed` is called on the engine's output thread once `result` is whole, and may take off again.
  void take_off(std::vector<Request> requests, const Landed& landed) {
    const std::scoped_lock lock(mutex_);
    if (is_cancelled_) return;
    result = CallResult(requests);
    load_->sequences += sequences_ = std::ssize(result.choices());
    load_->tokens += tokens_ = result.usage().prompt_tokens;
    ids_.clear();
    try {
      for (size_t i = 0; i < requests.size(); ++i) {
        requests[i].background |= background_;
        ids_.push_back(engine_.submit(std::move(requests[i]), [self = shared_from_this(), i, landed](Event event) {
          if (event.finish == FinishReason::cancelled || !self->result.add(i, std::move(event))) return;
          self->unload();
          landed(self);
        }));
      }
    } catch (...) {
      for (const RequestId id : ids_) engine_.cancel(id);
      unload();
      throw;
    }
  }

  Answerer::Cancel canceller() {
    return [weak = weak_from_this()] {
      const std::shared_ptr<Flight> self = weak.lock();
      if (!self) return;
      const std::scoped_lock lock(self->mutex_);
      self->is_cancelled_ = true;
      for (const RequestId id : self->ids_) self->engine_.cancel(id);
    };
  }

  CallResult result;
  Answer answer;

 private:
  void unload() {
    load_->sequences -= sequences_.exchange(0);
    load_->tokens -= tokens_.exchange(0);
  }

  Engine& engine_;
  const std::shared_ptr<EngineLoad> load_;
  const bool background_;
  std::atomic<int64_t> sequences_ = 0;
  std::atomic<int64_t> tokens_ = 0;
  std::mutex mutex_;
  std::vector<RequestId> ids_;
  bool is_cancelled_ = false;
};

// Gives `sink` the flight's answer, as `fill` completes it. An answer that fails has still cost its tokens.
Flight::Landed concluding(Answerer::Sink sink, std::function<void(Flight&)> fill) {
  return [sink = std::move(sink), fill = std::move(fill)](const std::shared_ptr<Flight>& flight) {
    if (const std::optional<Error>& error = flight->result.error())
      return sink([error] { return Answer{.error = error}; });
    sink([flight, fill] {
      Answer& answer = flight->answer;
      const Usage usage = flight->result.usage();
      answer.usage = answer.usage.prompt_tokens == 0 ? usage
                                                     : Usage{answer.usage.prompt_tokens, answer.usage.cached_tokens,
                                                             answer.usage.output_tokens + usage.output_tokens};
      try {
        fill(*flight);
      } catch (const Error& error) {
        answer.error = error;
      }
      return std::move(answer);
    });
  };
}

class EngineAnswerer final : public Answerer {
 public:
  EngineAnswerer(std::shared_ptr<Engine> engine, const AnswerSettings& settings)
      : engine_(std::move(engine)), settings_(settings), parser_(*engine_, settings.calls) {}

  void check(const QuestionPtr& question) override { bound(question); }

  // One full batch runs, one is planned behind it, and one waits, so that admission never finds the queue empty.
  bool has_room() const override {
    return load_->sequences < std::max(3 * engine_->info().max_num_seqs, 64) && load_->tokens < kMaxTokensInFlight;
  }

  Cancel ask(Inquiry inquiry, Sink sink) override {
    const auto flight = std::make_shared<Flight>(*engine_, load_, settings_.background);
    if (auto* row = std::get_if<RowInquiry>(&inquiry.what)) {
      ask_row(std::move(*row), inquiry.number, *flight, sink);
    } else if (const auto* call = std::get_if<CallInquiry>(&inquiry.what)) {
      ask_call(*call, inquiry.number, *flight, std::move(sink));
    } else {
      flight->take_off(just(std::get<Request>(std::move(inquiry.what))),
                       concluding(std::move(sink), [](Flight& done) { done.answer.value = std::move(done.result); }));
    }
    return flight->canceller();
  }

  // A CPU engine needs the cores itself, and takes rows slowly.
  int feeding_threads() const override {
    return std::max(1, engine_->info().is_gpu ? row_thread_count() - 2 : row_thread_count() / 4);
  }

  std::optional<Activity> activity() const override {
    const EngineStats stats = engine_->stats();
    return Activity{{stats.prompt_tokens, stats.cached_tokens, stats.output_tokens}, stats.running};
  }

  std::optional<Error> failure() const override { return engine_->failure(); }
  const Engine* engine() const override { return engine_.get(); }

 private:
  static std::vector<Request> just(Request request) {
    std::vector<Request> requests;
    requests.push_back(std::move(request));
    return requests;
  }

  std::shared_ptr<const EngineQuestion> bound(const QuestionPtr& question) {
    const std::unique_lock lock = brief_lock(mutex_);
    if (const auto found = questions_.find(question); found != questions_.end()) return found->second;
    std::erase_if(questions_, [](const auto& entry) { return entry.first.expired(); });
    const std::shared_ptr<EngineQuestion> made = make_engine_question(*question, *engine_, settings_.calls.now);
    teach(*made);
    return questions_.emplace(question, made).first->second;
  }

  void teach(EngineQuestion& question) const {
    std::vector<Request> lessons = question.lessons();
    if (lessons.empty()) return;
    const auto flight = std::make_shared<Flight>(*engine_, load_, settings_.background);
    const auto landing = std::make_shared<std::promise<void>>();
    flight->take_off(std::move(lessons), [landing](const std::shared_ptr<Flight>&) { landing->set_value(); });
    landing->get_future().wait();
    if (const std::optional<Error>& error = flight->result.error()) fail("a labelled row failed: {}", error->what());
    question.learn(flight->result.choices());
  }

  void ask_row(RowInquiry inquiry, uint64_t number, Flight& flight, const Sink& sink) {
    const std::shared_ptr<const EngineQuestion> question = bound(inquiry.question);
    PreparedRow row = question->prepare(std::move(inquiry.values), number);
    if (row.cuts) return sink([cuts = std::move(*row.cuts)] { return Answer{.value = cuts}; });
    flight.answer.truncated = row.truncated;
    Flight::Landed landed =
        concluding(sink, [question](Flight& done) { question->conclude(done.result.choices().front(), done.answer); });
    if (row.reasons_first) {
      landed = [question, first = row.request, sink, last = std::move(landed)](const std::shared_ptr<Flight>& done) {
        if (done->result.error()) return last(done);
        try {
          done->answer.usage = done->result.usage();
          done->take_off(just(question->after_reasoning(first, done->result.choices().front(), done->answer)), last);
        } catch (...) {
          sink([error = std::current_exception()]() -> Answer { std::rethrow_exception(error); });
        }
      };
    }
    flight.take_off(just(std::move(row.request)), landed);
  }

  void ask_call(const CallInquiry& inquiry, uint64_t number, Flight& flight, Sink sink) const {
    const auto call = std::make_shared<Call>(parser_.parse(inquiry.endpoint, parse_call_body(inquiry), number));
    std::vector<Request> requests;
    for (Request& request : call->requests) {
      requests.push_back(call->format.echo || call->format.return_token_ids ? Request(request) : std::move(request));
    }
    flight.take_off(std::move(requests), concluding(std::move(sink), [call, created = settings_.created](Flight& done) {
                      for (const Event& choice : done.result.choices()) {
                        if (call->format.is_held) require_whole("answer", choice.finish, choice.tokens.size());
                        done.answer.has_cut_string |= choice.has_cut_string;
                        if (choice.finish != FinishReason::stop) done.answer.finish = choice.finish;
                      }
                      done.answer.value = JsonText{dump_json(
                          response_body(*call, done.result, response_id_prefix(call->format.endpoint), created))};
                    }));
  }

  const std::shared_ptr<Engine> engine_;
  const AnswerSettings settings_;
  const RequestParser parser_;
  const std::shared_ptr<EngineLoad> load_ = std::make_shared<EngineLoad>();
  std::mutex mutex_;
  std::map<std::weak_ptr<const Question>, std::shared_ptr<const EngineQuestion>, std::owner_less<>> questions_;
};

}  // namespace

std::unique_ptr<Answerer> make_engine_answerer(std::shared_ptr<Engine> engine, const AnswerSettings& settings) {
  return std::make_unique<EngineAnswerer>(std::move(engine), settings);
}

std::unique_ptr<Answerer> make_engine_answerer(Engine& engine, const AnswerSettings& settings) {
  return make_engine_answerer(std::shared_ptr<Engine>(std::shared_ptr<void>(), &engine), settings);
}

}  // namespace millrace
