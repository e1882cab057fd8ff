#include "openai/fields.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "base/json.h"

namespace millrace {

Fields::Fields(const Json& object, std::string path) : object_(object), path_(std::move(path)) {
  if (!object.is_object()) {
    fail_request(path_, "{} must be a JSON object (it is of type {})", path_.empty() ? "the body" : path_,
                 object.type_name());
  }
  read_.resize(object.size());
}

const Json* Fields::any(std::string_view name) {
  size_t index = 0;
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (key == name) {
      read_[index] = true;
      return value.is_null() ? nullptr : &value;
    }
    ++index;
  }
  return nullptr;
}

const Json& Fields::required(std::string_view name) {
  const Json* value = any(name);
  if (value == nullptr) refuse(name, "is required");
  return *value;
}

const Json* Fields::object(std::string_view name) {
  const Json* value = any(name);
  if (value != nullptr && !value->is_object()) refuse(name, "must be an object");
  return value;
}

const Json* Fields::array(std::string_view name) {
  const Json* value = any(name);
  if (value != nullptr && !value->is_array()) refuse(name, "must be an array");
  return value;
}

const std::string* Fields::string(std::string_view name) {
  const Json* value = any(name);
  if (value == nullptr) return nullptr;
  if (!value->is_string()) refuse(name, "must be a string");
  return &value->get_ref<const std::string&>();
}

std::optional<bool> Fields::boolean(std::string_view name) {
  const Json* value = any(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(name, "must be true or false");
  return value->get<bool>();
}

std::optional<int> Fields::integer(std::string_view name, int low, int high) {
  const Json* value = any(name);
  if (value == nullptr) return std::nullopt;
  // Data frames write 16 as 16.0.
  const double number = value->is_number() ? value->get<double>() : std::nan("");
  if (number != std::floor(number)) refuse(name, "must be an integer");
  if (number < low || number > high) refuse(name, fmt::format("must be from {} to {}, not {}", low, high, number));
  return static_cast<int>(number);
}

std::optional<float> Fields::number(std::string_view name, double low, double high) {
  const Json* value = any(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number()) refuse(name, "must be a number");
  const auto number = value->get<double>();
  if (number < low || number > high) refuse(name, fmt::format("must be from {} to {}, not {}", low, high, number));
  return static_cast<float>(number);
}

void Fields::only(std::string_view name, std::string_view neutral) {
  const Json* value = any(name);
  if (value != nullptr && *value != parse_json(neutral, name)) {
    refuse(name, fmt::format("is not supported: leave it out or set it to {}", neutral));
  }
}

void Fields::refuse_unread() const {
  size_t index = 0;
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (!read_[index++] && !value.is_null())
      refuse(std::string_view(key).substr(0, 64), "is not a supported parameter");
  }
}

void Fields::refuse(std::string_view name, std::string_view problem) const {
  const std::string param = path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name);
  fail_request(param, "'{}' {}", param, problem);
}

}  // namespace millrace
