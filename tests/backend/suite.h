// Registers each conformance test once for every back end configuration, as in "cuda_bf16.LinearLayouts".
//
// A test is a list of cases. A case that fails prints one line, and the next case still runs. Two environment
// variables help with debugging: MILLRACE_CASE runs only the cases whose names contain it, and MILLRACE_VERBOSE
// prints how close every check came to its limit.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "backend/device.h"
#include "backend/matrix.h"

namespace millrace::testing {

class Cases {
 public:
  explicit Cases(Configuration configuration) : configuration(std::move(configuration)) {}

  void run(const std::string& name, const std::function<void()>& body);

  // Within a case: the first failure is described, and later ones are only named.
  void check(std::string_view variant, const Verdict& verdict);
  void check(std::string_view claim, bool holds) { check(claim, {holds, holds ? "holds" : "does not hold"}); }

  int failed() const { return failed_; }

  const Configuration configuration;

 private:
  std::string name_;
  std::string failure_;
  int failed_ = 0;
};

bool register_conformance_test(const char* name, void (*body)(Cases&));

}  // namespace millrace::testing

#define CONFORMANCE_TEST(Name)                                                         \
  void test_##Name(Cases& cases);                                                      \
  [[maybe_unused]] const bool k##Name = register_conformance_test(#Name, test_##Name); \
  void test_##Name(Cases& cases)
