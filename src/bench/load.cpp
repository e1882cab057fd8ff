#include "bench/load.h"

#include <charconv>
#include <string_view>

#include "base/error.h"

namespace millrace {

Load parse_workload(const std::string& text, Load load) {
  std::string_view rest = text;
  bool valid = true;
  const auto number = [&] {
    int value = 0;
    const char* end = std::from_chars(rest.data(), rest.data() + rest.size(), value).ptr;
    rest.remove_prefix(end - rest.data());
    valid = valid && value > 0 && value < 1 << 30;
    return valid ? value : 0;
  };
  const auto skip = [&rest](char mark) {
    const bool found = rest.starts_with(mark);
    if (found) rest.remove_prefix(1);
    return found;
  };

  load.input_len = number();
  if (skip('+')) {
    load.shared_prefix_len = load.input_len;
    load.input_len += number();
  }
  valid = valid && skip('/');
  load.output_len = number();
  if (skip('x')) load.num_prompts = number();
  if (skip('@')) load.concurrency = number();
  if (!valid || !rest.empty()) {
    fail_usage("--workload: expected [SHARED+]IN/OUT[xPROMPTS][@CONCURRENCY], as in 128/128x4096, got \"{}\"", text);
  }
  return load;
}

void check_load(const Load& load) {
  if (load.shared_prefix_len > load.input_len) {
    fail_usage("the input length ({}) includes the shared prefix ({}), so it cannot be shorter", load.input_len,
               load.shared_prefix_len);
  }
  if (load.duration > 0 && load.concurrency == 0 && load.request_rate == 0) {
    fail_usage("--duration needs --concurrency or --request-rate: without them, everything is sent at once");
  }
}

}  // namespace millrace
