#include "job/spec.h"

#include <algorithm>
#include <cctype>

namespace millrace {

void at_key(const ColumnSpec& column, const std::string& key, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (column.places.empty()) throw;
    // The message speaks of flags, which a job file spells as keys. The first that it has is the one at fault.
    std::string message = error.what();
    auto place = key.empty() ? column.places.end() : column.places.find(key);
    for (size_t at = 0; (at = message.find("--", at)) != std::string::npos;) {
      const size_t end = std::min(message.size(), message.find_first_not_of("abcdefghijklmnopqrstuvwxyz-", at + 2));
      std::string name = message.substr(at + 2, end - at - 2);
      std::ranges::replace(name, '-', '_');
      if (place == column.places.end() && !name.empty()) place = column.places.find(name);
      message.replace(at, end - at, name.empty() ? "--" : name);
      at += std::max<size_t>(name.size(), 2);
    }
    fail_usage("{}: {}", place != column.places.end() ? place->second : column.places.at(""), message);
  }
}

}  // namespace millrace
