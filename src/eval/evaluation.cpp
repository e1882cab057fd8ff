#include "eval/evaluation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "base/json_optional.h"
#include "base/log.h"
#include "base/version.h"
#include "bench/results/result_file.h"
#include "eval/candidates.h"
#include "eval/comparison.h"
#include "eval/datasets.h"
#include "eval/stage.h"
#include "io/staged_file.h"
#include "job/identity.h"

namespace millrace::eval {
namespace {

constexpr int kItemsFormat = 1;

struct TaskMaker {
  const char* name;
  std::unique_ptr<Task> (*make)(const TaskOptions&);
};

constexpr TaskMaker kTaskMakers[] = {
    {"mmlu", make_mmlu},         {"gsm8k", make_gsm8k},           {"humaneval", make_humaneval},
    {"mt_bench", make_mt_bench}, {"perplexity", make_perplexity}, {"table", make_table}};

// An engine or a server that is opened when it is first needed. One that cannot be opened is not tried again.
class LazyResponder {
 public:
  LazyResponder(const EngineOptions& options, int adapter, const std::optional<ServerOptions>& server)
      : open_([&options, adapter, &server] {
          if (!server) return make_engine_responder(options, adapter);
          ServerOptions named = *server;
          named.model = options.model;
          return make_server_responder(named, options.seed);
        }) {}

  Responder& get() {
    if (failure_) throw Error(*failure_);
    try {
      if (!responder_) responder_ = open_();
    } catch (const Error& error) {
      failure_ = error;
      throw;
    }
    return *responder_;
  }

 private:
  std::function<std::unique_ptr<Responder>()> open_;
  std::unique_ptr<Responder> responder_;
  std::optional<Error> failure_;
};

// One task on one candidate.
struct Trial {
  const Candidate* candidate = nullptr;
  Task* task = nullptr;
  Json identity;              // Of the last stage that was run,
  std::vector<Json> records;  // and what it gave.
  Json result;
  ItemValues values;
  bool is_over = false;
};

Json settings_json(const Evaluation& evaluation) {
  const JobSpec& job = evaluation.options.job;
  return {{"tasks", evaluation.tasks},
          {"url", evaluation.server ? Json(evaluation.server->url) : Json()},
          {"judge_url", evaluation.judge_server ? Json(evaluation.judge_server->url) : Json()},
          {"limit", value_or_null(job.selection.limit)},
          {"sample", value_or_null(job.selection.sample)},
          {"revision", job.model.engine.revision.empty() ? Json() : Json(job.model.engine.revision)},
          {"seed", job.model.engine.seed},
          {"deterministic", job.model.engine.deterministic}};
}

std::filesystem::path items_folder(const Evaluation& evaluation) {
  if (!evaluation.items.empty()) return evaluation.items;
  const std::filesystem::path& json = evaluation.json;
  const bool is_file = !json.empty() && !json.string().starts_with("/dev/") && !std::filesystem::is_other(json);
  return is_file ? with_suffix(json, ".items") : cache_folder() / "eval";
}

std::string file_name_for(const Candidate& candidate) {
  constexpr size_t kMostBytes = 80;
  std::string name = candidate.label.substr(candidate.name.rfind('/', candidate.name.size() - 2) + 1, kMostBytes);
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return name.erase(0, name.find_first_not_of('-'));
}

class Evaluator {
 public:
  explicit Evaluator(const Evaluation& evaluation)
      : evaluation_(evaluation),
        candidates_(list_candidates(evaluation.engines)),
        folder_(std::filesystem::absolute(items_folder(evaluation))),
        document_(result_header("eval", settings_json(evaluation))) {
    for (const std::string& name : evaluation.tasks) {
      if (name == "humaneval") sandbox_ = make_sandbox();
      tasks_.push_back(std::ranges::find(kTaskMakers, name, &TaskMaker::name)->make(evaluation.options));
    }
    for (const Candidate& candidate : candidates_) {
      Json model = identify(candidate.options, evaluation.server);
      if (candidate.adapter >= 0) model["adapter"] = candidate.name;
      for (const auto& task : tasks_) {
        trials_.push_back({.candidate = &candidate, .task = task.get(), .identity = {{"model", model}}});
        trials_.back().result = blank_result(trials_.back());
      }
    }
    if (!evaluation.judge.model.empty()) judge_identity_ = identify(evaluation.judge, evaluation.judge_server);
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) fail("cannot make {}: {}. --items names another folder.", folder_.string(), error.message());
    log_info("Each item's result is kept in {}. If this is stopped, the same command resumes.", folder_.string());
  }

