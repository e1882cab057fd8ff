#include "text/jinja/steps.h"

#include <cstdint>

#include "base/error.h"

namespace millrace::jinja {
namespace {

constexpr size_t kBytesInStep = 64;
constexpr size_t kBytesInItem = 8;
constexpr size_t kNoLimit = SIZE_MAX;

thread_local size_t allowed_steps = 0;
thread_local size_t bytes_left = kNoLimit;

}  // namespace

StepLimit::StepLimit(size_t steps) {
  allowed_steps = steps;
  bytes_left = steps * kBytesInStep;
}

StepLimit::~StepLimit() { bytes_left = kNoLimit; }

void spend_steps(size_t count) { spend_on_bytes(count * kBytesInStep); }
void spend_on_items(size_t count) { spend_on_bytes(count * kBytesInItem); }

void spend_on_bytes(size_t count) {
  if (bytes_left == kNoLimit) return;
  if (count > bytes_left) fail("it takes more than the limit of {} steps", allowed_steps);
  bytes_left -= count;
}

void spend_on_search(std::string_view text, std::string_view wanted) {
  spend_on_bytes(text.size() * (1 + wanted.size() / kBytesInStep));
}

bool is_same_text(std::string_view a, std::string_view b) {
  spend_on_bytes(kBytesInItem + (a.size() == b.size() ? a.size() : 0));
  return a == b;
}

}  // namespace millrace::jinja
