// JSON Schema and its patterns. Random walks through the masks must never be stuck, and must end in valid documents.
#include <algorithm>

#include "base/json.h"
#include "fuzz/target.h"
#include "grammar/describe.h"
#include "grammar/grammar.h"
#include "support/byte_tokenizer.h"
#include "text/text_model.h"

namespace millrace::fuzz {
namespace {

constexpr Token kSchemaStopToken = 256;

std::shared_ptr<const TextModel> schema_text_model() {
  static const auto kModel = [] {
    const std::string files =
        part("tokenizer_config.json", R"({"eos_token": "<|end|>"})") +
        part("tokenizer.json", testing::byte_tokenizer({R"(\":Ġ\")", R"(\",Ġ\")", R"(\"})", "],", "}]", "Ġtrue", "Ã©",
                                                        "abc", "00", ".5", "1,Ġ2,Ġ3", R"(\\u00)", R"(\\n)"}));
    return std::make_shared<const TextModel>([&](const std::string& name) { return Parts(files).file(name); });
  }();
  return kModel;
}

// Leans towards the tokens that close something, so that most walks come to an end.
Token pick_token(const std::vector<Token>& allowed, Dice& dice) {
  const Token closer = dice.pick(std::array<Token, 6>{'"', '"', ',', ']', '}', kSchemaStopToken});
  return dice.below(3) > 0 && std::ranges::count(allowed, closer) > 0 ? closer : dice.pick(allowed);
}

// Nothing if the document is still open after many tokens.
std::optional<std::string> walk_masks(const std::shared_ptr<const Grammar>& grammar, Dice& dice) {
  const Tokenizer& tokenizer = schema_text_model()->tokenizer();
  GrammarMatcher matcher(grammar);
  std::string text;
  for (int step = 0; step < 80; ++step) {
    if (matcher.is_complete()) return text;
    const std::span<const uint32_t> mask = matcher.mask(tokenizer.size());
    const auto allows = [&](Token token) { return (mask[token / 32] >> token % 32 & 1) != 0; };
    std::vector<Token> allowed;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      if (allows(token)) allowed.push_back(token);
    }
    require(!allowed.empty(), "some token can follow " + text);
    const auto other = static_cast<Token>(dice.below(tokenizer.size()));
    require(allows(other) || !matcher.accept(other), "a token that the mask forbids is refused");

    const std::span<const Token> forced = matcher.forced_tokens();
    std::vector<Token> tokens(forced.begin(), forced.end());
    if (tokens.empty() || dice.below(8) == 0) tokens = {pick_token(allowed, dice)};
    for (const Token token : tokens) {
      require(matcher.accept(token), "a token that is allowed or forced is accepted");
      if (token == kSchemaStopToken) return text;
      text += tokenizer.bytes(token);
    }
  }
  return std::nullopt;
}

void run_schema(std::string_view input) {
  // Input that is not an object is a pattern, which then needs no escapes.
  const Json schema = input.starts_with('{') ? parse_json(input, "the schema")
                                             : parse_json(dump_json({{"pattern", input}}), "the pattern");
  const auto grammar = std::make_shared<const Grammar>(Constraint{.source = dump_json(schema)}, schema_text_model());
  succeeds([&] { describe_schema(schema); });
  Dice dice(input);
  for (int walk = 0; walk < 3; ++walk) {
    const std::optional<std::string> text = walk_masks(grammar, dice);
    // PCRE2's \v is a class, and it reads {,n} and blanks in braces as counts.
    const auto has = [&](const char* part) { return input.find(part) != input.npos; };
    if (!text || !succeeds([&] { grammar->require_valid(*text); }) || has("\\v") || has("{,") ||
        (!input.starts_with('{') && has("{") && (has(" ") || has("\t"))))
      continue;
    try {
      SchemaCheck(schema).require_valid(*text);
    } catch (const Error& error) {
      const std::string_view message = error.what();
      require(message.ends_with("to check") || message.ends_with("without end"), *text + " meets the schema");
    }
  }
}

std::vector<std::string> schema_seeds() {
  return {
      R"({"type": "object", "properties": {"a": {"type": ["string", "null"], "minLength": 1, "maxLength": 3},
          "b": {"enum": [1, "x", [true], {"c": 2.5}]}, "é\n": {"const": "k"}}, "required": ["b"], "maxProperties": 4,
          "additionalProperties": {"type": "boolean"}})",
      R"({"type": "array", "prefixItems": [{"type": "integer", "minimum": -12, "exclusiveMaximum": 250, "multipleOf": 3}],
          "items": {"type": "number", "exclusiveMinimum": 0.25, "maximum": 1e3}, "minItems": 1, "maxItems": 3})",
      R"({"items": {"enum": ["a", "b", 1, 1.0], "maxLength": 1}, "uniqueItems": true, "minItems": 2})",
      R"({"items": [{"type": "number"}, true], "additionalItems": false})",
      R"({"minimum": 0.5, "maximum": 7, "exclusiveMaximum": true, "multipleOf": 0.25})",
      R"({"$defs": {"n": {"anyOf": [{"type": "null"}, {"properties": {"l": {"$ref": "#/$defs/n"}, "r": {"$ref": "#"}},
          "required": ["l"]}]}}, "allOf": [{"$ref": "#/$defs/n"}, {"title": "t"}]})",
      R"({"oneOf": [{"type": "object", "properties": {"k": {"const": 1}}},
          {"type": "object", "properties": {"k": {"const": 2}}}, {"type": "string", "pattern": "^a"}]})",
      R"({"patternProperties": {"^[a-c]{2}$": {"type": "integer"}}, "minProperties": 1, "maxProperties": 2})",
      R"({"propertyNames": {"enum": ["p", "q"]}, "additionalProperties": {"type": "string", "format": "ipv4"}})",
      R"({"properties": {"a": {"type": "integer", "nullable": true}, "x1": {"not": {"const": 1}}}, "dependencies": {"a": ["b"]},
          "patternProperties": {"^x": {"type": "number", "minimum": 1e-8, "maximum": 25}, "y": true}, "additionalProperties": true,
          "if": {"required": ["a"]}, "then": {"$anchor": "t", "minProperties": 2}, "unevaluatedProperties": {"$ref": "#t"}})",
      R"({"type": "array", "contains": {"oneOf": [{"multipleOf": 0.01}, {"type": "integer"}]}, "uniqueItems": true})",
      R"((?i)\bab(?<!c)(?s:.)\B)",
      R"({"type": "string", "pattern": "^(ab|c)+$", "minLength": 3, "maxLength": 5})",
      R"(^(?=.*\d)(?!.*x$)[a-z\d\-]{2,4}(?:\.(?<n>\s|\x41|\u00e9)+?)?$)",
      R"(a*[^b-y"]|(é{2,}|\\\n)\z)",
  };
}

const Registration kSchema({"schema", run_schema, schema_seeds, {"grammar"}, 300});

}  // namespace
}  // namespace millrace::fuzz
