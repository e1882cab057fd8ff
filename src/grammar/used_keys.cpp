#include "grammar/used_keys.h"

#include <algorithm>
#include <utility>

namespace millrace::grammar {

bool UsedKeys::read(std::string_view bytes) {
  bool is_new = true;
  for (const char byte : bytes) {
    if (expects_key_) opening_ += byte;
    if (is_in_string_) {
      is_new &= read_in_string(byte);
    } else if (byte == '"') {
      is_in_string_ = true;
    } else if (byte == '{' || byte == '[' || (byte == ',' && !open_.empty())) {
      if (byte != ',') open_.push_back({byte == '{'});
      expects_key_ = open_.back().is_object;
      opening_ = byte == ',' ? "," : ", ";
    } else if ((byte == '}' || byte == ']') && !open_.empty()) {
      count_ -= open_.back().keys.size();
      open_.pop_back();
      expects_key_ = false;
    }
  }
  return is_new;
}

bool UsedKeys::read_in_string(char byte) {
  if (std::exchange(is_escaped_, false)) return true;
  is_escaped_ = byte == '\\';
  is_in_string_ = byte != '"';
  if (is_in_string_ || !std::exchange(expects_key_, false)) return true;
  std::vector<std::string>& keys = open_.back().keys;
  const bool is_new = std::ranges::count(keys, opening_) == 0;
  keys.push_back(opening_);
  ++count_;
  return is_new;
}

std::vector<std::string> UsedKeys::repeats() const {
  std::vector<std::string> rests;
  if (open_.empty() || (is_in_string_ && !expects_key_)) return rests;
  const std::string_view so_far = expects_key_ ? opening_ : std::string_view();
  for (const std::string& key : open_.back().keys) {
    if (key.starts_with(so_far)) rests.push_back(key.substr(so_far.size()));
  }
  return rests;
}

}  // namespace millrace::grammar
