#include "formats/consolidated.h"

#include <cstring>
#include <utility>

namespace millrace {

TensorTable with_plain_names(const TensorTable& tensors, const std::filesystem::path& file) {
  constexpr std::pair<std::string_view, std::string_view> kParts[] = {
      {"tok_embeddings.", "embed_tokens."},         {".attention_norm.", ".input_layernorm."},
      {".ffn_norm.", ".post_attention_layernorm."}, {".attention.wq.", ".self_attn.q_proj."},
      {".attention.wk.", ".self_attn.k_proj."},     {".attention.wv.", ".self_attn.v_proj."},
      {".attention.wo.", ".self_attn.o_proj."},     {".feed_forward.w1.", ".mlp.gate_proj."},
      {".feed_forward.w2.", ".mlp.down_proj."},     {".feed_forward.w3.", ".mlp.up_proj."}};
  TensorTable plain(file.string());
  for (auto [name, tensor] : tensors.all()) {
    for (const auto& [theirs, ours] : kParts) {
      if (const size_t at = tensor.name.find(theirs); at != std::string::npos)
        tensor.name.replace(at, theirs.size(), ours);
    }
    tensor.name = name == "output.weight" ? "lm_head.weight" : "model." + tensor.name;
    plain.add(std::move(tensor));
  }
  return plain;
}

bool is_interleaved(const StoredTensor& tensor) {
  return std::filesystem::path(tensor.file).filename() == kConsolidatedWeights &&
         (tensor.name.ends_with("q_proj.weight") || tensor.name.ends_with("k_proj.weight"));
}

Weight without_interleaving(const StoredTensor& tensor, DType dtype, int head_dim) {
  const int64_t rows = tensor.shape[0];
  if (head_dim <= 0 || head_dim % 2 != 0 || rows % head_dim != 0) tensor.reject("does not hold whole heads");
  const size_t row_bytes = tensor.shape[1] * dtype_size(dtype);
  std::vector<char> values(tensor.data.size());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t in_head = row % head_dim;
    std::memcpy(&values[(row - in_head + in_head % 2 * head_dim / 2 + in_head / 2) * row_bytes],
                tensor.data.data() + row * row_bytes, row_bytes);
  }
  return dense_weight(static_cast<int>(rows), static_cast<int>(tensor.shape[1]), dtype, Bytes(std::move(values)));
}

}  // namespace millrace
