// The tokenizers library's tokenizer.json, and the vocab.json and merges.txt that came before it.
#include <algorithm>
#include <array>
#include <utility>

#include "base/json.h"
#include "text/readers/json_cursor.h"
#include "text/readers/readers.h"
#include "text/unicode.h"

namespace millrace {
namespace {

constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Byte-level vocabularies write a printable byte as that character, and the 68 others as U+0100 onwards.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + 68> table{};
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = -1;
    table[printable ? byte : next++] = static_cast<int16_t>(byte);
  }
  return table;
}();

// Appends the bytes that `piece` stands for. Returns false if no text is ever spelled that way.
bool append_piece(std::string& out, std::string_view piece, bool byte_level) {
  if (!byte_level) {
    append_without_space_marks(out, piece);
    return piece.find(' ') == std::string_view::npos;
  }
  for (size_t position = 0; position < piece.size();) {
    const auto lead = static_cast<uint8_t>(piece[position]);
    const unicode::Decoded character = lead < 0x80 ? unicode::Decoded{lead} : unicode::decode(piece, position);
    if (character.code >= kByteOfCharacter.size() || kByteOfCharacter[character.code] < 0) return false;
    out += static_cast<char>(kByteOfCharacter[character.code]);
    position += character.size;
  }
  return true;
}

void read_vocab(JsonCursor cursor, bool byte_fallback, std::string_view unknown, BpeModel& model) {
  if (byte_fallback) model.fallback_bytes.assign(256, kAbsentToken);
  std::string bytes;
  cursor.members([&](std::string_view piece) {
    const int64_t id = cursor.integer();
    bytes.clear();
    if (const int byte = byte_fallback ? fallback_byte(piece) : -1; byte >= 0) {
      model.vocabulary.set(id, std::string(1, static_cast<char>(byte)), Vocabulary::Kind::literal);
      model.fallback_bytes[byte] = static_cast<Token>(id);
    } else if (append_piece(bytes, piece, model.byte_level)) {
      model.vocabulary.set(id, bytes, Vocabulary::Kind::piece);
    } else {
      model.vocabulary.set(id, piece, Vocabulary::Kind::literal);
    }
    if (!unknown.empty() && piece == unknown) model.unknown = static_cast<Token>(id);
  });
  model.vocabulary.index();
}

// Turns the pieces of each merge into ids.
class MergeReader {
 public:
  MergeReader(BpeModel& model, std::string_view file) : model_(model), file_(file) {}

  void add_half(std::string_view piece) {
    if (halves_ == 0) bytes_.clear();
    reachable_ = append_piece(bytes_, piece, model_.byte_level) && (halves_ == 0 || reachable_);
    if (halves_++ == 0) cut_ = bytes_.size();
  }

  void add_line(std::string_view line) {
    const size_t space = line.find(' ');
    add_half(line.substr(0, space));
    if (space != std::string_view::npos) add_half(line.substr(space + 1));
  }

  void end_merge() {
    if (std::exchange(halves_, 0) != 2) fail("{}: merge {} is not a pair", file_, pairs_.size() + 1);
    if (!reachable_) return;
    const std::string_view both = bytes_;
    const Vocabulary& vocabulary = model_.vocabulary;
    pairs_.push_back(
        {vocabulary.find(both.substr(0, cut_)), vocabulary.find(both.substr(cut_)), vocabulary.find(both)});
    if (std::ranges::count(pairs_.back(), kAbsentToken) > 0) {
      fail("{}: merge {} uses a piece that the vocabulary lacks", file_, pairs_.size());
    }
  }

  void finish() {
    model_.merges = MergeTable(pairs_.size());
    uint32_t rank = 0;
    for (const auto& [left, right, result] : pairs_) model_.merges.set(left, right, {result, rank++});
  }

 private:
  BpeModel& model_;
  std::string_view file_;
  std::vector<std::array<Token, 3>> pairs_;
  std::string bytes_;
  size_t cut_ = 0;
  int halves_ = 0;
  bool reachable_ = true;
};

void read_merges(JsonCursor cursor, BpeModel& model) {
  MergeReader reader(model, cursor.file());
  cursor.elements([&] {
    if (cursor.peek() == '[') {
      cursor.elements([&] { reader.add_half(cursor.string()); });
    } else {
      reader.add_line(cursor.string());
    }
    reader.end_merge();
  });
  reader.finish();
}

