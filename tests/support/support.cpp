#include "support/support.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace millrace::testing {

TempDir::TempDir() {
  std::string pattern = (std::filesystem::temp_directory_path() / "millrace-XXXXXX").string();
  MILLRACE_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::write(const std::string& name, std::string_view contents) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

std::optional<std::filesystem::path> test_data(const std::string& relative) {
  const char* root = std::getenv("MILLRACE_TEST_DATA");
  if (root == nullptr) return std::nullopt;
  std::filesystem::path path = std::filesystem::path(root) / relative;
  if (!std::filesystem::exists(path)) return std::nullopt;
  return path;
}

::testing::AssertionResult fails_with(const std::function<void()>& action, std::string_view fragment) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(fragment) != std::string_view::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message lacks \"" << fragment << "\": " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace millrace::testing
