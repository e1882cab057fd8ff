// The driver, python/millrace/_ray_job.py, reads the settings and then a line for each question and each row:
//
//   {"question": ...}                      It is numbered from 0, in the order of these lines.
//   [ticket, question, number, values]
//
// It writes how many rows it has room for, and then for each row its ticket, a space and the encoded answer.
#include "bridge/ray_answerer.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/json.h"
#include "hub/hub.h"
#include "io/python_helper.h"
#include "settings/engine_flags.h"

namespace millrace {
namespace {

// A worker has another current folder.
void make_absolute(std::string& name) {
  if (std::filesystem::exists(name)) name = std::filesystem::absolute(name);
}

Json driver_settings(EngineOptions engine, const AnswerSettings& settings, const RayOptions& options) {
  // The branch may move before a worker starts, and its rows would then not be those of the journal's model.
  if (std::string commit = resolve_commit(engine.model, {engine.revision, !engine.dummy_weights}); !commit.empty())
    engine.revision = std::move(commit);
  make_absolute(engine.model);
  make_absolute(engine.chat_template_file);
  for (AdapterOption& adapter : engine.adapters) make_absolute(adapter.path);
  const std::string device = engine.dtype == DType::f32 && engine.device == "auto" ? "cpu" : engine.device;
  engine.device = "auto";
  return {{"address", options.address},
          {"workers", options.workers.value_or(0)},
          {"batch_size", options.batch_size.value_or(0)},
          {"rows", options.rows},
          {"device", device},
          {"threads", std::exchange(engine.threads, 0)},
          {"flags", spell_engine_flags(engine)},
          {"now", settings.calls.now.value()}};
}

class RayAnswerer final : public Answerer {
 public:
  RayAnswerer(const Json& settings, const std::filesystem::path& scratch_folder,
              std::pair<File, File> pipe = File::pipe())
      : orders_(std::move(pipe.second)), driver_("ray", {&pipe.first}, scratch_folder) {
    {
      const File theirs = std::move(pipe.first);
    }
    orders_.append(dump_json(settings) + "\n");
    while (unread_.find('\n') == std::string::npos) unread_ += more();
    room_ = std::stoll(unread_);
    unread_.erase(0, unread_.find('\n') + 1);
    reader_ = std::jthread([this](const std::stop_token& stop) { read_answers(stop); });
  }

  bool has_room() const override { return unanswered_ < room_; }

  Cancel ask(Inquiry inquiry, Sink sink) override {
    const auto& row = std::get<RowInquiry>(inquiry.what);
    std::unique_lock lock(mutex_);
    if (failure_) throw Error(*failure_);
    const uint64_t ticket = ++last_ticket_;
    sinks_.emplace(ticket, std::move(sink));
    ++unanswered_;
    lock.unlock();

    const std::scoped_lock writing(writing_);
    std::string lines;
    const size_t question = std::ranges::find(questions_, row.question) - questions_.begin();
    if (question == questions_.size())
      lines = dump_json({{"question", question_json(*questions_.emplace_back(row.question))}}) + "\n";
    try {
      orders_.append(lines + dump_json(Json::array({ticket, question, inquiry.number, row.values})) + "\n");
    } catch (const Error&) {
      return nullptr;  // The driver has ended, and the reader learns why.
    }
    return nullptr;
  }

 private:
  std::string more() {
    const std::optional<std::string_view> bytes = driver_.read();
    if (!bytes) fail("Ray's driver ended before the job did");
    return std::string(*bytes);
  }

  void read_answers(const std::stop_token& stop) {
    try {
      while (!stop.stop_requested()) {
        unread_ += more();
        size_t start = 0;
        for (size_t end = 0; (end = unread_.find('\n', start)) != std::string::npos; start = end + 1)
          deliver(unread_.substr(start, end - start));
        unread_.erase(0, start);
      }
    } catch (const Error& error) {
      std::unique_lock lock(mutex_);
      failure_ = error;
      const auto sinks = std::exchange(sinks_, {});
      lock.unlock();
      for (const auto& [ticket, sink] : sinks) sink([error] { return Answer{.error = error}; });
    }
  }

  void deliver(std::string line) {
    std::unique_lock lock(mutex_);
    const auto entry = sinks_.extract(std::stoull(line));
    lock.unlock();
    --unanswered_;
    entry.mapped()(
        [line = std::move(line)] { return decode_answer(std::string_view(line).substr(line.find(' ') + 1)); });
  }

  std::mutex writing_;
  File orders_;
  std::vector<QuestionPtr> questions_;

  PythonHelper driver_;
  std::string unread_;
  int64_t room_ = 0;
  std::atomic<int64_t> unanswered_ = 0;

  std::mutex mutex_;
  std::unordered_map<uint64_t, Sink> sinks_;
  uint64_t last_ticket_ = 0;
  std::optional<Error> failure_;

  std::jthread reader_;
};

}  // namespace

std::unique_ptr<Answerer> make_ray_answerer(const EngineOptions& engine, const AnswerSettings& settings,
                                            const RayOptions& options) {
  return std::make_unique<RayAnswerer>(driver_settings(engine, settings, options), options.scratch_folder);
}

}  // namespace millrace
