#include "serve/batches.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <utility>

#include "base/log.h"
#include "engine/engine.h"
#include "engine/pooled.h"
#include "io/staged_file.h"
#include "job/identity.h"
#include "job/job.h"
#include "openai/fields.h"
#include "openai/request_parser.h"
#include "serve/http.h"
#include "text/unicode.h"

namespace millrace {
namespace {

constexpr std::string_view kBatchIdPrefix = "batch_";
constexpr const char* kSettingsFile = "settings.json";  // Its format is that of the batch's record.
constexpr const char* kCancelMark = "cancelled";        // Empty, so that a full disk can still take it.
constexpr std::chrono::seconds kShortestPause{1};
constexpr std::chrono::seconds kLongestPause{60};

bool has_ended(const Json& batch) {
  return batch["status"] == "completed" || batch["status"] == "cancelled" || batch["status"] == "failed";
}

bool is_closing(const Json& batch) { return batch["status"] == "cancelling" || batch["status"] == "finalizing"; }

void stamp(Json& batch, const std::string& status) {
  batch["status"] = status;
  batch[status + "_at"] = std::time(nullptr);
}

Json batch_errors(std::string_view code, const std::string& message) {
  const Json error = {{"code", code}, {"message", message}, {"param", nullptr}, {"line", nullptr}};
  return {{"object", "list"}, {"data", Json::array({error})}};
}

Json request_counts(int64_t rows, int64_t finished, int64_t failed) {
  return {{"total", rows}, {"completed", finished - failed}, {"failed", failed}};
}

Json read_metadata(Fields& body) {
  const Json* metadata = body.object("metadata");
  if (metadata == nullptr) return nullptr;
  for (const auto& [key, value] : metadata->items()) {
    if (metadata->size() > 16 || unicode::count_characters(key) > 64 || !value.is_string() ||
        unicode::count_characters(value.get<std::string>()) > 512) {
      body.refuse("metadata", "takes up to 16 strings of 512 characters, under keys of up to 64");
    }
  }
  return *metadata;
}

Json new_batch(const Json& request, const std::string& model) {
  Fields body(request);
  const std::string* input = body.string("input_file_id");
  const std::string* endpoint = body.string("endpoint");
  if (input == nullptr) body.refuse("input_file_id", "is required");
  if (endpoint == nullptr || !find_endpoint(*endpoint)) body.refuse("endpoint", "must be one of " + endpoint_list());
  if (body.required("completion_window") != "24h") body.refuse("completion_window", "must be \"24h\"");
  Json batch = {{"id", random_id(kBatchIdPrefix)}, {"object", "batch"},
                {"endpoint", *endpoint},           {"model", model},
                {"input_file_id", *input},         {"completion_window", "24h"},
                {"status", "validating"},          {"request_counts", request_counts(0, 0, 0)},
                {"metadata", read_metadata(body)}, {"created_at", std::time(nullptr)}};
  for (const char* key : {"output_file_id", "error_file_id", "errors", "in_progress_at", "finalizing_at",
                          "completed_at", "failed_at", "cancelling_at", "cancelled_at", "expires_at", "expired_at"}) {
    batch[key] = nullptr;
  }
  body.refuse_unread();
  return batch;
}

}  // namespace

BatchService::BatchService(const std::filesystem::path& folder, FileStore& files, Engine& engine, JobSpec common)
    : files_(files),
      engine_(engine),
      common_(std::move(common)),
      settings_(job_identity(common_, {}, nullptr)),
      records_(folder, "batch", kBatchIdPrefix, [](const Json& batch) {
        const auto is_text = [&](const char* key) { return batch.contains(key) && batch[key].is_string(); };
        return is_text("status") && is_text("model") && is_text("endpoint") && batch.contains("in_progress_at");
      }) {
  for (const Json* batch : records_.oldest_first()) {
    const auto id = (*batch)["id"].get<std::string>();
    if (has_ended(*batch)) std::filesystem::remove_all(work_folder(id));
    if (std::filesystem::exists(work_folder(id) / kCancelMark)) stamp(records_.at(id), "cancelling");
  }
  runner_ = std::jthread([this] { work(Duty::run); });
  closer_ = std::jthread([this] { work(Duty::close); });
}

Json BatchService::create(const Json& request) {
  Json batch = new_batch(request, served_model_name(engine_.options()));
  const auto input = batch["input_file_id"].get<std::string>();
  const Json file = files_.get(input);
  if (file["purpose"] != "batch") fail_request("input_file_id", "the file's purpose is not \"batch\"");
  if (file["bytes"] == 0) fail_request("input_file_id", "the file is empty");

  // The batch has a link of its own to its input, so the file can be deleted while it runs.
  const std::filesystem::path work = work_folder(batch["id"].get<std::string>());
  make_private_folder(work);
  link_or_copy(files_.content_of(input), work / "input.jsonl");
  StagedFile settings(work / kSettingsFile);
  settings.append(dump_json(settings_) + "\n");
  settings.seal();
  settings.publish();
  const std::lock_guard lock(mutex_);
  records_.save(batch);
  changed_.notify_all();
  return batch;
}

Json BatchService::get(const std::string& id) {
  const std::lock_guard lock(mutex_);
  return records_.at(id);
}

Json BatchService::list(const Query& query) {
  const std::lock_guard lock(mutex_);
  return records_.page(query, 20, 100);
}

Json BatchService::cancel(const std::string& id) {
  const std::lock_guard lock(mutex_);
  Json& batch = records_.at(id);
  const auto status = batch["status"].get<std::string>();
  if (status == "cancelling" || status == "cancelled") return batch;
  if (status != "validating" && status != "in_progress") {
    throw StatusError(409, fmt::format("a batch that is {} cannot be cancelled", status), "batch_not_cancellable");
  }
  // A full disk must not keep a batch running, so the record is saved only once the batch has ended.
  const std::ofstream mark(work_folder(id) / kCancelMark);
  stamp(batch, "cancelling");
  pauses_.erase(id);
  changed_.notify_all();
  if (status != "validating" || in_hand_.contains(id)) return batch;
  try {
    return move_to(batch, "cancelled");  // It has no results to write.
  } catch (const Error&) {
    return batch;
  }
}

void BatchService::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

Json BatchService::move_to(Json batch, const std::string& status) {
  stamp(batch, status);
  records_.save(batch);
  if (has_ended(batch)) std::filesystem::remove_all(work_folder(batch["id"].get<std::string>()));
  return batch;
}

void BatchService::work(Duty duty) {
  while (const std::optional<std::string> id = await_batch(duty)) {
    try {
      duty == Duty::run ? run(*id) : close(*id);
    } catch (const std::exception& error) {
      set_back(*id, error);
    }
    const std::lock_guard lock(mutex_);
    in_hand_.erase(*id);
    changed_.notify_all();
  }
}

std::optional<std::string> BatchService::await_batch(Duty duty) {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    Clock::time_point next_try = Clock::now() + kLongestPause;
    for (const Json* batch : records_.oldest_first()) {
      const auto id = (*batch)["id"].get<std::string>();
      if (has_ended(*batch) || is_closing(*batch) != (duty == Duty::close) || in_hand_.contains(id)) continue;
      if (pauses_[id].until <= Clock::now()) return *in_hand_.insert(id).first;
      next_try = std::min(next_try, pauses_[id].until);
    }
    changed_.wait_until(lock, next_try);
  }
  return std::nullopt;
}

