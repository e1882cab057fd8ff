// Reading the fields of a data file, with errors that name the file and the field.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace millrace {

class DataFields {
 public:
  DataFields(const Json& object, std::string_view what);  // `object` must outlive this.

  std::vector<std::string> keys() const;
  bool has(const char* key) const;  // Null counts as absent.
  const Json& object(const char* key) const;
  std::string text(const char* key) const;
  double amount(const char* key) const;  // A number that is not negative.
  double positive(const char* key) const;
  bool flag(const char* key) const;
  std::vector<std::string> texts(const char* key) const;   // Empty if absent.
  std::vector<DataFields> entries(const char* key) const;  // Likewise.

  void check_format() const;  // That "format" is 1.
  const std::string& what() const { return what_; }

 private:
  const Json& field(const char* key) const;
  [[noreturn]] void refuse(const char* key, const char* expected) const;

  const Json* object_;
  std::string what_;
};

std::string ascii_lower_case(std::string_view text);

}  // namespace millrace
