#include "model/config_reader.h"

#include <cmath>
#include <limits>
#include <utility>

#include "base/json.h"

namespace millrace {
namespace {

bool is_positive_float(const Json& value) {
  return value.is_number() && value.get<double>() >= std::numeric_limits<float>::min() &&
         value.get<double>() <= std::numeric_limits<float>::max();
}

}  // namespace

ConfigReader::ConfigReader(const Json& object, std::string where) : object_(object), where_(std::move(where)) {
  if (!object.is_object() && !object.is_null()) fail("{} must be an object, but is a {}", where_, object.type_name());
}

bool ConfigReader::mentions(const std::string& key) const { return object_.contains(key); }

const Json* ConfigReader::find(const std::string& key) const {
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

ConfigReader ConfigReader::child(const std::string& key) const {
  static const Json absent;
  const Json* value = find(key);
  return {value != nullptr ? *value : absent, where_ + ": " + key};
}

int ConfigReader::size(const std::string& key, std::optional<int> fallback) const {
  const int value = count(key, fallback);
  if (value == 0) reject(key, "at least 1");
  return value;
}

int ConfigReader::bounded_size(const std::string& key, int most, std::optional<int> fallback) const {
  const int value = size(key, fallback);
  if (value > most) reject(key, "at most " + std::to_string(most));
  return value;
}

int ConfigReader::count(const std::string& key, std::optional<int> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  const double whole = value != nullptr && value->is_number() ? value->get<double>() : -1;
  if (whole < 0 || whole > std::numeric_limits<int>::max() || whole != std::floor(whole)) {
    reject(key, "a whole number below 2^31");
  }
  return static_cast<int>(whole);
}

double ConfigReader::number(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !(is_positive_float(*value) || *value == 0)) reject(key, "a number of at least 0");
  return value->get<double>();
}

double ConfigReader::positive(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !is_positive_float(*value)) reject(key, "a number above 0");
  return value->get<double>();
}

bool ConfigReader::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) reject(key, "true or false");
  return value->get<bool>();
}

std::string ConfigReader::text(const std::string& key, std::optional<std::string> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *std::move(fallback);
  if (value == nullptr || !value->is_string()) reject(key, "a string");
  return value->get<std::string>();
}

std::vector<float> ConfigReader::positives(const std::string& key, int length) const {
  std::vector<float> values;
  const Json* list = find(key);
  if (list != nullptr && list->is_array() && std::cmp_equal(list->size(), length)) {
    for (const Json& value : *list) {
      if (is_positive_float(value)) values.push_back(value.get<float>());
    }
  }
  if (std::cmp_not_equal(values.size(), length))
    reject(key, "a list of " + std::to_string(length) + " numbers above 0");
  return values;
}

void ConfigReader::reject(const std::string& key, const std::string& expected) const {
  constexpr size_t kLongestQuote = 80;
  const Json* value = find(key);
  std::string found = value != nullptr ? dump_json(*value) : "missing";
  if (found.size() > kLongestQuote) found = std::string("a long ") + value->type_name();
  fail("{}: {} must be {}, but is {}", where_, key, expected, found);
}

}  // namespace millrace