  Json run() {
    for (const Candidate& candidate : candidates_) {
      LazyResponder model(candidate.options, candidate.adapter, evaluation_.server);
      advance([&](Trial& trial) {
        if (trial.candidate != &candidate) return;
        answer(trial, model);
        if (trial.task->info().grader == Grader::judge) return;
        if (trial.task->info().grader == Grader::sandbox) grade(trial, "sandbox", [&]() -> auto& { return *sandbox_; });
        conclude(trial);
      });
    }
    // Last, so that the judge is loaded once and has the device to itself.
    LazyResponder judge(evaluation_.judge, -1, evaluation_.judge_server);
    advance([&](Trial& trial) {
      grade(trial, judge_identity_, [&]() -> auto& { return judge.get(); });
      conclude(trial);
    });
    save(true);
    forget_servers_answers();
    return std::move(document_);
  }

 private:
  Json identify(const EngineOptions& options, const std::optional<ServerOptions>& server) {
    if (server) return {{"url", api_root(server->url)}, {"name", options.model}, {"seed", options.seed}};
    std::string& digest = model_digests_[{&options == &evaluation_.judge, options.model}];
    if (digest.empty()) digest = digest_model(options);
    Json identity = engine_identity(options, digest);
    identity["--device"] = options.device;
    // What decides the context, which may cut prompts and answers short.
    identity["--max-model-len"] = options.max_model_len;
    identity["--memory-limit"] = options.memory_limit;
    identity["--gpu-memory-utilization"] = options.gpu_memory_utilization;
    identity["--max-num-batched-tokens"] = options.chunked_prefill ? 0 : options.max_num_batched_tokens;
    return identity;
  }

  Json blank_result(const Trial& trial) const {
    const Candidate& candidate = *trial.candidate;
    const TaskInfo& info = trial.task->info();
    // Not --served-model-name: by this, report and plan match a score with a speed.
    const std::string& model = candidate.adapter >= 0 ? candidate.name : candidate.options.model;
    Json result = {{"model", model}, {"label", candidate.label}, {"task", info.name}, {"metric", info.metric}};
    for (const char* name : {"score", "ci95", "n", "total", "failed", "first_failure", "error", "quantization",
                             "kv_cache_dtype", "dtype", "device", "adapter", "judge", "baseline", "reference"}) {
      result[name] = nullptr;
    }
    result["n"] = result["failed"] = 0;
    const std::string& asked = candidate.options.quantization;
    if (!evaluation_.server) result["quantization"] = asked.empty() ? "none" : asked;
    if (candidate.adapter >= 0) result["adapter"] = candidate.name;
    if (candidate.baseline >= 0) result["baseline"] = candidates_[candidate.baseline].label;
    if (info.grader == Grader::judge) result["judge"] = evaluation_.judge.model;
    result["random_weights"] = candidate.options.dummy_weights;
    result["protocol"] = info.protocol;
    result["metrics"] = result["counts"] = Json::object();
    result["groups"] = result["confusions"] = Json::array();
    result["items_file"] = nullptr;
    return result;
  }

  void advance(const std::function<void(Trial&)>& step) {
    for (Trial& trial : trials_) {
      if (trial.is_over) continue;
      try {
        step(trial);
      } catch (const Error& error) {
        log_info("error: {} on {}: {}", trial.task->info().name, trial.candidate->label, error.what());
        trial.result["error"] = error.what();
        trial.is_over = true;
      }
      if (trial.is_over) save(false);
    }
  }

  // A name for each identity, so that other settings never displace what is kept.
  std::filesystem::path path_for(const Trial& trial, std::string_view extension) const {
    return folder_ / fmt::format("{}.{}.{:.12}.{}", file_name_for(*trial.candidate), trial.task->info().name,
                                 digest_of(dump_json(trial.identity)).hex(), extension);
  }

  Stage stage_for(Trial& trial, std::string_view doing) {
    const TaskInfo& info = trial.task->info();
    return {.title = fmt::format("{}{} on {}", doing, info.name, trial.candidate->label),
            .journal = journals_.emplace_back(path_for(trial, "journal")),
            .most_open = common_perms(evaluation_.options.job.input.paths),
            .identity = trial.identity,
            .total = info.total,
            .items = info.items,
            .records = std::move(trial.records),
            .overwrite = evaluation_.overwrite,
            .retry_failed = evaluation_.retry_failed};
  }

