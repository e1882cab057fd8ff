// What differs between a batch file and a table: how a row becomes requests, and how its answer is written.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/result.h"
#include "job/spec.h"
#include "openai/call.h"
#include "openai/call_result.h"
#include "table/input.h"

namespace millrace {

class EngineView;

// What can be said of a row without a tokenizer, for planning.
struct RowSketch {
  std::string text;            // Rows whose texts start alike have prompts that start alike.
  std::optional<Digest> twin;  // Set if the result follows from the row's content: equal for equal results.
  int max_tokens = 0;
  bool is_limit_usual = false;  // Nobody asked for `max_tokens`, so the context may lower it.
  int choices = 1;
  bool is_blank = false;            // It puts nothing of its own into the prompt.
  std::vector<std::string> values;  // Of a table: one for each of the prompt's placeholders.
};

struct PreparedRow {
  Call call;
  bool truncated = false;
};

// What a row adds to the job's files.
struct RenderedRow {
  std::string output;
  std::string errors;
  enum class Grade : uint8_t { none, right, wrong, unknown_label } grade = Grade::none;  // Against --gold.
};

// Const members are safe on any thread. Those that take a row throw Error (invalid_request) if it is to fail alone.
class JobTask {
 public:
  virtual ~JobTask() = default;

  virtual RowSketch sketch(RowNumber row) const = 0;
  virtual std::vector<size_t> shortened_values() const { return {}; }  // Those of a sketch that --truncate may cut.

  // Precedes the next two. Throws for what would fail every row, such as a schema that cannot be enforced.
  virtual void bind(const EngineView& engine, const JobStamp& stamp) = 0;
  virtual PreparedRow prepare(RowNumber row) const = 0;
  virtual RowResult conclude(const PreparedRow& row, const CallResult& answer) const = 0;

  // A result leaves out the row's number, id and line, so that twins can share it. `render` adds them.
  virtual RowResult reject(const Error& error) const = 0;

  virtual std::string header() const = 0;
  virtual RenderedRow render(RowNumber row, const RowResult& result) const = 0;
};

// An input, the rows of it that the job covers, and the task. It checks all that can be checked without the model.
struct JobSource {
  explicit JobSource(const JobSpec& spec);
  JobSource(JobSource&&) = delete;  // The task refers to the input.

  Input input;
  std::vector<RowNumber> rows;
  std::unique_ptr<JobTask> task;
};

// Throws Error (invalid_request), with the code "length" if it met the token limit, unless the choice is whole JSON.
void require_whole_json(const Event& choice);

// For reading and writing rows while the engine is not running.
int row_thread_count();

// The first of `rows`: as many as are worth sharing among threads, and as few as fit in a little memory.
std::span<const RowNumber> first_batch(std::span<const RowNumber> rows,
                                       const std::function<size_t(RowNumber)>& bytes_of);

}  // namespace millrace
