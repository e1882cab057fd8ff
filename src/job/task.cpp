#include "job/task.h"

#include <utility>

#include "job/tasks/batch_task.h"
#include "job/tasks/table_task.h"

namespace millrace {

std::optional<Answer> Trail::consult(Need need) {
  std::optional<StoredAnswer> stored = store != nullptr ? store->find(need.key, lookup) : std::nullopt;
  if (!stored) {
    needs.push_back(std::move(need));
    return std::nullopt;
  }
  uses.push_back({stored->offset, !stored->answer.error});
  return std::move(stored->answer);
}

Grades& Grades::operator+=(const Grades& other) {
  right += other.right;
  graded += other.graded;
  unknown_labels += other.unknown_labels;
  return *this;
}

std::unique_ptr<JobTask> make_task(const JobSpec& spec, const Input& input, RowNumber end) {
  return spec.is_table() ? make_table_task(spec, input, end) : make_batch_task(spec, input, end);
}

}  // namespace millrace
