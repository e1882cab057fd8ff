// millrace quantize: a model's weights, rounded and written as a smaller checkpoint.
#include <string>

#include "base/log.h"
#include "base/progress.h"
#include "cli/command.h"
#include "engine/runtime.h"
#include "hub/hub.h"
#include "io/text_file.h"
#include "quantize/quantize_model.h"

namespace millrace {
namespace {

class QuantizeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("MODEL", model_, "A Hugging Face name or a folder, with 16-bit or 32-bit weights").required();
    flags.add("--format FORMAT", format_, "fp8 and int4 are read by transformers and vLLM too, the others by llama.cpp")
        .one_of({"fp8", "int4", "q8_0", "q4_0"})
        .required();
    flags.add("-o,--output PATH", options_.output, "A new folder (fp8, int4) or GGUF file (q8_0, q4_0)").required();
    flags.add("--calibration FILE", calibration_, "Text like your prompts, which int4 then rounds to suit");
    flags.add("--calibration-tokens N", options_.calibration_tokens, "How much of it to read (default 16384)")
        .at_least(128);
    flags.add("--revision NAME", hub_.revision, "A branch, tag or commit on the hub");
    flags.add("--threads N", options_.threads, "Default: one for each core").between(1, 4096);
    flags.add_check([this, &flags] {
      if (calibration_.empty() && flags.given("--calibration-tokens")) {
        fail_usage("--calibration needs to name a file");
      }
    });
  }

  ExitCode run() override {
    options_.format = parse_quantization(format_).value();
    if (!calibration_.empty()) options_.calibration = read_small_text_file(calibration_);
    fetch_model({.model = model_, .revision = hub_.revision}, /*runs_here=*/false);
    const uint64_t bytes = quantize_model(resolve_model(model_, hub_), options_);
    log_info("Wrote {} ({})", options_.output.string(), format_bytes(bytes));
    return ExitCode::success;
  }

 private:
  std::string model_;
  std::string format_;
  std::filesystem::path calibration_;
  HubOptions hub_{.licenses = true};
  QuantizeOptions options_;
};

const RegisterCommand<QuantizeCommand> kQuantizeCommand(
    {.name = "quantize",
     .summary = "Write a smaller checkpoint",
     .example = "millrace quantize Qwen/Qwen3-8B --format int4 --calibration prompts.txt -o qwen3-int4\n"
                "millrace quantize Qwen/Qwen3-8B --format q8_0 -o qwen3-q8_0.gguf"});

}  // namespace
}  // namespace millrace
