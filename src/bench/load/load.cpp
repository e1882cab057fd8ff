#include "bench/load/load.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "base/error.h"

namespace millrace {
namespace {

struct BuiltInWorkload {
  std::string_view name;
  std::string_view lengths;  // Instructions that all rows share + a row's own text / the answer.
};

constexpr BuiltInWorkload kBuiltInWorkloads[] = {{"classification", "1024+64/1"},
                                                 {"extraction", "256+512/96"},
                                                 {"summarisation", "64+2048/192"},
                                                 {"summarization", "64+2048/192"}};

}  // namespace

bool is_built_in_workload(const std::string& name) {
  return std::ranges::count(kBuiltInWorkloads, name, &BuiltInWorkload::name) > 0;
}

Load parse_workload(const std::string& text, Load load) {
  std::string shape = text;
  for (const auto& [name, lengths] : kBuiltInWorkloads) {
    const std::string after = text.substr(std::min(name.size(), text.size()), 1);
    if (!text.starts_with(name) || !(after.empty() || after == "x" || after == "@")) continue;
    load.name = name;
    shape = std::string(lengths).append(text, name.size());
  }
  std::string_view rest = shape;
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
    fail_usage(
        "--workload: expected [SHARED+]IN/OUT[xPROMPTS][@CONCURRENCY], as in 128/128x4096, or classification, "
        "extraction or summarisation in place of the lengths; got \"{}\"",
        text);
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