[[noreturn]] void refuse_step(std::string_view stage, const Json& step) {
  fail("tokenizer.json: this {} is not supported: {}", stage, dump_json(step).substr(0, 200));
}

// The steps of a stage, with its sequences flattened.
void collect_steps(const Json& stage, const char* list, std::vector<Json>& steps) {
  if (stage.is_null()) return;
  if (stage.at("type") != "Sequence") return steps.push_back(stage);
  for (const Json& step : stage.at(list)) collect_steps(step, list, steps);
}

std::vector<Json> steps_of(const Json& root, const char* stage, const char* list) {
  std::vector<Json> steps;
  collect_steps(root.value(stage, Json()), list, steps);
  return steps;
}

bool replaces(const Json& step, std::string_view from, std::string_view to) {
  return step.at("type") == "Replace" && step.at("pattern").value("String", "") == from &&
         step.value("content", "") == to;
}

DummyPrefix metaspace_prefix(const Json& step) {
  const std::string scheme = step.value("prepend_scheme", "always");
  if (scheme == "never" || !step.value("add_prefix_space", true)) return DummyPrefix::never;
  return scheme == "first" ? DummyPrefix::first_if_missing : DummyPrefix::if_missing;
}

// Returns whether spaces become marks.
bool read_normalizer(const Json& root, TokenizerSpec& spec) {
  bool marks_spaces = false;
  for (const Json& step : steps_of(root, "normalizer", "normalizers")) {
    if (step.at("type") == "NFC") {
      spec.nfc = true;
    } else if (step.at("type") == "Prepend" && step.value("prepend", "") == kSpaceMark) {
      spec.dummy_prefix = DummyPrefix::always;
    } else if (replaces(step, " ", kSpaceMark)) {
      marks_spaces = true;
    } else {
      refuse_step("normalizer", step);
    }
  }
  return marks_spaces;
}

void read_pre_tokenizer(const Json& root, bool marks_spaces, TokenizerSpec& spec) {
  for (const Json& step : steps_of(root, "pre_tokenizer", "pretokenizers")) {
    const Json& type = step.at("type");
    const bool is_plain = !marks_spaces && !spec.model.byte_level;  // A pattern sees the text as it was written.
    if (type == "ByteLevel" && is_plain && !step.value("add_prefix_space", true)) {
      spec.model.byte_level = true;
      if (step.value("use_regex", true)) spec.patterns.emplace_back(kGpt2Pattern);
    } else if (type == "Digits" && !spec.model.byte_level) {
      spec.patterns.emplace_back(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Split" && is_plain && step.at("pattern").contains("Regex") &&
               step.at("behavior") == "Isolated") {
      spec.patterns.push_back(step.at("pattern").at("Regex"));
    } else if (type == "Metaspace" && is_plain && spec.patterns.empty() &&
               step.value("replacement", "") == kSpaceMark) {
      marks_spaces = true;
      spec.splits_at_spaces = step.value("split", true);
      if (spec.dummy_prefix == DummyPrefix::never) spec.dummy_prefix = metaspace_prefix(step);
    } else if (!(type == "Split" && marks_spaces && step.at("pattern").value("String", "") == " " &&
                 !step.value("invert", false))) {  // Gemma splits at spaces once there are none left.
      refuse_step("pre-tokenizer", step);
    }
  }
  if (marks_spaces == spec.model.byte_level || (spec.model.byte_level && spec.dummy_prefix != DummyPrefix::never)) {
    fail("tokenizer.json: only byte-level and SentencePiece-style tokenizers are supported, and this is neither");
  }
}

void read_decoder(const Json& root, TokenizerSpec& spec) {
  for (const Json& step : steps_of(root, "decoder", "decoders")) {
    const Json& type = step.at("type");
    if (spec.model.byte_level) {
      if (type != "ByteLevel") refuse_step("decoder", step);
    } else if (type == "Metaspace") {
      spec.strips_leading_space = metaspace_prefix(step) != DummyPrefix::never;
    } else if (type == "Strip" && step.at("content") == " " && step.at("start") <= 1 && step.at("stop") == 0) {
      spec.strips_leading_space = step.at("start") == 1;
    } else if (type != "ByteFallback" && type != "Fuse" && !replaces(step, kSpaceMark, " ")) {
      refuse_step("decoder", step);
    }
  }
}

void read_post_processor(const Json& root, TokenizerSpec& spec) {
  for (const Json& step : steps_of(root, "post_processor", "processors")) {
    if (step.at("type") == "ByteLevel") continue;  // Changes offsets only.
    if (step.at("type") != "TemplateProcessing") refuse_step("post-processor", step);
    bool after_text = false;
    for (const Json& part : step.at("single")) {
      if (part.contains("Sequence")) {
        after_text = true;
        continue;
      }
      const Json& ids = step.at("special_tokens").at(part.at("SpecialToken").at("id").get<std::string>()).at("ids");
      if (std::exchange(after_text ? spec.adds_eos : spec.adds_bos, true) || ids.size() != 1) {
        refuse_step("post-processor", step);
      }
      (after_text ? spec.eos : spec.bos) = read_token_id(ids.at(0), "tokenizer.json");
    }
  }
}

void check_model_options(const Json& model) {
  if (const std::string type = model.value("type", "BPE"); type != "BPE") {
    fail("tokenizer.json: the model type {} is not supported, only BPE", type);
  }
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json value = model.value(option, Json());
    if (value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.is_null() && value != 0)
      fail("tokenizer.json: the option {} is not supported", option);
  }
}

}  // namespace