Json BatchService::recorded_settings(const std::string& id) const {
  const std::filesystem::path path = work_folder(id) / kSettingsFile;
  Json settings = read_json_file(path);
  if (!settings.is_object()) fail("{} is damaged", path.string());
  return settings;
}

// A journal guards only a batch that has rows. One that is still waiting was meant for this model too.
void BatchService::require_same_settings(const Json& batch) const {
  if (batch["model"] != served_model_name(engine_.options())) {
    fail("it was made for the model {}, which this server does not run", dump_json(batch["model"]));
  }
  constexpr std::string_view kBatchsOwn[] = {"--pooling"};
  const std::vector<std::string> changes = identity_changes(recorded_settings(batch["id"]), settings_, kBatchsOwn);
  if (changes.empty()) return;
  fail("it was made for a server that differs from this one. What changed: {}", fmt::join(changes, "; "));
}

JobSpec BatchService::job_spec(const Json& batch) const {
  const std::filesystem::path work = work_folder(batch["id"]);
  JobSpec spec = common_;
  spec.input.paths = {work / "input.jsonl"};
  spec.output = work / "output.jsonl";
  spec.errors = work / "error.jsonl";
  const Json pooling = recorded_settings(batch["id"]).value("--pooling", Json());
  spec.batch.calls.pooling = pooling.is_string() ? parse_pooling(pooling.get<std::string>()) : std::nullopt;
  spec.batch.endpoint = find_endpoint(batch["endpoint"].get<std::string>());
  return spec;
}

void BatchService::run(const std::string& id) {
  const Json batch = get(id);
  require_same_settings(batch);
  std::optional<Job> job;
  try {
    job.emplace(job_spec(batch));
    if (job->progress().rows == 0) fail("the file holds no requests");
  } catch (const Error& error) {
    // If it has been read before, the fault is not the file's.
    if (!batch["in_progress_at"].is_null() || is_disk_fault(error)) throw;
    job.reset();
    const std::lock_guard lock(mutex_);
    records_.at(id)["errors"] = batch_errors("invalid_file", reason_for_client(id, error));
    move_to(records_.at(id), "failed");
    return;
  }
  const auto should_stop = [&] { return report_and_check(id, *job); };
  const auto open = [&engine = engine_](const ModelChoice&, const AnswerSettings& settings) {
    return make_engine_answerer(engine, settings);
  };
  if (!should_stop() && job->has_work())
    job->run({.open = open, .opens_at_once = true, .should_stop = should_stop, .background = true});
  conclude(id, *job);
}

