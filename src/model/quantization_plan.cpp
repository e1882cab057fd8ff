#include "model/quantization_plan.h"

#include <algorithm>

#include "base/error.h"
#include "formats/checkpoint.h"

namespace millrace {
namespace {

constexpr std::string_view kInt8Mark = "+a8";

}  // namespace

FormatLabel FormatLabel::parse(std::string_view text) {
  const bool is_marked = text.ends_with(kInt8Mark);
  return {std::string(text.substr(0, text.size() - (is_marked ? kInt8Mark.size() : 0))), is_marked};
}

std::string FormatLabel::text() const { return marks_int8_activations ? weights + std::string(kInt8Mark) : weights; }

void QuantizationPlan::choose_activations(const std::string& flag, bool wants_8_bits) {
  if (wants_8_bits && name == "none")
    fail_usage("--activations 8 is for quantised weights, and these are not. Use --quantization int8");
  int8_activations = wants_8_bits || flag == "int8";
}

std::string QuantizationPlan::label() const {
  return FormatLabel{name, int8_activations && at_load != Quantization::int8}.text();
}

PackOptions QuantizationPlan::packing(std::span<const Weight> parts) const {
  const auto is_dense = [](const Weight& part) { return std::holds_alternative<Dense>(part.segments.front().layout); };
  return {.quantize_fp8 = at_load == Quantization::fp8,
          .in_int8 = int8_activations && (at_load || !std::ranges::all_of(parts, is_dense))};
}

QuantizationPlan plan_quantization(const std::string& flag, const std::string& stored, bool dummy_weights) {
  std::string name = flag.empty() ? stored : flag;
  if (name == "awq_marlin" || name == "gptq_marlin") name.erase(name.find('_'));
  if (name.starts_with("modelopt") && (stored == "nvfp4" || stored == "fp8")) name = stored;

  // Dummy matrices are born in their format, but for those that a device makes by itself.
  if (dummy_weights) return {name, name == "fp8" || flag == "int8" ? parse_quantization(name) : std::nullopt};
  if (name == stored) return {name, std::nullopt};

  const std::optional<Quantization> at_load = parse_quantization(name);
  if (name == "q4_k_m" || name == "q5_k_m") {
    fail_usage("--quantization {} is for --load-format dummy. For real weights, give a GGUF file of that type", flag);
  }
  if (!at_load && name != "none" && name != "awq" && name != "gptq" && name != "exl2" && name != "gguf" &&
      name != "nvfp4" && name != "mxfp4") {
    fail_usage("--quantization {} is unknown: use fp8, int8, int4, q8_0, q4_0, awq, gptq, exl2, nvfp4, mxfp4 or gguf",
               flag);
  }
  // A GGUF file may hold 16-bit matrices; the loader sees that for each one.
  if (at_load && (stored == "none" || stored == "gguf")) return {name, at_load};
  if (stored == "none") {
    fail(
        "--quantization {} names what a checkpoint already is, but this one is not quantised. Leave the flag out, or "
        "quantise while loading with fp8, int8, int4, q8_0 or q4_0",
        flag);
  }
  fail("--quantization {} does not fit this checkpoint, which is already {}. Leave the flag out", flag, stored);
}

QuantizationPlan plan_quantization(const ModelOptions& options, const Checkpoint& checkpoint) {
  QuantizationPlan plan = plan_quantization(options.quantization, checkpoint.quantization(), options.dummy_weights);
  plan.choose_activations(options.quantization, options.int8_activations || checkpoint.asks_for_int8_activations());
  return plan;
}

}  // namespace millrace
