#include "hub/hub.h"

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
  const std::map<std::string, RemoteFile> listing = client.list_files(commit);
  std::set<std::string> names;
  for (const auto& [name, file] : listing) names.insert(name);

  const auto fetch = [&](const std::string& name) {
    const RemoteFile& file = listing.at(name);
    if (cache.holds(commit, file)) return cache.snapshot(commit) / name;
    download_blobs(client, cache, commit, {&file, 1}, query.repo);
    return cache.blob(file);
  };
  // A gated model lists its files but refuses them, and says why only then. So ask for a small one first.
  if (names.contains("config.json") && query.wanted != Wanted::gguf) fetch("config.json");

  std::vector<RemoteFile> missing;
  for (const std::string& name : select_files(query, names, fetch)) {
    if (!cache.holds(commit, listing.at(name))) missing.push_back(listing.at(name));
  }
  download_blobs(client, cache, commit, missing, query.repo);
  for (const RemoteFile& file : missing) cache.link(commit, file);
}

std::filesystem::path find_snapshot(const FileQuery& query, const std::string& revision) {
  if (!is_contained_path(revision)) fail_usage("\"{}\" is not the name of a branch, a tag or a commit", revision);
  const HubSettings settings = HubSettings::from_environment();
  const RepoCache cache(settings.cache, query.repo);
  const std::optional<std::string> cached = find_cached(cache, query, revision);
  if (settings.offline) {
    if (cached) return cache.snapshot(*cached);
    fail(
        "{} is not a local path, the cache {} does not hold all of its revision {}, and HF_HUB_OFFLINE is set. Unset "
        "that to download it",
        query.repo, settings.cache.string(), revision);
  }

  const HubClient client(settings, query.repo);
  std::string commit;
  try {
    commit = client.find_commit(revision, /*patient=*/!cached);
    complete_snapshot(client, cache, query, commit);
  } catch (const Error& error) {
    // Once a newer commit is known, the older one would be a silent substitute.
    if (!cached || (!commit.empty() && commit != *cached)) throw;
    log_warning("using the cached copy of {} (commit {:.7}), which could not be checked: {}", query.repo, *cached,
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
    std::string& commit =
        commits.try_emplace({query.repo, revision}, revision.empty() ? "main" : revision).first->second;
    std::filesystem::path& snapshot = known[{query, revision}];
    if (snapshot.empty()) snapshot = find_snapshot(query, commit);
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
  if (colon != std::string::npos) return {repo, Wanted::gguf, model.substr(colon + 1)};
  if (!options.weights) return {repo, Wanted::model_without_weights, {}};
  return {repo, options.licenses ? Wanted::model_with_licenses : Wanted::model, {}};
}

}  // namespace

std::filesystem::path resolve_model(const std::string& model, const HubOptions& options) {
  if (is_local_path(model)) {
    if (!options.revision.empty()) fail_usage("--revision is for models on the hub, but {} is a local path", model);
    return model;
  }
  const FileQuery query = model_query(model, options);
  const std::filesystem::path snapshot = snapshot_of(query, options.revision);
  return query.wanted == Wanted::gguf ? snapshot / query.gguf_file : snapshot;
}

std::string resolve_commit(const std::string& model, const HubOptions& options) {
  return is_local_path(model) ? "" : snapshot_of(model_query(model, options), options.revision).filename().string();
}

std::filesystem::path resolve_adapter(const std::string& adapter) {
  if (is_local_path(adapter)) return adapter;
  if (!is_repo_name(adapter))
    fail("the adapter {} does not exist as a folder, and is not a hub name (org/name)", adapter);
  return snapshot_of({adapter, Wanted::adapter, {}}, {});
}

}  // namespace millrace
