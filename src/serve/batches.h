// /v1/batches. Batches run one after another, oldest first, each as a Job whose journal makes it survive a crash.
// One that has only its results left to write needs no model, and does not wait for its turn. Safe on any thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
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
  // its model_identity included.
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

  enum class Duty { run, close };

  struct Pause {
    Clock::time_point until;
    std::chrono::seconds length{0};
  };

  void work(Duty duty);
  std::optional<std::string> await_batch(Duty duty);
  Json recorded_settings(const std::string& id) const;
  void require_same_settings(const Json& batch) const;
  JobSpec job_spec(const Json& batch) const;
  void run(const std::string& id);
  void close(const std::string& id);
  bool report_and_check(const std::string& id, const Job& job);
  void conclude(const std::string& id, Job& job);
  Json publish(const std::string& id, const std::string& kind);
  void set_back(const std::string& id, const std::exception& error);
  std::string reason_for_client(const std::string& id, const std::exception& error) const;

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
  std::set<std::string> in_hand_;
  std::map<std::string, Pause> pauses_;
  bool stopping_ = false;
  std::jthread runner_;
  std::jthread closer_;
};

}  // namespace millrace
