#include "catalogue/fields.h"

#include <algorithm>

#include "base/json.h"

namespace millrace {
namespace {

constexpr double kLargestAmount = 1e15;

}  // namespace

DataFields::DataFields(const Json& object, std::string_view what) : object_(&object), what_(what) {
  if (!object.is_object()) fail("{} must be a JSON object", what);
}

const Json& DataFields::field(const char* key) const {
  if (!has(key)) fail("{} has no \"{}\"", what_, key);
  return *object_->find(key);
}

void DataFields::refuse(const char* key, const char* expected) const {
  fail("\"{}\" of {} must be {}", key, what_, expected);
}

std::vector<std::string> DataFields::keys() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : object_->items()) names.push_back(name);
  return names;
}

bool DataFields::has(const char* key) const {
  const auto found = object_->find(key);
  return found != object_->end() && !found->is_null();
}

const Json& DataFields::object(const char* key) const {
  if (!field(key).is_object()) refuse(key, "an object");
  return field(key);
}

std::string DataFields::text(const char* key) const {
  if (!field(key).is_string()) refuse(key, "a string");
  return field(key).get<std::string>();
}

double DataFields::amount(const char* key) const {
  const double value = field(key).is_number() ? field(key).get<double>() : -1;
  if (value < 0 || value > kLargestAmount) refuse(key, "a number from 0 to 1e15");
  return value;
}

double DataFields::positive(const char* key) const {
  if (amount(key) == 0) refuse(key, "above 0");
  return amount(key);
}

bool DataFields::flag(const char* key) const {
  if (!field(key).is_boolean()) refuse(key, "true or false");
  return field(key).get<bool>();
}

std::vector<std::string> DataFields::texts(const char* key) const {
  std::vector<std::string> values;
  if (!has(key)) return values;
  if (!field(key).is_array()) refuse(key, "a list of strings");
  for (const Json& value : field(key)) {
    if (!value.is_string()) refuse(key, "a list of strings");
    values.push_back(value.get<std::string>());
  }
  return values;
}

std::vector<DataFields> DataFields::entries(const char* key) const {
  std::vector<DataFields> values;
  if (!has(key)) return values;
  if (!field(key).is_array()) refuse(key, "a list");
  for (const Json& value : field(key)) {
    values.emplace_back(value, std::string(key) + "[" + std::to_string(values.size()) + "] in " + what_);
  }
  return values;
}

void DataFields::check_format() const {
  if (amount("format") != 1) fail("{} has format {}, and this version reads format 1", what_, amount("format"));
}

std::string ascii_lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter;
  });
  return lower;
}

}  // namespace millrace
