#include "backend/suite.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"

namespace millrace::testing {
namespace {

std::vector<Configuration> all_configurations() {
  std::vector<Configuration> all;
  for (const std::string& set : cpu_instruction_sets()) {
    const auto make = [set](const BackendOptions& options) { return make_cpu_backend(options, set); };
    all.push_back({"cpu_" + set, {DType::bf16, true, 3}, false, make});
    all.push_back({"cpu_" + set + "_f32", {DType::f32, true, 2}, false, make});
  }
  const auto make = [](const BackendOptions& options) { return make_cuda_backend(0, options); };
  all.push_back({"cuda_bf16", {DType::bf16, false}, true, make});
  all.push_back({"cuda_f16", {DType::f16, false}, true, make});
  all.push_back({"cuda_bf16_deterministic", {DType::bf16, true}, true, make});
  all.push_back({"cuda_f16_deterministic", {DType::f16, true}, true, make});
  return all;
}

class ConformanceTest : public ::testing::Test {
 public:
  ConformanceTest(const Configuration& configuration, void (*body)(Cases&)) : cases_(configuration), body_(body) {}

  void TestBody() override {
    if (cases_.configuration.is_gpu) {
      static const CudaProbe kProbe = probe_cuda();
      ASSERT_FALSE(kProbe.broken) << kProbe.reason;
      if (kProbe.devices == 0) GTEST_SKIP() << kProbe.reason;
    }
    body_(cases_);
    if (cases_.failed() > 0) FAIL() << cases_.failed() << " cases, listed above";
  }

 private:
  Cases cases_;
  void (*body_)(Cases&);
};

}  // namespace

void Cases::run(const std::string& name, const std::function<void()>& body) {
  const char* wanted = std::getenv("MILLRACE_CASE");
  if (wanted != nullptr && name.find(wanted) == std::string::npos) return;
  name_ = name;
  failure_.clear();
  try {
    body();
  } catch (const std::exception& error) {
    failure_ += fmt::format(" threw: {}", error.what());
  }
  if (failure_.empty()) return;
  ++failed_;
  fmt::print("WRONG {} {}:{}\n", configuration.name, name, failure_);
  std::fflush(stdout);
}

void Cases::check(std::string_view variant, const Verdict& verdict) {
  constexpr size_t kLongestLine = 300;
  if (std::getenv("MILLRACE_VERBOSE") != nullptr) fmt::print("  {}: {}: {}\n", name_, variant, verdict.text);
  if (verdict.passed || failure_.size() > kLongestLine) return;
  failure_ += failure_.empty() ? fmt::format(" {}: {}", variant, verdict.text) : fmt::format(" | {}", variant);
}

bool register_conformance_test(const char* name, void (*body)(Cases&)) {
  for (const Configuration& configuration : all_configurations()) {
    ::testing::RegisterTest(configuration.name.c_str(), name, nullptr, nullptr, __FILE__, __LINE__,
                            [=] { return new ConformanceTest(configuration, body); });
  }
  return true;
}

}  // namespace millrace::testing
