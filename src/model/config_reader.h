// Typed access to a JSON config, with errors that name the file and the key. A null value counts as absent.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace millrace {

class ConfigReader {
 public:
  // `object` may be null, for a file that is absent, and must outlive the reader.
  ConfigReader(const Json& object, std::string where);

  const std::string& where() const { return where_; }

  bool mentions(const std::string& key) const;     // Also as null.
  const Json* find(const std::string& key) const;  // Null if absent.
  ConfigReader child(const std::string& key) const;

  // Without a fallback the key must be there.
  int size(const std::string& key, std::optional<int> fallback = {}) const;  // From 1 up.
  // The bound lies far above any real model. It keeps a damaged config from overflowing a product or an allocation.
  int bounded_size(const std::string& key, int most, std::optional<int> fallback = {}) const;
  int count(const std::string& key, std::optional<int> fallback = {}) const;           // From 0 up.
  double number(const std::string& key, std::optional<double> fallback = {}) const;    // From 0 up.
  double positive(const std::string& key, std::optional<double> fallback = {}) const;  // Above 0.
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  std::vector<float> positives(const std::string& key, int length) const;

  [[noreturn]] void reject(const std::string& key, const std::string& expected) const;

 private:
  const Json& object_;
  std::string where_;
};

}  // namespace millrace
