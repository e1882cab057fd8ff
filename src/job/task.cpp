#include "job/task.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "base/thread_pool.h"
#include "job/batch_task.h"
#include "job/selection.h"
#include "job/table/table_task.h"

namespace millrace {
namespace {

InputOptions input_options(const JobSpec& spec) {
  InputOptions options{.encoding = spec.encoding, .is_table = spec.table.has_value()};
  // The system's temporary folder is often small, or memory.
  options.scratch_folder = spec.output.empty() ? std::filesystem::temp_directory_path()
                                               : std::filesystem::absolute(spec.output).parent_path();
  if (spec.table) {
    options.delimiter = spec.table->delimiter;
    options.wanted_columns = wanted_columns(*spec.table);
  }
  return options;
}

}  // namespace

JobSource::JobSource(const JobSpec& spec)
    : input(spec.input, input_options(spec)),
      rows(select_rows(input.rows(), spec.selection, spec.engine.seed)),
      task(spec.table ? make_table_task(spec, input) : make_batch_task(spec, input, rows)) {}

void require_whole_json(const Event& choice) {
  if (choice.finish == FinishReason::repetition) {
    throw Error(fmt::format("the JSON only repeated itself, and was stopped after {} tokens", choice.tokens.size()),
                ErrorKind::invalid_request, "stop_on_repetition", "repetition");
  }
  if (choice.finish != FinishReason::stop) {
    throw Error(fmt::format("the JSON was cut off by the token limit (finish_reason length) after {} tokens",
                            choice.tokens.size()),
                ErrorKind::invalid_request, "max_tokens", "length");
  }
  // A stop string can end it early too.
  parse_json(choice.text, "the model's answer", ErrorKind::invalid_request);
}

int row_thread_count() { return std::min(default_thread_count(), 12); }

std::span<const RowNumber> first_batch(std::span<const RowNumber> rows,
                                       const std::function<size_t(RowNumber)>& bytes_of) {
  constexpr size_t kBatchRows = 4096;
  constexpr size_t kBatchBytes = size_t{16} << 20;
  size_t count = 0;
  for (size_t bytes = 0; count < std::min(rows.size(), kBatchRows) && bytes < kBatchBytes; ++count) {
    bytes += bytes_of(rows[count]);
  }
  return rows.first(count);
}

}  // namespace millrace
