// Counts the work of a rendering. A template comes with the model, so it must not be able to take a thread or the
// machine's memory. The operations on values pay as they go, since a single filter can do any amount of work.
#pragma once

#include <cstddef>
#include <string_view>

namespace millrace::jinja {

inline constexpr size_t kMaxSteps = 10'000'000;

// While one exists, the functions below throw on its thread once the limit is passed. Without one they count nothing.
class StepLimit {
 public:
  explicit StepLimit(size_t steps);
  ~StepLimit();
  StepLimit(const StepLimit&) = delete;
  StepLimit& operator=(const StepLimit&) = delete;
};

void spend_steps(size_t count);     // Nodes of the syntax that are run, and values and elements that are made.
void spend_on_items(size_t count);  // Elements or characters that are gone through: 8 are a step.
void spend_on_bytes(size_t count);  // Bytes that are copied or compared: 64 are a step.

// A search may compare much of `wanted` at each place in `text`.
void spend_on_search(std::string_view text, std::string_view wanted);

// Compares, and pays for it.
bool is_same_text(std::string_view a, std::string_view b);

}  // namespace millrace::jinja
