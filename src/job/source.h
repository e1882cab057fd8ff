// A job's input, the rows of it that the job covers, and its task.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/json_fwd.h"
#include "base/thread_pool.h"
#include "job/task.h"

namespace millrace {

class JobSource {
 public:
  enum class Models {
    identified,  // By their files, which are downloaded if need be, once all else has been checked.
    unknown,     // For a look at the job alone: its answers cannot be stored.
  };

  JobSource(JobSpec given, Models models);
  JobSource(JobSource&&) = delete;  // The task refers to the rest.
  ~JobSource();

  const Json& identity() const { return *identity_; }

  // Calls `look` for the rows from index `first` up to `end` on several threads, and then `take` with each result in
  // order, a batch at a time. Returns false if `should_stop` came true first.
  template <typename Look, typename Take>
  bool sweep(
      const SelectedRows& some, RowNumber first, RowNumber end, const Look& look, const Take& take,
      const std::function<bool()>& should_stop = [] { return false; }) const {
    std::vector<decltype(look(first))> results;
    ThreadPool pool(threads_for(end - first));
    for (RowNumber at = first; at < end; at += results.size()) {
      if (should_stop()) return false;
      results.resize(batch_size(some, at, end));
      in_runs(pool, results.size(), [&](RowNumber i) { results[i] = look(at + i); });
      for (RowNumber i = 0; i < results.size(); ++i) take(at + i, results[i]);
    }
    return true;
  }

  static void in_parallel(size_t count, const std::function<void(RowNumber)>& work);

  const JobSpec spec;
  const Input input;
  SelectedRows rows;
  std::unique_ptr<JobTask> task;

 private:
  static int threads_for(size_t rows);
  static void in_runs(ThreadPool& pool, size_t count, const std::function<void(RowNumber)>& work);
  size_t batch_size(const SelectedRows& some, RowNumber first, RowNumber end) const;

  std::unique_ptr<Json> identity_;
};

// The system's temporary folder is often small, or memory, so this is the output's where there is one.
std::filesystem::path scratch_folder_of(const JobSpec& spec);

}  // namespace millrace
