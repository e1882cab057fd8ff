#include "job/join.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "base/json.h"
#include "base/log.h"
#include "io/staged_file.h"
#include "job/identity.h"
#include "job/output.h"
#include "table/table_writer.h"

namespace millrace {
namespace {

struct ShardOutput {
  std::filesystem::path path;
  std::filesystem::path errors;  // Empty if it has none.
  std::string identity;
  Shard shard;
  OutputFacts record;
  std::string header;
};

ShardOutput examine_shard(const std::filesystem::path& path) {
  const std::string name = path.string();
  const std::filesystem::path journal_path =
      journal_path_of(is_symlink(path) && !exists(journal_path_of(path)) ? canonical(path) : path);
  if (!std::filesystem::exists(journal_path)) {
    fail("{} is missing. Copy each shard's journal along with its output.", journal_path.string());
  }
  Journal journal(journal_path, Journal::Access::read);
  if (journal.format() == kForeignFormat) fail("{} {}", journal_path.string(), journal.defect());
  JournalHistory history;
  journal.replay([&](std::string_view record, uint64_t offset) { return history.take(record, offset); });
  if (history.outputs.empty() || !history.outputs.back().facts.is_finished) {
    fail("the shard {} is unfinished. Run its command again to complete it.", name);
  }
  ShardOutput output{.path = path, .identity = history.outputs.back().identity, .record = history.outputs.back().facts};
  if (Json identity = parse_json(output.identity, name);
      journal.format() == 1 && identity.value("--embed", Json()) != true) {
    identity.erase("--pooling");  // It was named even where it had no bearing.
    output.identity = dump_json(identity);
  }
  const std::string shard = dump_json(parse_json(output.identity, name).value("--shard", Json()));
  if (std::sscanf(shard.c_str(), "\"%d/%d", &output.shard.index, &output.shard.count) != 2) {
    fail("{} does not say which shard it is", journal_path.string());
  }

  const auto require_unchanged = [&](const std::filesystem::path& file, const std::string& digest) {
    if (std::filesystem::exists(file) && digest_of_file(file) == digest) return;
    fail(
        "{} is missing or has changed since its shard wrote it. Without the file, the shard's command writes it again.",
        file.string());
  };
  require_unchanged(path, output.record.digest);
  const File file(path, O_RDONLY);
  output.header = file.read(0, std::min(output.record.header_bytes, file.size()));
  if (!output.record.errors_name.empty()) {
    // A shard may have been renamed together with its files.
    output.errors = default_errors_path(path);
    if (!std::filesystem::exists(output.errors)) output.errors.replace_filename(output.record.errors_name);
    if (!std::filesystem::exists(output.errors)) {
      fail("{} is missing. Copy each shard's errors file along with its output.", output.errors.string());
    }
    require_unchanged(output.errors, output.record.errors_digest);
  }
  return output;
}

// `shards` are in order of their numbers.
void require_one_whole_job(std::span<const ShardOutput> shards) {
  // A retry may have raised one shard's limit.
  constexpr std::string_view kMayDiffer[] = {"--shard", "--deterministic", "--max-tokens"};
  const ShardOutput& first = shards.front();
  const Json identity = parse_json(first.identity, "a journal");
  for (const ShardOutput& other : shards) {
    const Json other_identity = parse_json(other.identity, "a journal");
    std::vector<std::string> changes = identity_changes(identity, other_identity, kMayDiffer);
    if (other.shard.count != first.shard.count) changes.emplace_back("the number of shards");
    if (other.path.extension() != first.path.extension()) changes.emplace_back("the output's format");
    if (other.record.keeps_formulas != first.record.keeps_formulas) changes.emplace_back("--no-escape-formulas");
    if (changes.empty() && other.header != first.header)
      changes.emplace_back("the columns, as after a retry that was cut short");
    if (!changes.empty()) {
      fail("{} and {} are not shards of one job. What differs: {}.", first.path.string(), other.path.string(),
           fmt::join(changes, "; "));
    }
    if (!identity_changes(identity, other_identity, std::span(kMayDiffer).first(2)).empty()) {
      log_warning("{} and {} ran with different values of --max-tokens", first.path.string(), other.path.string());
    }
  }
  const auto number = [](const ShardOutput& output) { return output.shard.index; };
  if (const auto twice = std::ranges::adjacent_find(shards, {}, number); twice != shards.end()) {
    fail("{} and {} are both shard {}", twice[0].path.string(), twice[1].path.string(), twice->shard.index);
  }
  std::vector<std::string> missing;
  for (int index = 0; index < first.shard.count && missing.size() < 20; ++index) {
    if (!std::ranges::binary_search(shards, index, {}, number))
      missing.push_back(fmt::format("{}/{}", index, first.shard.count));
  }
  if (!missing.empty()) fail("shards are missing: {}", fmt::join(missing, ", "));
}

void require_free(const std::filesystem::path& target, std::span<const ShardOutput> shards, bool overwrite) {
  for (const ShardOutput& shard : shards) {
    if (is_same_file(target, shard.path) || is_same_file(target, journal_path_of(shard.path)) ||
        (!shard.errors.empty() && is_same_file(target, shard.errors))) {
      fail("{} belongs to one of the shards. Choose another output.", target.string());
    }
  }
  if (!std::filesystem::exists(target)) return;
  if (!std::filesystem::is_regular_file(target)) fail("cannot write to {}: it is not a regular file", target.string());
  if (!overwrite) fail("{} already exists. Choose another output, or give --overwrite.", target.string());
}

void append_file(const std::filesystem::path& path, uint64_t offset, StagedFile& target) {
  File(path, O_RDONLY).read_blocks(offset, [&](std::string_view block, bool /*last*/) {
    target.append(block);
    return block.size();
  });
}

void append_outputs(std::span<const ShardOutput> shards, StagedFile& target) {
  const TableFormat format = find_table_format(shards.front().path).value_or(TableFormat::jsonl);
  if (format != TableFormat::parquet && format != TableFormat::xlsx) {
    for (const ShardOutput& shard : shards) {
      append_file(shard.path, shard.shard.index == 0 ? 0 : shard.record.header_bytes, target);
    }
    return;
  }
  std::vector<File> parts;
  for (const ShardOutput& shard : shards) parts.emplace_back(shard.path, O_RDONLY);
  join_packed_tables(format, parts, std::filesystem::absolute(target.path()).parent_path(),
                     [&](std::string_view bytes) { target.append(bytes); });
}

}  // namespace

JoinSummary join_shards(std::span<const std::filesystem::path> paths, const std::filesystem::path& output,
                        bool overwrite) {
  std::vector<ShardOutput> shards;
  for (const std::filesystem::path& path : paths) shards.push_back(examine_shard(path));
  if (shards.empty()) fail_usage("there are no shards to join");
  std::ranges::sort(shards, {}, [](const ShardOutput& shard) { return shard.shard.index; });
  require_one_whole_job(shards);
  if (output.extension() != shards.front().path.extension()) {
    fail_usage("the output must end in \"{}\", as the shards do", shards.front().path.extension().string());
  }
  require_free(output, shards, overwrite);
  require_free(default_errors_path(output), shards, overwrite);

  StagedFile joined(writable_path(output), common_perms(paths));
  StagedFile errors(default_errors_path(output), common_perms(paths));
  JoinSummary summary;
  append_outputs(shards, joined);
  for (const ShardOutput& shard : shards) {
    if (!shard.errors.empty()) append_file(shard.errors, 0, errors);
    summary.rows += shard.record.rows;
    summary.failed_rows += shard.record.failed_rows;
  }
  for (const ShardOutput& shard : shards) {
    if (errors.empty() || !shard.errors.empty() || shard.record.failed_rows == 0) continue;
    log_warning("{} ran without --errors, so {} lacks its failed rows", shard.path.string(), errors.path().string());
  }
  joined.seal();
  errors.seal();
  if (errors.empty()) {
    std::filesystem::remove(errors.path());
  } else {
    errors.publish();
  }
  joined.publish();
  return summary;
}

}  // namespace millrace
