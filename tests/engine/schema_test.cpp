// Generation under a schema. Which texts a schema allows is for tests/grammar.
#include "grammar/grammar.h"

#include "base/json.h"
#include "tiny_engine.h"

namespace millrace::testing {
namespace {

constexpr std::string_view kVerdictSchema = R"({"type": "object", "required": ["a_rather_long_key", "fine"],
    "properties": {"a_rather_long_key": {"enum": ["left", "right"]}, "fine": {"type": "boolean"}}})";
constexpr std::string_view kListSchema =
    R"({"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3})";

Request constrained(const TinyEngine& tiny, std::string_view schema, int number = 0) {
  Request request = generation(std::string(1 + number % 20, 'q'), 70);
  request.number = number;
  task(request).sampling.temperature = 1;
  task(request).grammar =
      std::make_shared<const Grammar>(Constraint{.source = std::string(schema)}, tiny.engine->text());
  return request;
}

TEST(Schemas, HoldForEveryRowUnderPreemption) {
  TinyEngine roomy;
  TinyEngine crowded({.is_gpu = true, .pages = 6, .step_tokens = 20, .options = {.workload = Workload::interactive}});
  std::vector<Request> requests;
  for (int i = 0; i < 12; ++i) {
    task(requests.emplace_back(constrained(roomy, i % 2 == 0 ? kVerdictSchema : kListSchema, i))).n = 1 + i % 3;
  }
  const auto expected = roomy.run_all(requests);
  const auto actual = crowded.run_all(requests);
  EXPECT_GT(crowded.engine->stats().preemptions, 0);
  for (size_t i = 0; i < requests.size(); ++i) {
    const Event& event = actual[i].back();
    ASSERT_EQ(event.finish, FinishReason::stop) << event.text;
    EXPECT_EQ(fingerprint(event), fingerprint(expected[i].back()));
    const Json value = parse_json(event.text, "output");
    EXPECT_TRUE(i % 2 == 0 ? value.at("fine").is_boolean() : value.at(1).is_boolean());
  }
}

TEST(Schemas, ForcedTextTakesOneStepAndLogprobsDoNotChangeIt) {
  TinyEngine tiny({.is_gpu = true});
  Request request = constrained(tiny, kVerdictSchema);
  const Event plain = tiny.run(request);
  EXPECT_LT(tiny.engine->stats().steps, std::ssize(plain.tokens) - 15);
  task(request).logprobs = 1;
  const Event scored = tiny.run(request);
  EXPECT_EQ(scored.tokens, plain.tokens);
  EXPECT_EQ(scored.logprobs.size(), scored.tokens.size());
}

TEST(Schemas, ADocumentThatIsCutOffNeverLooksFinished) {
  TinyEngine tiny;
  Request request = constrained(tiny, kVerdictSchema);
  task(request).stop = {"long"};
  EXPECT_EQ(tiny.run(request).finish, FinishReason::error);
  task(request).max_tokens = 3;
  const Event event = tiny.run(request);
  EXPECT_EQ(event.finish, FinishReason::length);
  EXPECT_EQ(event.tokens.size(), 3U);
}

}  // namespace
}  // namespace millrace::testing
