#include "job/identity.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/json_optional.h"
#include "base/model_files.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "formats/safetensors.h"
#include "hub/hub.h"
#include "hub/selection.h"
#include "io/file.h"
#include "job/table/table_question.h"
#include "job/task.h"
#include "openai/logprobs.h"

namespace millrace {
namespace {

using Paths = std::vector<std::filesystem::path>;

constexpr std::string_view kDigestPrefix = "xxh128:";

void add_present(const std::filesystem::path& folder, std::initializer_list<const char*> names, Paths& files) {
  for (const char* name : names) {
    if (std::filesystem::exists(folder / name)) files.push_back(folder / name);
  }
}

Paths gguf_parts(const std::filesystem::path& file) {
  std::set<std::filesystem::path> parts = {std::filesystem::absolute(file)};
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator(parts.begin()->parent_path(), unlisted)) {
    if (is_same_gguf(file.filename().string(), entry.path().filename().string())) parts.insert(entry.path());
  }
  return {parts.begin(), parts.end()};
}

// Only what the loader reads: one copy of a model often has more files than another.
Paths model_files(const std::filesystem::path& model, bool with_weights) {
  if (!std::filesystem::is_directory(model)) return gguf_parts(model);
  Paths files;
  add_present(model, {"tokenizer.json"}, files);
  if (files.empty()) add_present(model, {"tokenizer.model"}, files);
  if (files.empty()) add_present(model, {"vocab.json", "merges.txt"}, files);
  add_present(
      model,
      {"config.json", "generation_config.json", "tokenizer_config.json", "chat_template.jinja", "quantize_config.json",
       "quant_config.json", "added_tokens.json", "special_tokens_map.json", kToolTemplateFile},
      files);
  if (!with_weights) return files;
  for (const std::string& name : weight_files(model)) files.push_back(model / name);
  return files;
}

// In blocks, so that all cores share the work. It also brings the weights into the page cache for the loader.
void add_file_contents(const std::filesystem::path& path, ThreadPool& pool, Progress& progress, Digester& digester) {
  constexpr uint64_t kBlockBytes = uint64_t{1} << 20;
  const File file(path, O_RDONLY);
  std::vector<uint64_t> checksums(ceil_div(file.size(), kBlockBytes));
  std::vector<std::string> buffers(pool.size(), std::string(kBlockBytes, '\0'));
  pool.parallel_for(std::ssize(checksums), [&](int64_t block, int thread) {
    const size_t size = file.read_into(block * kBlockBytes, buffers[thread]);
    checksums[block] = checksum_of({buffers[thread].data(), size});
    progress.advance(static_cast<int64_t>(size));
  });
  for (const uint64_t checksum : checksums) digester.add_number(checksum);
}

Json digest_value(std::string_view text) { return std::string(kDigestPrefix) + digest_of(text).hex(); }

Json digest_or_null(std::string_view text) { return text.empty() ? Json() : digest_value(text); }
Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }
Json true_or_null(bool value) { return value ? Json(true) : Json(); }
Json list_or_null(const std::vector<std::string>& list) {
  return list.empty() ? Json() : digest_value(dump_json(list));
}
Json json_or_null(const std::string& text, std::string_view flag) {
  return text.empty() ? Json() : digest_value(dump_json(parse_json(text, flag)));
}

void add_table_settings(const TableSpec& table, Json& identity) {
  identity["--prompt"] = digest_value(table.prompt);
  identity["--system"] = table.system ? digest_value(*table.system) : Json();
  identity["--labels"] = list_or_null(table.labels);
  identity["--schema"] = json_or_null(table.schema, "--schema");
  identity["--embed"] = true_or_null(table.embed);
  identity["--temperature"] = shortest_decimal(table.temperature);
  identity["--top-p"] = table.top_p ? Json(shortest_decimal(*table.top_p)) : Json();
  identity["--stop"] = list_or_null(table.stop);
  identity["--ignore-eos"] = true_or_null(table.ignore_eos);
  identity["--stop-on-repetition"] = true_or_null(table.stop_on_repetition);
  identity["--truncate"] = text_or_null(table.truncate_column);
  identity["--delimiter"] = table.delimiter ? Json(std::string(1, *table.delimiter)) : Json();
}