  void answer(Trial& trial, LazyResponder& model) {
    Task& task = *trial.task;
    task.turn_to(candidates_, *trial.candidate);
    trial.identity["version"] = version();
    trial.identity["protocol"] = trial.result["protocol"] = task.info().protocol;
    trial.identity["inputs"] = task.info().inputs;
    for (const RowNumber item : task.info().items) trial.records.push_back(task.new_record(item));
    Stage stage = stage_for(trial, "");
    stage.open = [&]() -> Responder& {
      task.bind(model.get().answerer());
      return model.get();
    };
    stage.ask = std::bind_front(&Task::ask, &task);
    stage.hear = std::bind_front(&Task::hear, &task);
    StageResult answers = run_stage(std::move(stage));
    trial.records = std::move(answers.records);
    trial.result.update(answers.engine);
  }

  void grade(Trial& trial, const Json& grader, std::function<Responder&()> open) {
    trial.identity["grader"] = grader;
    Stage stage = stage_for(trial, "Grading ");
    stage.open = std::move(open);
    stage.ask = std::bind_front(&Task::ask_grader, trial.task);
    stage.hear = std::bind_front(&Task::hear_grader, trial.task);
    trial.records = run_stage(std::move(stage)).records;
  }

  void conclude(Trial& trial) const {
    std::vector<Json> records = std::move(trial.records);
    Tally tally = trial.task->tally(records);
    Json& result = trial.result;
    StagedFile file(path_for(trial, "jsonl"), common_perms(evaluation_.options.job.input.paths));
    size_t failed = 0;
    for (Json& record : records) {
      if (record.contains("error") && failed++ == 0) result["first_failure"] = record["error"];
      record.erase(kWorkingMember);
      record["format"] = kItemsFormat;
      file.append(dump_json(record) + "\n");
    }
    file.seal();
    file.publish();
    result["items_file"] = file.path().string();
    result["total"] = trial.task->info().total;
    result["failed"] = failed;
    if (failed == records.size()) fail("every item failed. The first: {}", result["first_failure"].get<std::string>());
    result.update(tally.fields);
    trial.values = std::move(tally.items);
    trial.is_over = true;
  }

  void save(bool is_complete) {
    Json results = Json::array();
    Json comparisons = Json::array();
    for (const Trial& trial : trials_) {
      if (!trial.is_over) continue;
      results.push_back(trial.result);
      if (!trial.result["device"].is_null()) document_["hardware"]["device"] = trial.result["device"];
      // Every pair takes a pass over its items, so they wait for the end.
      for (const Trial* earlier = trials_.data(); is_complete && earlier != &trial; ++earlier) {
        const Json figures = earlier->task == trial.task ? compare_items(earlier->values, trial.values) : Json();
        if (figures.is_null()) continue;
        comparisons.push_back(
            {{"task", trial.task->info().name}, {"a", earlier->candidate->label}, {"b", trial.candidate->label}});
        comparisons.back().update(figures);
      }
    }
    document_["complete"] = is_complete;
    document_["results"] = std::move(results);
    document_["comparisons"] = std::move(comparisons);
    save_result_file(evaluation_.json, document_);
  }

  // Nothing shows whether a server still runs the same weights. So where the user has named no place for them, its
  // answers serve only to resume.
  void forget_servers_answers() const {
    const bool is_whole =
        std::ranges::all_of(trials_, [](const Trial& trial) { return trial.result["error"].is_null(); });
    if (!evaluation_.server || !is_whole || folder_ != std::filesystem::absolute(cache_folder() / "eval")) return;
    for (const std::filesystem::path& journal : journals_) std::filesystem::remove(journal);
  }

  const Evaluation& evaluation_;
  std::vector<Candidate> candidates_;
  std::filesystem::path folder_;
  Json document_;
  std::unique_ptr<Responder> sandbox_;
  std::vector<std::unique_ptr<Task>> tasks_;
  std::map<std::pair<bool, std::string>, std::string> model_digests_;  // By whether it is the judge, and its name.
  Json judge_identity_;
  std::vector<Trial> trials_;
  std::vector<std::filesystem::path> journals_;
};

}  // namespace

std::vector<std::string> task_names() {
  std::vector<std::string> names;
  for (const TaskMaker& maker : kTaskMakers) names.emplace_back(maker.name);
  return names;
}

Json evaluate(const Evaluation& evaluation) { return Evaluator(evaluation).run(); }

}  // namespace millrace::eval
