// /v1/batches. Batches run one after another, oldest first, each as a Job whose journal makes it survive a crash.
// Safe on any thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "job/spec.h"
#include "serve/files.h"
#include "serve/records.h"

namespace millrace {

class Engine;
class Job;

class BatchService {
 public:
  // Goes on with the batches that an earlier server left unfinished in `folder`. `common` is what all their jobs share,
  // its engine_identity included.
  BatchService(const std::filesystem::path& folder, FileStore& files, Engine& engine, JobSpec common);
  ~BatchService() { stop(); }

  Json create(const Json& request);
  Json get(const std::string& id);
  Json list(const Query& query);
  Json cancel(const std::string& id);

  // Interrupts the running batch, for the next server to resume. Does not wait.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<std::string> await_batch();
  void require_same_settings(const Json& batch) const;
  void process(const std::string& id);
  bool report_and_check(const std::string& id, const Job& job);
  void conclude(const std::string& id, Job& job);
  Json publish(const std::string& id, const std::string& kind);
  void set_back(const std::string& id, const std::string& reason);

  // With the mutex held. Saves the batch in its new status, stamped with the time.
  Json move_to(Json batch, const std::string& status);
  std::filesystem::path work_folder(const std::string& id) const { return records_.folder() / (id + ".work"); }

  FileStore& files_;
  Engine& engine_;
  const JobSpec common_;
  const Json settings_;  // The identity of `common_`.

  std::mutex mutex_;
  std::condition_variable changed_;
  Records records_;
  std::string running_;
  std::map<std::string, Clock::time_point> retry_times_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace millrace
