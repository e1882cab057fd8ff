// What tests of every layer need: scratch folders, optional reference data, and a check on errors.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

namespace millrace::testing {

// A fresh folder, removed with its contents at the end of the scope.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

// `relative` under $MILLRACE_TEST_DATA, if that is set and holds it. Tests skip, saying so, when it does not.
std::optional<std::filesystem::path> test_data(const std::string& relative);

// Succeeds if `action` throws an Error whose message contains `fragment`.
::testing::AssertionResult fails_with(const std::function<void()>& action, std::string_view fragment);

}  // namespace millrace::testing
