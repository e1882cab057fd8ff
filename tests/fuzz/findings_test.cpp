// Inputs that once got past a parser, one for each kind of fault.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "fuzz/target.h"
#include "support/support.h"

namespace millrace::fuzz {
namespace {

// The first of the target's seeds that holds `from`, with `to` in its place.
struct Finding {
  std::string_view target;
  std::string_view from;
  std::string_view to;
  std::string_view refusal;  // Empty if it is to be accepted.
};

constexpr Finding kFindings[] = {
    {"config", R"("factors": [1, 8])", R"("factors": [1, 2e-38], "rope_theta": 1e-30)", "not finite"},
    {"http", R"("purpose": "batch", )", "", ""},
    {"http", R"("sequence": 0)", R"("sequence": 9223372036854775807)", ""},
    {"journal", R"("input_rows":3)", R"("input_rows":2000000000)", ""},
    {"journal", R"("input_rows":3)", R"("input_rows":1e300)", ""},
    {"journal", "@JOB@", "[]", ""},
    {"journal", R"({"id":"cmpl-","choices":[]})", "{}", ""},
    {"journal", R"({"message":"m",)", "{", ""},
    {"schema", R"("type": "object")", R"("type": {"a": "object"})", "#/type"},
    {"tokenizer", R"("id": 9)", R"("id": 1e300)", "not a token's id"},
    {"tokenizer", R"("ids": [0])", R"("ids": [4294967298])", "not a token's id"},
    {"tokenizer", R"("eos_token_id": [1, 2])", R"("eos_token_id": 4294967298)", "not a token's id"},
    {"tokenizer", R"("eos_token_id": [1, 2])", R"("model_type": {"content": 1})", "not a string"},
    {"tokenizer", R"( ?\\p{L}+|)", R"((?:.?|.?|.?|.?|.?){30}(*FAIL)|)", "cannot split"},
};

TEST(Findings, StayFixed) {
  for (const Finding& finding : kFindings) {
    SCOPED_TRACE(fmt::format("{}: {}", finding.target, finding.to));
    const Target& target = *std::ranges::find(targets(), finding.target, &Target::name);
    const std::vector<std::string> seeds = target.seeds();
    const auto seed =
        std::ranges::find_if(seeds, [&](const auto& text) { return text.find(finding.from) != text.npos; });
    ASSERT_NE(seed, seeds.end());
    const std::string input = std::string(*seed).replace(seed->find(finding.from), finding.from.size(), finding.to);
    if (finding.refusal.empty()) {
      EXPECT_NO_THROW(target.run(input));
    } else {
      EXPECT_TRUE(testing::fails_with([&] { target.run(input); }, finding.refusal));
    }
  }
}

}  // namespace
}  // namespace millrace::fuzz
