// A child process that runs the Python package's _helper module, for what only Python libraries do: Parquet and Ray.
// The package's `millrace` command names its interpreter in MILLRACE_PYTHON.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"

namespace millrace {

// Throws unless there is an interpreter. The message starts with `need` and says how to install `extra`.
void require_python(std::string_view need, std::string_view extra);

class PythonHelper {
 public:
  // The helper reads `files` from their start.
  PythonHelper(const std::string& action, const std::vector<const File*>& files,
               const std::filesystem::path& scratch_folder);
  ~PythonHelper();  // Ends the process if it still runs.
  PythonHelper(const PythonHelper&) = delete;
  PythonHelper& operator=(const PythonHelper&) = delete;

  // More of its output: empty if none came for a tenth of a second, and nothing at the end. Throws if it failed.
  // It is valid until the next call.
  std::optional<std::string_view> read();
  void read_all(const std::function<void(std::string_view)>& consume);

 private:
  int wait_for_exit();

  File complaint_;  // Where it writes why it failed.
  std::string buffer_;
  int output_ = -1;
  pid_t process_ = 0;
};

using ByteSource = std::function<void(const ByteSink&)>;

// Runs a helper whose first file is a pipe, into which `source` writes on a thread of its own.
void pipe_through_python(const std::string& action, const ByteSource& source, std::vector<const File*> files,
                         const std::filesystem::path& scratch_folder, const ByteSink& sink);

}  // namespace millrace
