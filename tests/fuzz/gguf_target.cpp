// GGUF: the container and its parts, the config and tokenizer that are made from its metadata, and its block types.
#include <fmt/format.h>

#include "base/arithmetic.h"
#include "base/json.h"
#include "formats/gguf/blocks.h"
#include "formats/gguf/file.h"
#include "fuzz/target.h"
#include "fuzz/tensor_checks.h"
#include "model/model_spec.h"
#include "quantize/gguf_keys.h"
#include "text/text_model.h"

namespace millrace::fuzz {
namespace {

void add_gguf_key(GgufKeys& keys, const std::string& key, const Json& value) {
  if (value.is_string()) return keys.text(key, value.get<std::string>());
  if (value.is_boolean()) return keys.flag(key, value);
  if (value.is_number_float()) return keys.real(key, value);
  if (value.is_number_unsigned()) return keys.size(key, value);
  if (value.is_number()) return keys.signed_size(key, value);
  if (value.at(0).is_string()) return keys.list(key, GgufType::string, value.get<std::vector<std::string>>());
  keys.list(key, GgufType::f64, value.get<std::vector<double>>());
}

// The recipe holds the keys, and under "tensors" a [type, shape, fill] for each name. The fill is of 16-bit words.
std::string build_gguf(const Json& recipe) {
  GgufKeys keys;
  for (const auto& [key, value] : recipe.get_ref<const Json::object_t&>()) {
    if (key != "tensors") add_gguf_key(keys, key, value);
  }
  const auto& tensors = recipe.at("tensors").get_ref<const Json::object_t&>();
  std::string header(kGgufMagic);
  append_gguf<uint32_t>(header, 3);
  append_gguf<uint64_t>(header, tensors.size());
  append_gguf(header, keys.count());
  header += keys.bytes();
  std::string data;
  for (const auto& [name, entry] : tensors) {
    Shape shape;
    for (const Json& size : entry.at(1)) shape.push_back(size.get_ref<const Json::number_unsigned_t&>());
    const auto id = static_cast<uint32_t>(entry.at(0).get_ref<const Json::number_unsigned_t&>());
    append_gguf(header, name);
    append_gguf<uint32_t>(header, shape.size());
    for (auto size = shape.rbegin(); size != shape.rend(); ++size) append_gguf(header, *size);
    append_gguf(header, id);
    data.resize(round_up<size_t>(data.size(), kGgufAlignment));
    append_gguf<uint64_t>(header, data.size());
    const GgmlType* type = find_ggml_type(id);
    if (type == nullptr || type->block_values == 0) continue;
    data += filled(entry.at(2), checked_count(shape).value_or(0) / type->block_values * type->block_bytes / 2, 2);
  }
  header.resize(round_up<size_t>(header.size(), kGgufAlignment));
  return header + data;
}

void check_gguf_tensors(const Checkpoint& checkpoint, const std::filesystem::path& path) {
  const std::vector<std::string> names = checkpoint.names();
  auto name = names.begin();
  const GgufFile file = read_gguf(path);
  for (const auto& [stored_name, tensor] : file.tensors.all()) {
    if (stored_name.starts_with("rope_")) continue;
    const Shape& shape = tensor.shape;
    if (shape.size() == 1 && shape[0] > 0 && shape[0] < 1 << 22) checkpoint.vector(*name, shape[0]);
    if (shape.size() == 2) check_matrix(checkpoint, *name, shape[0], shape[1]);
    ++name;
  }
}

void run_gguf(std::string_view input) {
  const Parts parts(input);
  fresh_folder();
  const auto write = [&](const std::string& name, const std::string& file) {
    const auto recipe = parts.find(name + ".recipe");
    return write_file(file, recipe ? build_from_recipe(*recipe, build_gguf) : std::string(parts[name]));
  };
  const std::filesystem::path path = write("first", "m-00001-of-00002.gguf");
  if (parts.find("second.recipe")) write("second", "m-00002-of-00002.gguf");

  const auto checkpoint = open_checkpoint(path, 1);
  read_model_spec(*checkpoint);
  check_gguf_tensors(*checkpoint, path);
  const FileSource files = [&](const std::string& name) { return checkpoint->file(name); };
  if (Tokenizer::exists(files)) TextModel(files).encode_prompt("<s>ab a<|im_end|> 12 é");
}

std::vector<std::string> gguf_seeds() {
  const auto model = [](std::string_view architecture, std::string_view more) {
    return fmt::format(R"({{"general.architecture": "{0}", "{0}.block_count": 1, "{0}.embedding_length": 4,
        "{0}.feed_forward_length": 32, "{0}.attention.head_count": 1, "{0}.context_length": 64,
        "{0}.attention.layer_norm_rms_epsilon": 1e-5, {1}}})",
                       architecture, more);
  };
  const std::string sentencepiece = model("llama", R"("tokenizer.ggml.model": "llama",
      "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "a", "b", "ab", " a", "<|x|>", "[PAD1]"],
      "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1, 1, 4, 5], "tokenizer.ggml.scores": [0, 0, 0, -1, -2, -3, -4, 0, 0],
      "tokenizer.ggml.bos_token_id": 1, "tokenizer.ggml.eos_token_id": 2, "tokenizer.ggml.unknown_token_id": 0,
      "tensors": {"rope_freqs.weight": [1, [2], [15360]], "blk.0.attn_q.weight": [2, [4, 32], []],
                  "blk.0.attn_k.bias": [0, [4], [0]]})");
  const std::string byte_level = model("qwen3", R"("tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2",
      "tokenizer.ggml.tokens": ["a", "b", "ab", "Ġ", "<|im_end|>"], "tokenizer.ggml.token_type": [1, 1, 1, 1, 3],
      "tokenizer.ggml.merges": ["a b"], "tokenizer.ggml.eos_token_id": 4, "tokenizer.ggml.add_bos_token": true,
      "tokenizer.ggml.bos_token_id": 4, "tokenizer.chat_template": "{{ messages[0].content }}",
      "general.sampling.temp": 0.6, "general.sampling.top_k": 20, "qwen3.rope.scaling.type": "yarn",
      "qwen3.rope.scaling.factor": 4.0, "tensors": {})");
  const std::string blocks = model("gemma2", R"("gemma2.attn_logit_softcapping": 50.0, "tensors": {
      "token_embd.weight": [14, [1, 256], []], "output_norm.weight": [0, [4], [0]], "output.weight": [12, [1, 256], []],
      "blk.0.ffn_up.weight": [13, [1, 256], []], "blk.0.ffn_gate.weight": [3, [1, 32], []],
      "blk.0.attn_q.weight": [6, [1, 32], []], "blk.0.attn_k.weight": [7, [1, 32], []],
      "blk.0.attn_v.weight": [8, [1, 32], []], "blk.0.ffn_down.weight": [30, [2, 2], []]})");
  const std::string first = model("phi3", R"("split.no": 0, "split.count": 2, "split.tensors.count": 3,
      "general.alignment": 32, "phi3.rope.scaling.original_context_length": 8, "phi3.attention.sliding_window": 8,
      "tensors": {"rope_factors_long.weight": [1, [2], [15360]], "rope_factors_short.weight": [1, [2], [15360]]})");
  std::vector<std::string> seeds = {
      part("first.recipe", first) +
      part("second.recipe", R"({"split.no": 1, "split.count": 2, "tensors": {"token_embd.weight": [1, [2, 4], []]}})")};
  for (const std::string& recipe : {sentencepiece, byte_level, blocks}) {
    seeds.push_back(part("first.recipe", recipe));
    seeds.push_back(part("first", build_from_recipe(recipe, build_gguf)));
  }
  return seeds;
}

const Registration kGguf({"gguf", run_gguf, gguf_seeds, {"formats/gguf"}, 400});

}  // namespace
}  // namespace millrace::fuzz
