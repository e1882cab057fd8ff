// SentencePiece's tokenizer.model: a protocol buffer, whose field numbers are those of sentencepiece_model.proto.
#include <bit>
#include <functional>
#include <utility>

#include "base/error.h"
#include "text/readers/readers.h"

namespace millrace {
namespace {

struct ProtoField {
  uint64_t number = 0;
  uint64_t value = 0;      // Of an integer or a fixed-size field.
  std::string_view bytes;  // Of a string or a message.
};

std::string_view take_bytes(std::string_view& rest, uint64_t count) {
  if (count > rest.size()) fail("tokenizer.model is cut short or is not a SentencePiece model; fetch it again");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(rest, 1)[0]);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

void for_each_field(std::string_view rest, const std::function<void(const ProtoField&)>& on_field) {
  enum WireType { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };
  while (!rest.empty()) {
    const uint64_t key = take_varint(rest);
    ProtoField field{key >> 3};
    const uint64_t type = key & 7;
    if (type == varint) {
      field.value = take_varint(rest);
    } else if (type == delimited) {
      field.bytes = take_bytes(rest, take_varint(rest));
    } else if (type == fixed32 || type == fixed64) {
      const std::string_view bytes = take_bytes(rest, type == fixed32 ? 4 : 8);
      for (size_t i = 0; i < bytes.size(); ++i) field.value |= uint64_t{static_cast<uint8_t>(bytes[i])} << 8 * i;
    } else {
      fail("tokenizer.model is not a SentencePiece model; if it is a Git LFS pointer, fetch the file itself");
    }
    on_field(field);
  }
}

// Orders scores from the highest down. Equal scores get equal ranks, and their merges go from left to right.
uint32_t rank_of_score(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  return bits >> 31 != 0 ? bits : 0x7FFFFFFF - bits;
}

void read_piece(std::string_view message, TokenizerSpec& spec) {
  enum PieceType { normal = 1, unknown, control, user_defined, unused, byte };
  std::string_view text;
  float score = 0;
  uint64_t type = normal;
  for_each_field(message, [&](const ProtoField& field) {
    if (field.number == 1) text = field.bytes;
    if (field.number == 2) score = std::bit_cast<float>(static_cast<uint32_t>(field.value));
    if (field.number == 3) type = field.value;
  });

  WordModel& model = spec.model;
  const auto id = static_cast<Token>(model.ranks.size());
  model.ranks.push_back(rank_of_score(score));
  std::string bytes;
  append_without_space_marks(bytes, text);
  if (type == byte && fallback_byte(text) >= 0) {
    model.fallback_bytes.resize(256, kAbsentToken);
    model.fallback_bytes[fallback_byte(text)] = id;
    bytes.assign(1, static_cast<char>(fallback_byte(text)));
  } else if (type == user_defined) {
    spec.added.push_back({.text = std::string(text), .id = id, .normalized = true});
  } else if (type == control || type == unknown) {
    spec.added.push_back({.text = std::string(text), .id = id, .control = true});
    if (type == unknown && model.unknown == kAbsentToken) model.unknown = id;
  }
  if (type == unused) return model.vocabulary.set(id, "", Vocabulary::Kind::none);
  model.vocabulary.set(id, bytes, type == normal ? Vocabulary::Kind::piece : Vocabulary::Kind::literal);
}

void read_trainer_spec(std::string_view message, TokenizerSpec& spec) {
  constexpr uint64_t kBpe = 2;
  uint64_t model_type = 1;
  int32_t bos = 1;
  int32_t eos = 2;
  for_each_field(message, [&](const ProtoField& field) {
    if (field.number == 3) model_type = field.value;
    if (field.number == 24 && field.value != 0) fail("tokenizer.model: treat_whitespace_as_suffix is not supported");
    if (field.number == 41) bos = static_cast<int32_t>(field.value);
    if (field.number == 42) eos = static_cast<int32_t>(field.value);
  });
  if (model_type != kBpe) {
    fail("tokenizer.model: {} models are not supported, only BPE", model_type == 1 ? "unigram" : "word or character");
  }
  if (spec.model.vocabulary.contains(bos)) spec.bos = bos;
  if (spec.model.vocabulary.contains(eos)) spec.eos = eos;
  spec.adds_bos = spec.bos.has_value();
}

void read_normalizer_spec(std::string_view message, TokenizerSpec& spec) {
  std::string_view name;
  bool has_rules = false;
  bool dummy_prefix = true;
  bool removes_spaces = true;
  for_each_field(message, [&](const ProtoField& field) {
    if (field.number == 1) name = field.bytes;
    if (field.number == 2) has_rules = !field.bytes.empty();
    if (field.number == 3) dummy_prefix = field.value != 0;
    if (field.number == 4) removes_spaces = field.value != 0;
    if (field.number == 5 && field.value == 0) fail("tokenizer.model: escape_whitespaces=false is not supported");
  });
  if (has_rules) fail("tokenizer.model: the normalizer {} is not supported", name);
  if (removes_spaces) fail("tokenizer.model: remove_extra_whitespaces is not supported");
  spec.dummy_prefix = dummy_prefix ? DummyPrefix::first_or_if_missing : DummyPrefix::never;
  spec.strips_leading_space = dummy_prefix;
}

}  // namespace

TokenizerSpec read_sentencepiece(std::string_view bytes) {
  TokenizerSpec spec;
  std::string_view trainer;
  std::string_view normalizer;
  for_each_field(bytes, [&](const ProtoField& field) {
    if (field.number == 1) read_piece(field.bytes, spec);
    if (field.number == 2) trainer = field.bytes;
    if (field.number == 3) normalizer = field.bytes;
  });
  if (spec.model.ranks.empty() || trainer.empty()) fail("tokenizer.model is cut short; fetch it again");
  read_trainer_spec(trainer, spec);
  read_normalizer_spec(normalizer, spec);
  spec.model.fuse_unknown = true;
  spec.model.vocabulary.index();
  return spec;
}

}  // namespace millrace
