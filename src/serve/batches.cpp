#include "serve/batches.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ctime>
#include <utility>

#include "base/log.h"
#include "engine/engine.h"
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
constexpr auto kRetryPause = std::chrono::minutes(1);

bool has_ended(const Json& batch) {
  return batch["status"] == "completed" || batch["status"] == "cancelled" || batch["status"] == "failed";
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
  if (endpoint == nullptr || !find_endpoint(*endpoint)) {
    body.refuse("endpoint", "must be /v1/chat/completions, /v1/completions or /v1/embeddings");
  }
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
      settings_(job_identity(common_, {}, parse_json(common_.engine_identity, "the engine's identity"))),
      records_(folder, "batch", kBatchIdPrefix, {"status", "model", "endpoint", "in_progress_at"}) {
  for (const Json* batch : records_.oldest_first()) {
    if (has_ended(*batch)) std::filesystem::remove_all(work_folder((*batch)["id"].get<std::string>()));
  }
  thread_ = std::jthread([this] {
    while (const std::optional<std::string> id = await_batch()) {
      try {
        process(*id);
      } catch (const std::exception& error) {
        set_back(*id, error.what());
      }
    }
  });
}

Json BatchService::create(const Json& request) {
  Json batch = new_batch(request, served_model_name(engine_.options()));
  const auto input = batch["input_file_id"].get<std::string>();
  const Json file = files_.get(input);
  if (file["purpose"] != "batch") fail_request("input_file_id", "the file's purpose is not \"batch\"");
  if (file["bytes"] == 0) fail_request("input_file_id", "the file is empty");

  // The batch has a link of its own to its input, so the file can be deleted while it runs.
  const std::filesystem::path work = work_folder(batch["id"].get<std::string>());
  std::filesystem::create_directory(work);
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
  Json batch = records_.at(id);
  const auto status = batch["status"].get<std::string>();
  if (status == "cancelling" || status == "cancelled") return batch;
  if (status != "validating" && status != "in_progress") {
    throw StatusError(409, fmt::format("a batch that is {} cannot be cancelled", status), "batch_not_cancellable");
  }
  Json cancelling = move_to(batch, "cancelling");
  // One that has not begun has no results to write, so it need not wait for its turn.
  if (status == "validating" && id != running_) return move_to(std::move(cancelling), "cancelled");
  retry_times_.erase(id);
  changed_.notify_all();
  return cancelling;
}

void BatchService::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

Json BatchService::move_to(Json batch, const std::string& status) {
  batch["status"] = status;
  batch[status + "_at"] = std::time(nullptr);
  records_.save(batch);
  if (has_ended(batch)) std::filesystem::remove_all(work_folder(batch["id"].get<std::string>()));
  return batch;
}

std::optional<std::string> BatchService::await_batch() {
  std::unique_lock lock(mutex_);
  for (running_.clear(); !stopping_; changed_.wait_for(lock, kRetryPause)) {
    for (const Json* batch : records_.oldest_first()) {
      const auto id = (*batch)["id"].get<std::string>();
      if (!has_ended(*batch) && retry_times_[id] <= Clock::now()) return running_ = id;
    }
  }
  return std::nullopt;
}

// A journal guards only a batch that has rows. One that is still waiting was meant for this model too.
void BatchService::require_same_settings(const Json& batch) const {
  if (batch["model"] != served_model_name(engine_.options())) {
    fail("it was made for the model {}, which this server does not run", dump_json(batch["model"]));
  }
  const std::filesystem::path path = work_folder(batch["id"].get<std::string>()) / kSettingsFile;
  const Json before = read_json_file(path);
  if (!before.is_object()) fail("{} is damaged", path.string());
  const std::vector<std::string> changes = identity_changes(before, settings_, {});
  if (changes.empty()) return;
  fail("it was made for a server that differs from this one. What changed: {}", fmt::join(changes, "; "));
}

void BatchService::process(const std::string& id) {
  const Json batch = get(id);
  require_same_settings(batch);
  JobSpec spec = common_;
  spec.input = work_folder(id) / "input.jsonl";
  spec.output = work_folder(id) / "output.jsonl";
  spec.errors = work_folder(id) / "error.jsonl";
  spec.endpoint = find_endpoint(batch["endpoint"].get<std::string>());
  std::optional<Job> job;
  try {
    job.emplace(std::move(spec));
    if (job->progress().rows == 0) fail("the file holds no requests");
  } catch (const Error& error) {
    // If it has been read before, the fault is not the file's.
    if (!batch["in_progress_at"].is_null() || error.code() == kDiskFault) throw;
    job.reset();
    const std::lock_guard lock(mutex_);
    records_.at(id)["errors"] = batch_errors("invalid_file", error.what());
    move_to(records_.at(id), "failed");
    return;
  }
  const auto should_stop = [&] { return report_and_check(id, *job); };
  if (!should_stop() && job->has_work()) job->run(engine_, {.should_stop = should_stop, .background = true});
  conclude(id, *job);
}

bool BatchService::report_and_check(const std::string& id, const Job& job) {
  const JobProgress progress = job.progress();
  const std::lock_guard lock(mutex_);
  Json& batch = records_.at(id);
  batch["request_counts"] = request_counts(progress.rows, progress.finished_rows, progress.failed_rows);
  batch["errors"] = nullptr;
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
  ended["request_counts"] = request_counts(summary.rows, summary.finished_rows, summary.failed_rows);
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
void BatchService::set_back(const std::string& id, const std::string& reason) {
  log_warning("{} is paused, and will be tried again in a minute: {}", id, reason);
  const std::lock_guard lock(mutex_);
  retry_times_[id] = Clock::now() + kRetryPause;
  records_.at(id)["errors"] = batch_errors("batch_paused", "paused, with its finished rows kept: " + reason);
}

}  // namespace millrace
