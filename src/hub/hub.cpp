#include "hub/hub.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/download.h"
#include "hub/names.h"
#include "hub/selection.h"
#include "hub/settings.h"

namespace millrace {
namespace {

bool is_local_path(const std::string& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

// The commit of `revision`, if the cache holds enough of it.
std::optional<std::string> find_cached(const RepoCache& cache, const FileQuery& query, const std::string& revision) {
  std::optional<std::string> commit = cache.find_commit(revision);
  if (!commit) return std::nullopt;
  try {
    select_files(query, cache.list_files(*commit),
                 [&](const std::string& file) { return cache.snapshot(*commit) / file; });
    return commit;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Links come last, so that an interrupted download never leaves a snapshot that looks whole.
void complete_snapshot(const HubClient& client, const RepoCache& cache, const FileQuery& query,
                       const std::string& commit) {
  std::map<std::string, RemoteFile> listing;
  const auto fetch = [&](const std::string& name) {
    const RemoteFile& file = listing.at(name);
    if (cache.holds(commit, file)) return cache.snapshot(commit) / name;
    download_blobs(client, cache, commit, {&file, 1}, query.repo);
    return cache.blob(file);
  };
  const auto look_for = [&](const std::string& name) {
    if (const std::optional<RemoteFile> file = is_contained_path(name) ? client.find_file(commit, name) : std::nullopt)
      listing[name] = *file;
  };
  try {
    listing = client.list_files(commit);
  } catch (const Error&) {
    std::ranges::for_each(usual_files(query), look_for);
    if (listing.empty()) throw;
    if (listing.contains(kShardIndexFile))
      std::ranges::for_each(indexed_shards(fetch(kShardIndexFile), query.repo), look_for);
  }
  std::set<std::string> names;
  for (const auto& [name, file] : listing) names.insert(name);
  // vLLM fetches Mistral's own copy of the weights, which serves as well as the other.
  if (names.contains(kConsolidatedFile) && cache.holds(commit, listing.at(kConsolidatedFile))) {
    std::erase_if(names, [&](const std::string& name) {
      return name.ends_with(".safetensors") && !cache.holds(commit, listing.at(name));
    });
  }

  // A gated model lists its files but refuses them, and says why only then. So ask for a small one first.
  if (names.contains("config.json") && query.wanted != WantedFiles::gguf) fetch("config.json");

  std::vector<RemoteFile> missing;
  for (const std::string& name : select_files(query, names, fetch)) {
    if (!cache.holds(commit, listing.at(name))) missing.push_back(listing.at(name));
  }
  download_blobs(client, cache, commit, missing, query.repo);
  for (const RemoteFile& file : missing) cache.link(commit, file);
}

std::filesystem::path find_snapshot(const FileQuery& query, const std::string& revision, const std::string& pinned) {
  if (!is_contained_path(revision)) fail_usage("\"{}\" is not the name of a branch, a tag or a commit", revision);
  const HubSettings settings = HubSettings::from_environment();
  const RepoCache cache(settings.cache, query.repo);
  const std::optional<std::string> cached = find_cached(cache, query, pinned.empty() ? revision : pinned);
  if (settings.offline) {
    if (cached) return cache.snapshot(*cached);
    fail(
        "{} is not a local path, the cache {} does not hold all of its revision {}, and HF_HUB_OFFLINE is set. Unset "
        "that to download it",
        query.repo, settings.cache.string(), revision);
  }

  const HubClient client(settings, query.repo, revision);
  std::string commit;
  try {
    commit = !pinned.empty() ? pinned : client.find_commit(/*patient=*/!cached);
    complete_snapshot(client, cache, query, commit);
  } catch (const Error& error) {
    if (!cached) throw;
    log_warning("using the cached copy of {} (commit {:.7}), {}: {}", query.repo, *cached,
                commit.empty() || commit == *cached ? "which could not be checked"
                                                    : "as the newer " + commit.substr(0, 7) + " could not be fetched",
                error.what());
    return cache.snapshot(*cached);
  }
  cache.record_commit(revision, commit);
  return cache.snapshot(commit);
}

// Remembered, so that all that a process takes from a repository is of one commit, even if the branch moves meanwhile.
std::filesystem::path snapshot_of(const FileQuery& query, const std::string& revision) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, std::string> commits;  // By repository and revision.
  static std::map<std::pair<FileQuery, std::string>, std::filesystem::path> known;
  const std::lock_guard lock(mutex);
  try {
    std::string& commit = commits[{query.repo, revision}];
    std::filesystem::path& snapshot = known[{query, revision}];
    if (snapshot.empty()) snapshot = find_snapshot(query, revision.empty() ? "main" : revision, commit);
    commit = snapshot.filename().string();
    return snapshot;
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot use {} in the cache: {}. HF_HOME chooses another place", error.path1().string(),
         error.code().message());
  }
}

FileQuery model_query(const std::string& model, const HubOptions& options) {
  const size_t colon = model.find(':');
  const std::string repo = model.substr(0, colon);
  if (!is_repo_name(repo) || repo.ends_with(".gguf")) {
    fail("the model {} does not exist as a file or folder, and is not a hub name (org/name or org/name:file.gguf)",
         model);
  }
  if (colon != std::string::npos) return {repo, WantedFiles::gguf, model.substr(colon + 1)};
  if (!options.weights) return {repo, WantedFiles::model_without_weights, {}};
  return {repo, options.licenses ? WantedFiles::model_with_licenses : WantedFiles::model, {}};
}

}  // namespace

std::filesystem::path resolve_model(const std::string& model, const HubOptions& options) {
  if (is_local_path(model)) {
    if (!options.revision.empty()) fail_usage("--revision is for models on the hub, but {} is a local path", model);
    return model;
  }
  const FileQuery query = model_query(model, options);
  std::filesystem::path snapshot = snapshot_of(query, options.revision);
  if (query.wanted != WantedFiles::gguf) return snapshot;
  return snapshot /
         find_gguf(query.repo, query.gguf_file,
                   RepoCache(HubSettings::from_environment().cache, query.repo).list_files(snapshot.filename()));
}

bool needs_download(const std::string& model, const std::string& revision) {
  if (is_local_path(model) || !is_contained_path(revision.empty() ? "main" : revision)) return false;
  const FileQuery query = model_query(model, {revision});
  return !find_cached(RepoCache(HubSettings::from_environment().cache, query.repo), query,
                      revision.empty() ? "main" : revision);
}

std::string resolve_commit(const std::string& model, const HubOptions& options) {
  return is_local_path(model) ? "" : snapshot_of(model_query(model, options), options.revision).filename().string();
}

std::filesystem::path resolve_adapter(const std::string& adapter) {
  if (is_local_path(adapter)) return adapter;
  if (!is_repo_name(adapter))
    fail("the adapter {} does not exist as a folder, and is not a hub name (org/name)", adapter);
  return snapshot_of({adapter, WantedFiles::adapter, {}}, {});
}

}  // namespace millrace