TokenizerSpec read_tokenizer_json(std::string_view text) {
  constexpr std::string_view kFile = "tokenizer.json";
  Json root = Json::object();
  Json model = Json::object();
  std::string_view vocab;
  std::string_view merges;
  JsonCursor cursor(text, kFile);
  cursor.members([&](std::string_view key) {
    if (key != "model") {
      root[std::string(key)] = parse_json(cursor.skip(), kFile);
      return;
    }
    cursor.members([&](std::string_view option) {
      if (option == "vocab" || option == "merges") {
        (option == "vocab" ? vocab : merges) = cursor.skip();
      } else {
        model[std::string(option)] = parse_json(cursor.skip(), kFile);
      }
    });
  });
  check_model_options(model);
  if (vocab.empty() || merges.empty()) fail("tokenizer.json lacks a vocabulary or merges");

  TokenizerSpec spec;
  read_pre_tokenizer(root, read_normalizer(root, spec), spec);
  read_decoder(root, spec);
  read_post_processor(root, spec);
  for (const Json& entry : root.value("added_tokens", Json::array())) {
    spec.added.push_back(read_added_token(entry, read_token_id(entry.at("id"), kFile)));
  }
  spec.model.whole_words = model.value("ignore_merges", false);
  spec.model.fuse_unknown = model.value("fuse_unk", false);
  if (spec.model.whole_words && !spec.model.byte_level) {
    fail("tokenizer.json: ignore_merges is supported for byte-level tokenizers only");
  }
  const bool byte_fallback = model.value("byte_fallback", false) && !spec.model.byte_level;
  read_vocab({vocab, kFile}, byte_fallback, configured_token(model, "unk_token"), spec.model);
  read_merges({merges, kFile}, spec.model);
  return spec;
}

TokenizerSpec read_vocab_and_merges(std::string_view vocab, std::string_view merges, std::string_view tokenizer_class) {
  TokenizerSpec spec;
  spec.model.byte_level = true;
  spec.nfc = tokenizer_class.starts_with("Qwen2Tokenizer");
  if (!spec.nfc && !tokenizer_class.starts_with("GPT2Tokenizer")) {
    fail(
        "vocab.json and merges.txt do not say how text is split, and the tokenizer_class \"{}\" is neither "
        "Qwen2Tokenizer nor GPT2Tokenizer; add the model's tokenizer.json",
        tokenizer_class);
  }
  spec.patterns.emplace_back(spec.nfc ? kQwenPattern : kGpt2Pattern);
  read_vocab({vocab, "vocab.json"}, false, "", spec.model);

  MergeReader reader(spec.model, "merges.txt");
  for (size_t begin = 0; begin < merges.size();) {
    const size_t end = std::min(merges.find('\n', begin), merges.size());
    std::string_view line = merges.substr(begin, end - begin);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty() && !(begin == 0 && line.starts_with("#version"))) {
      reader.add_line(line);
      reader.end_merge();
    }
    begin = end + 1;
  }
  reader.finish();
  return spec;
}

}  // namespace millrace
