// A Jinja template, run as transformers runs chat templates: in a sandbox, with trim_blocks, lstrip_blocks, loop
// controls, tojson, raise_exception and strftime_now. The output remembers which bytes came from the user.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "text/jinja/value.h"

namespace millrace::jinja {

class Template {
 public:
  // Throws, with the line, if the source is malformed.
  explicit Template(std::string_view source);

  // Thread-safe. Of variables with one name the first counts. `now` is the wall clock in seconds since 1970.
  // Throws Error (invalid_request) if the template fails, raises an exception or passes a limit.
  MarkedText render(const Dict& variables, int64_t now, size_t max_steps = kMaxSteps) const;

  // Whether the template names this variable anywhere.
  bool mentions(std::string_view variable) const;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace millrace::jinja