// The rows were made with the settings that the batch recorded, which need not be this server's.
void BatchService::close(const std::string& id) {
  const Json batch = get(id);
  std::optional<Job> job;
  try {
    if (!batch["in_progress_at"].is_null()) {
      const Json settings = recorded_settings(id);
      JobSpec spec = job_spec(batch);
      spec.model_identity = dump_json(settings);
      const Json parser = settings.value("--tool-call-parser", Json());
      spec.batch.calls.tool_format = parser.is_string() ? find_tool_format(parser.get<std::string>()) : std::nullopt;
      job.emplace(std::move(spec));
    }
  } catch (const Error& error) {
    const auto has = [&](const char* name) { return std::filesystem::exists(work_folder(id) / name); };
    if (is_disk_fault(error) && has(kSettingsFile) && has("input.jsonl")) throw;
    // Trying again would never end it. Its journal may still be of use to whoever runs the server.
    const std::filesystem::path kept = records_.folder() / (id + ".damaged");
    std::error_code absent;
    std::filesystem::rename(work_folder(id), kept, absent);
    log_warning("{} ends without its rows, and what is left of it is in {}: {}", id, kept.string(), error.what());
    const std::lock_guard lock(mutex_);
    records_.at(id)["errors"] = batch_errors("batch_damaged", reason_for_client(id, error));
  }
  if (job && job->has_work() && batch["status"] == "finalizing") {  // Damage to the journal has cost it rows.
    const std::lock_guard lock(mutex_);
    move_to(records_.at(id), "in_progress");
  } else if (job) {
    conclude(id, *job);
  } else {
    const std::lock_guard lock(mutex_);
    move_to(records_.at(id), batch["status"] == "cancelling" ? "cancelled" : "failed");
  }
}

bool BatchService::report_and_check(const std::string& id, const Job& job) {
  const JobProgress progress = job.progress();
  const std::lock_guard lock(mutex_);
  Json& batch = records_.at(id);
  batch["request_counts"] = request_counts(progress.rows, progress.finished_rows, progress.failed_rows);
  if (progress.usage.prompt_tokens > 0) batch["errors"] = nullptr;  // A try that gets nowhere leaves it paused.
  if (batch["status"] == "validating") move_to(batch, "in_progress");
  return stopping_ || batch["status"] == "cancelling";
}

void BatchService::conclude(const std::string& id, Job& job) {
  report_and_check(id, job);
  std::unique_lock lock(mutex_);
  Json& batch = records_.at(id);
  if (stopping_) return records_.save(batch);
  const bool cancelled = batch["status"] == "cancelling";
  if (batch["status"] == "in_progress") move_to(batch, "finalizing");
  lock.unlock();

  const JobSummary summary = job.write_output();
  const Json output = publish(id, "output");
  const Json errors = publish(id, "error");

  lock.lock();
  Json ended = batch;
  ended["request_counts"] = request_counts(summary.rows, summary.counts.finished_rows, summary.counts.failed_rows);
  ended["errors"] = nullptr;
  ended["output_file_id"] = output;
  ended["error_file_id"] = errors;
  move_to(std::move(ended), cancelled ? "cancelled" : "completed");
}

// Returns the id of the new file, or null if it would be empty. The id follows from the batch's, so doing this again
// after a crash leaves no second copy.
Json BatchService::publish(const std::string& id, const std::string& kind) {
  const std::filesystem::path result = work_folder(id) / (kind + ".jsonl");
  if (!std::filesystem::exists(result) || std::filesystem::is_empty(result)) return nullptr;
  std::string file_id =
      std::string(kFileIdPrefix) + digest_of(id + kind).hex().substr(0, id.size() - kBatchIdPrefix.size());
  link_or_copy(result, files_.path_for(file_id));
  files_.add(file_id, fmt::format("{}_{}.jsonl", id, kind), "batch_output");
  return file_id;
}

// A full disk, a failed GPU or the wrong model is no reason to give up a batch's finished rows.
void BatchService::set_back(const std::string& id, const std::exception& error) {
  const std::lock_guard lock(mutex_);
  Pause& pause = pauses_[id];
  if (pause.length.count() == 0) log_warning("{} is paused, and will be tried again: {}", id, error.what());
  pause.length = std::clamp(2 * pause.length, kShortestPause, kLongestPause);
  pause.until = Clock::now() + pause.length;
  records_.at(id)["errors"] =
      batch_errors("batch_paused", "paused, with its finished rows kept: " + reason_for_client(id, error));
}

std::string BatchService::reason_for_client(const std::string& id, const std::exception& error) const {
  std::string reason = error_for_client(error).what();
  const std::string folder = work_folder(id) / "";
  for (size_t at = 0; (at = reason.find(folder)) != std::string::npos;) reason.erase(at, folder.size());
  return reason;
}

}  // namespace millrace