std::string describe_change(const std::string& key, const Json& before, const Json& now) {
  if (!key.starts_with("--")) return "the " + key;
  const auto is_digest = [](const Json& value) {
    return value.is_string() && value.get_ref<const std::string&>().starts_with(kDigestPrefix);
  };
  if (is_digest(before) && is_digest(now)) return key;
  const auto show = [&](const Json& value) -> std::string {
    if (value.is_null()) return "not given";
    return is_digest(value) || value.is_boolean() ? "given" : dump_json(value);
  };
  return fmt::format("{} (was {}, now {})", key, show(before), show(now));
}

}  // namespace

std::string digest_model(const EngineOptions& options) {
  const bool with_weights = !options.dummy_weights;
  Paths files = model_files(resolve_model(options.model, {options.revision, with_weights}), with_weights);
  Digester digester;
  std::vector<AdapterOption> adapters = options.adapters;
  std::ranges::sort(adapters, {}, &AdapterOption::name);
  for (const AdapterOption& adapter : adapters) {
    digester.add_part(adapter.name);
    add_present(resolve_adapter(adapter.path), {"adapter_config.json", "adapter_model.safetensors"}, files);
  }
  int64_t bytes = 0;
  for (const auto& file : files) bytes += static_cast<int64_t>(File(file, O_RDONLY).size());
  Progress progress("Reading the model", bytes, "bytes");
  ThreadPool pool(row_thread_count());
  for (const auto& file : files) add_file_contents(file, pool, progress, digester);
  return digester.digest().hex();
}

Json engine_identity(const EngineOptions& options, const std::string& model_digest) {
  const std::string& chat_template = options.chat_template_file;
  Json identity;
  identity["model"] = std::string(kDigestPrefix) + model_digest;
  identity["--load-format"] = text_or_null(options.dummy_weights ? "dummy" : "");
  identity["--dtype"] = text_or_null(options.dtype ? dtype_name(*options.dtype) : "");
  identity["--quantization"] = text_or_null(options.quantization);
  identity["--kv-cache-dtype"] = text_or_null(options.fp8_cache ? "fp8" : "");
  identity["--deterministic"] = true_or_null(options.deterministic);
  identity["--seed"] = options.seed;
  identity["--chat-template"] = digest_or_null(chat_template.empty() ? "" : read_small_text_file(chat_template));
  identity["--chat-template-kwargs"] = json_or_null(options.chat_template_kwargs, "--chat-template-kwargs");
  identity["--parse-control-tokens"] = true_or_null(options.parse_control_tokens);
  return identity;
}

Json job_identity(const JobSpec& spec, Digest input, Json identity) {
  identity["input"] = std::string(kDigestPrefix) + input.hex();
  if (spec.table) add_table_settings(*spec.table, identity);
  identity["--adapter"] = text_or_null(spec.adapter);
  identity["--tool-call-parser"] =
      text_or_null(spec.tool_format ? kToolParserNames.at(static_cast<size_t>(*spec.tool_format)) : "");
  identity["--max-tokens"] = value_or_null(spec.max_tokens);
  identity["--pooling"] = spec.pooling == Pooling::mean ? "mean" : "last";
  identity["--limit"] = value_or_null(spec.selection.limit);
  identity["--sample"] = value_or_null(spec.selection.sample);
  identity["--shard"] = fmt::format("{}/{}", spec.selection.shard.index, spec.selection.shard.count);
  return identity;
}

std::vector<std::string> identity_changes(const Json& before, const Json& now,
                                          std::span<const std::string_view> ignored) {
  std::set<std::string> keys;
  for (const Json* identity : {&before, &now}) {
    for (const auto& [key, value] : identity->get_ref<const Json::object_t&>()) keys.insert(key);
  }
  std::vector<std::string> changes;
  for (const std::string& key : keys) {
    const Json old_value = before.value(key, Json());
    const Json new_value = now.value(key, Json());
    if (old_value != new_value && std::ranges::count(ignored, key) == 0) {
      changes.push_back(describe_change(key, old_value, new_value));
    }
  }
  return changes;
}

std::vector<std::string_view> changes_allowed_on_retry(const Json& before, const Json& now, bool is_finished) {
  // A batch file's default depends on the route, so a limit is never dropped there, and added only for failed rows.
  const double by_default = now.contains("--prompt") ? kDefaultTableTokens : 0;
  const auto limit = [by_default](const Json& identity) {
    const Json value = identity.value("--max-tokens", Json());
    return value.is_number() ? value.get<double>() : by_default;
  };
  std::vector<std::string_view> allowed;
  if (limit(now) > limit(before) && (limit(before) > 0 || is_finished)) allowed.emplace_back("--max-tokens");
  if (before.value("--truncate", Json()).is_null()) allowed.emplace_back("--truncate");
  return allowed;
}

}  // namespace millrace
