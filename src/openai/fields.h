// Typed access to a request object that remembers what was read, so that no parameter can be ignored by accident.
// Null counts as absent. Every failure is an Error (invalid_request) that names the field and never quotes its text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace millrace {

class Fields {
 public:
  // `path` is where the object lies in the body, as in "response_format"; empty for the body itself.
  explicit Fields(const Json& object, std::string path = {});

  const Json* any(std::string_view name);
  const Json& required(std::string_view name);
  const Json* object(std::string_view name);
  const Json* array(std::string_view name);
  const std::string* string(std::string_view name);
  std::optional<bool> boolean(std::string_view name);
  std::optional<int> integer(std::string_view name, int low, int high);
  std::optional<float> number(std::string_view name, double low, double high);

  // For a feature that is not offered: accepts only the value that switches it off, written as JSON.
  void only(std::string_view name, std::string_view neutral);

  void refuse_unread() const;

  [[noreturn]] void refuse(std::string_view name, std::string_view problem) const;

 private:
  const Json& object_;
  std::string path_;
  std::vector<bool> read_;
};

}  // namespace millrace
