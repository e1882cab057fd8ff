// Job files: several named columns, in YAML. docs/job-files.md describes them.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "job/spec.h"
#include "settings/flags.h"

namespace millrace {

struct JobFileContext {
  Flags& command;  // Those of its flags that were given come before the file's defaults. It takes the keys about files.
  std::string model;
  bool takes_engine_flags = true;  // Otherwise the command's engine flags are its own affair, and a model is optional.
  bool is_literal = false;         // As in QuestionSettings.
};

// Adds the columns to `spec`. Throws a usage error, with the line, for any mistake that shows without the input.
void read_job_file(const std::filesystem::path& path, const JobFileContext& context, JobSpec& spec);

}  // namespace millrace
