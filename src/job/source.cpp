#include "job/source.h"

#include <algorithm>
#include <utility>

#include "ask/model_fit.h"
#include "base/arithmetic.h"
#include "base/json.h"
#include "engine/runtime.h"
#include "job/identity.h"
#include "job/tasks/columns.h"

namespace millrace {
namespace {

constexpr size_t kRowsForThread = 64;

// Which columns the output has depends on what each model was trained for.
JobSpec fitted_to_models(JobSpec spec) {
  for (ColumnSpec& column : spec.columns) {
    const EngineOptions& engine = column.model.engine;
    if (column.cascade) {
      const EngineOptions& proxy = column.cascade->proxy.engine;
      const ModelRole role = pooling_of_model(proxy).role;
      if (role > ModelRole::embedder)
        fail_usage("--proxy must embed or chat, and {} has a classification head", proxy.model);
      column.cascade->proxy_chats = role == ModelRole::chat;
    }
    if (column.model.server || engine.model.empty() || column.question.wanted == Wanted::vector) continue;
    const PoolingSpec model = pooling_of_model(engine);
    at_key(column, "", [&] { fit_to_model(column.question, model, engine.model, column.inherited_flags); });
  }
  return spec;
}

InputOptions input_options(const JobSpec& spec) {
  InputOptions options = spec.input;
  options.is_table = spec.is_table();
  options.wanted_columns = wanted_input_columns(spec.columns);
  options.scratch_folder = scratch_folder_of(spec);
  return options;
}

}  // namespace

JobSource::JobSource(JobSpec given, Models models)
    : spec(fitted_to_models(std::move(given))),
      input(input_options(spec)),
      rows(input.rows(), spec.selection, spec.model.engine.seed) {
  // A shard's task covers the other shards' rows too: where rows are added, some move from one shard to the next.
  const RowNumber end = SelectedRows(input.rows(), {spec.selection.limit}, 0).end();
  if (spec.preview) rows.keep_first(*spec.preview);
  task = make_task(spec, input, end);
  ModelDigests digests;
  identity_ = std::make_unique<Json>(
      job_identity(spec, input.facts().digest, models == Models::identified ? &digests : nullptr));
  task->identify(*identity_);
}

JobSource::~JobSource() = default;

// As many as are worth sharing among threads, and as few as fit in a little memory.
size_t JobSource::batch_size(const SelectedRows& some, RowNumber first, RowNumber end) const {
  constexpr size_t kBatchRows = 2048;
  constexpr size_t kBatchBytes = size_t{16} << 20;
  size_t count = 0;
  for (size_t bytes = 0; count < std::min<size_t>(end - first, kBatchRows) && bytes < kBatchBytes; ++count)
    bytes += input.size(some[first + count]);
  return count;
}

int JobSource::threads_for(size_t rows) {
  return static_cast<int>(std::min<size_t>(row_thread_count(), 1 + rows / kRowsForThread));
}

// A thread takes neighbouring rows, which one read of the file gives it.
void JobSource::in_runs(ThreadPool& pool, size_t count, const std::function<void(RowNumber)>& work) {
  const size_t run = std::clamp<size_t>(count / pool.size() / 4, 1, kRowsForThread);
  pool.parallel_for(static_cast<int64_t>(ceil_div(count, run)), [&](int64_t number, int) {
    for (size_t row = number * run; row < std::min(count, (number + 1) * run); ++row) work(row);
  });
}

void JobSource::in_parallel(size_t count, const std::function<void(RowNumber)>& work) {
  ThreadPool pool(threads_for(count));
  in_runs(pool, count, work);
}

std::filesystem::path scratch_folder_of(const JobSpec& spec) {
  const std::filesystem::path& beside = spec.output.empty() || spec.output == "-" ? spec.journal : spec.output;
  return beside.empty() ? std::filesystem::temp_directory_path() : std::filesystem::absolute(beside).parent_path();
}

}  // namespace millrace
