#include "eval/stage.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "engine/engine.h"
#include "io/digest.h"
#include "job/journal.h"

namespace millrace::eval {
namespace {

using StageClock = std::chrono::steady_clock;

constexpr int kMostRetries = 6;
constexpr std::chrono::milliseconds kFirstRetryPause{500};  // It doubles each time.

// Shared with the sinks, which may be called after a stage has thrown.
class Inbox {
 public:
  void post(size_t index, Event event) {
    const std::scoped_lock lock(mutex_);
    events_.emplace_back(index, std::move(event));
    arrived_.notify_one();
  }

  std::vector<std::pair<size_t, Event>> take() {
    std::unique_lock lock(mutex_);
    arrived_.wait_for(lock, std::chrono::milliseconds(100), [this] { return !events_.empty(); });
    return std::exchange(events_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<std::pair<size_t, Event>> events_;
};

Json describe_engine(const Engine* engine) {
  if (engine == nullptr) return Json::object();
  const EngineInfo& info = engine->info();
  return {{"quantization", info.quantization},
          {"device", info.device},
          {"dtype", dtype_name(info.dtype)},
          {"kv_cache_dtype", dtype_name(info.cache_dtype)}};
}

// Items are named by their index in Stage::items.
class StageRun {
 public:
  explicit StageRun(Stage stage) : stage_(std::move(stage)), journal_(stage_.journal, Journal::Access::write) {
    if (!journal_.defect().empty() && !stage_.overwrite) {
      fail("{} {}. --overwrite starts afresh.", stage_.journal.string(), journal_.defect());
    }
    if (journal_.job() && !stage_.overwrite) {
      Json kept = parse_json(journal_.job()->identity, stage_.journal.string());
      resumes_ = kept["settings"] == stage_.identity;
      if (resumes_) engine_ = kept["engine"];
    }
    for (size_t index = 0; index < stage_.items.size(); ++index) {
      origins_.push_back(checksum_of(dump_json(stage_.records[index])));
      if (!stage_.records[index].contains("error") && !recall(index)) waiting_.push_back(index);
    }
  }

  StageResult run() {
    const int64_t kept = std::ssize(stage_.items) - std::ssize(waiting_);
    if (resumes_ && waiting_.empty()) {
      log_info("{}: all items are kept from an earlier run. --overwrite does them again.", stage_.title);
    } else if (resumes_) {
      log_info("{}: resuming, with {} of {} items left.", stage_.title, waiting_.size(), stage_.items.size());
    }
    if (!waiting_.empty()) {
      Responder& responder = stage_.open();
      begin_journal(describe_engine(responder.engine()));
      Progress progress(stage_.title, std::ssize(stage_.items), "items", kept);
      while (!waiting_.empty() || open_items_ > 0) {
        send_due(responder);
        for (auto& [index, event] : inbox_->take()) receive(index, event);
        progress.set_done(std::ssize(stage_.items) - std::ssize(waiting_) - open_items_);
      }
      journal_.sync();
    }
    return {std::move(stage_.records), std::move(engine_)};
  }

 private:
  // A grade holds only for the answer that it was given to, so a record is kept with a checksum of where it started.
  bool recall(size_t index) {
    const Outcome outcome = resumes_ ? journal_.outcome(stage_.items[index]) : Outcome::pending;
    if (outcome == Outcome::pending || (outcome == Outcome::failed && stage_.retry_failed)) return false;
    Json entry = parse_json(journal_.read(stage_.items[index]).json, stage_.journal.string());
    if (entry["origin"] != origins_[index]) return false;
    stage_.records[index] = std::move(entry["record"]);
    return true;
  }

  void begin_journal(Json engine) {
    if (resumes_ && engine != engine_) {
      log_warning("{}: the earlier items were done by {}, and the rest are by {}.", stage_.title, dump_json(engine_),
                  dump_json(engine));
    }
    engine_ = std::move(engine);
    const JobRecord job{dump_json({{"settings", stage_.identity}, {"engine", engine_}}), stage_.total};
    resumes_ ? journal_.resume(job) : journal_.restart(job);
  }

  void send_due(Responder& responder) {
    for (; !waiting_.empty() && open_items_ < responder.capacity(); waiting_.pop_front()) {
      due_.emplace(StageClock::now(), waiting_.front());
      ++open_items_;
    }
    while (!due_.empty() && due_.begin()->first <= StageClock::now()) {
      const size_t index = due_.extract(due_.begin()).mapped();
      try {
        responder.ask(stage_.ask(stage_.items[index], stage_.records[index]),
                      [inbox = inbox_, index](Event event) { inbox->post(index, std::move(event)); });
      } catch (const Error& error) {
        inbox_->post(index, {.error = error});
      }
    }
  }

  void receive(size_t index, const Event& event) {
    Json& record = stage_.records[index];
    try {
      if (event.error) throw Error(*event.error);
      if (!stage_.hear(stage_.items[index], event, record)) {
        due_.emplace(StageClock::now(), index);
        return;
      }
    } catch (const Error& error) {
      if (error.code() == kTransientError && retries_[index] < kMostRetries) {
        if (retries_.size() == 1 && retries_[index] == 0) log_warning("{}. Such calls are tried again.", error.what());
        due_.emplace(StageClock::now() + kFirstRetryPause * (1 << retries_[index]++), index);
        return;
      }
      if (error.kind() != ErrorKind::invalid_request) throw;
      record["error"] = error.what();
    }
    const Outcome outcome = record.contains("error") ? Outcome::failed : Outcome::stop;
    const std::string entry = dump_json({{"origin", origins_[index]}, {"record", record}});
    journal_.add_row(stage_.items[index], {.outcome = outcome, .json = entry}, {});
    --open_items_;
  }

  Stage stage_;
  Journal journal_;
  bool resumes_ = false;
  Json engine_ = Json::object();
  std::vector<uint64_t> origins_;

  std::deque<size_t> waiting_;                         // Not begun.
  int open_items_ = 0;                                 // Begun and not finished: in flight, or due.
  std::multimap<StageClock::time_point, size_t> due_;  // When to send an item's next query.
  std::map<size_t, int> retries_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

}  // namespace

StageResult run_stage(Stage stage) { return StageRun(std::move(stage)).run(); }

}  // namespace millrace::eval
