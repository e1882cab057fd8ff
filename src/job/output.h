// A job's output and errors files. They are made from the input and the stored answers, and nothing that the job did
// not write itself is ever lost to them.
#pragma once

#include <filesystem>
#include <string>

#include "job/rendering.h"

namespace millrace {

class JobOutput {
 public:
  // Throws if a path cannot be written, or if writing it would touch what the job reads.
  explicit JobOutput(const JobSpec& spec);

  bool is_file() const { return !output_.empty(); }
  const std::filesystem::path& journal_path() const { return journal_; }  // Empty if the job keeps none.
  const std::filesystem::path& errors_path() const { return errors_; }    // Empty if failed rows get no file.
  std::filesystem::perms most_open() const { return most_open_; }

  void require_unclaimed() const;  // Throws if either file holds anything.
  void require_writable() const;

  // The record of the output that is on the disk, or of which that is an edited copy. Null if there is no file.
  const OutputRecord* record_on_disk(const JournalHistory& history) const;

  // Both use `rendering` up. The first says whether the files are exactly what the second would make.
  bool is_current(const JobSource& source, Rendering& rendering, const JournalHistory& history) const;
  void write(const JobSource& source, Rendering& rendering, AnswerStore& store) const;

 private:
  OutputFacts render(const JobSource& source, Rendering& rendering, const ByteSink& output,
                     const ByteSink& errors) const;

  std::filesystem::path output_;
  std::filesystem::path errors_;
  std::filesystem::path journal_;
  std::filesystem::perms most_open_;
};

// Throws unless a file can be made there. Follows a link, since renaming onto it would leave its target stale.
std::filesystem::path writable_path(const std::filesystem::path& path);

std::filesystem::path journal_path_of(const std::filesystem::path& output);
std::filesystem::path default_errors_path(const std::filesystem::path& output);

// In hex. An absent file counts as an empty one.
std::string digest_of_file(const std::filesystem::path& path);

}  // namespace millrace
