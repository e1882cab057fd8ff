// A job's output and errors files. They are made from the input and the journal, in input order, and nothing that
// the job did not write itself is ever replaced.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "job/journal.h"
#include "job/summary.h"
#include "job/task.h"

namespace millrace {

class JobOutput {
 public:
  // Throws if a path cannot be written, or if writing it would touch the input.
  explicit JobOutput(const JobSpec& spec);

  const std::filesystem::path& path() const { return output_; }
  const std::filesystem::path& errors_path() const { return errors_; }  // Empty if failed rows get no file.

  // Throws if either file holds something that `journal` does not know of.
  void require_unclaimed(const Journal& journal) const;
  void remove() const;

  // Whether the files on the disk are exactly what `write` would make, and the journal knows it. If so, returns
  // the grades. Changes nothing.
  std::optional<Grades> check(const JobSource& source, const Journal& journal) const;

  // Writes the rows that are finished.
  Grades write(const JobSource& source, Journal& journal) const;

 private:
  struct Rendition;
  Rendition render(const JobSource& source, const Journal& journal,
                   const std::function<void(const RenderedRow&)>& emit) const;

  std::filesystem::path output_;
  std::filesystem::path errors_;
  bool is_parquet_;
  bool has_embeddings_;
  bool keeps_formulas_;
};

// Throws unless a file can be made there. Follows a link, since renaming onto it would leave its target stale.
std::filesystem::path writable_path(const std::filesystem::path& path);

std::filesystem::path default_errors_path(const std::filesystem::path& output);

// In hex. An absent file counts as an empty one.
std::string digest_of_file(const std::filesystem::path& path);

}  // namespace millrace
