#include "plan/candidate.h"

#include <tuple>
#include <vector>

#include "base/json.h"
#include "formats/checkpoint.h"
#include "hub/hub.h"
#include "hub/names.h"

namespace millrace {
namespace {

// A result file may name any path, and a device or a pipe could be read without end.
bool is_file_or_folder(const std::string& name) {
  std::error_code unreadable;
  return std::filesystem::is_directory(name, unreadable) || std::filesystem::is_regular_file(name, unreadable);
}

// A folder is called after its model, or lies in the hub's cache as models--org--name/snapshots/COMMIT.
const CatalogueModel* entry_of_folder(const std::filesystem::path& folder, const Catalogue& catalogue) {
  std::filesystem::path path = (std::filesystem::absolute(folder) / "").lexically_normal().parent_path();
  if (path.parent_path().filename() != "snapshots") return catalogue.find_model(path.filename().string());
  const std::string name = path.parent_path().parent_path().filename().string();
  const size_t dashes = name.rfind("--");
  return dashes == std::string::npos ? nullptr : catalogue.find_model(name.substr(dashes + 2));
}

Candidate from_entry(const CatalogueModel& entry) {
  try {
    return {.name = entry.name,
            .run_name = entry.hub,
            .spec = parse_model_spec(*entry.config, Json()),
            .stored = entry.quantization,
            .entry = &entry};
  } catch (const Error& error) {
    fail("the catalogue's model {}: {}", entry.name, error.what());
  }
}

Candidate from_files(const std::string& name, const std::filesystem::path& path, const CatalogueModel* entry) {
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(path, 1);
  Candidate candidate{name, name, read_model_spec(*checkpoint), path, checkpoint->quantization()};
  candidate.has_int8_activations = checkpoint->asks_for_int8_activations();
  if (entry != nullptr && have_same_shape(from_entry(*entry).spec, candidate.spec)) candidate.entry = entry;
  return candidate;
}

}  // namespace

bool have_same_shape(const ModelSpec& a, const ModelSpec& b) {
  const auto sizes = [](const ModelSpec& spec) {
    std::vector<std::array<int, 4>> kinds;
    kinds.reserve(spec.mixers.attention.size());
    for (const AttentionSpec& kind : spec.mixers.attention)
      kinds.push_back({kind.heads, kind.kv_heads, kind.head_dim, kind.window});
    return std::tuple(spec.family, spec.layers, spec.hidden_size, spec.vocab_size, spec.tied_embeddings, kinds,
                      spec.mixers.delta);
  };
  return sizes(a) == sizes(b);
}

Candidate find_candidate(const std::string& name, const std::string& revision, const Catalogue& catalogue) {
  const HubOptions hub{.revision = revision, .weights = false};
  if (is_file_or_folder(name)) return from_files(name, resolve_model(name, hub), entry_of_folder(name, catalogue));
  const CatalogueModel* entry = catalogue.find_model(name);
  if (entry != nullptr && is_file_or_folder(entry->hub)) {
    Candidate candidate = from_files(entry->hub, entry->hub, entry);
    candidate.name = entry->name;
    return candidate;
  }
  if (entry != nullptr) return from_entry(*entry);

  std::vector<std::string> known;
  known.reserve(catalogue.models.size());
  for (const CatalogueModel& model : catalogue.models) known.push_back(model.name);
  const std::string repo = name.substr(0, name.find(':'));
  const std::string hint = near_matches(repo.substr(repo.rfind('/') + 1), known);
  if (!is_repo_name(repo)) fail("the model {} is not in the catalogue, and is no file or folder. {}", name, hint);
  std::filesystem::path path;
  try {
    path = resolve_model(name, hub);
  } catch (const Error& error) {
    fail("{}\nIt is not in the catalogue either. {}", error.what(), hint);
  }
  return from_files(name, path, nullptr);
}

std::optional<Candidate> recognize_candidate(const std::string& name, const Catalogue& catalogue) {
  if (is_file_or_folder(name) || catalogue.find_model(name) != nullptr) return find_candidate(name, "", catalogue);
  const CatalogueModel* entry = name.empty() ? nullptr : entry_of_folder(name, catalogue);
  return entry == nullptr ? std::nullopt : std::optional(from_entry(*entry));
}

}  // namespace millrace
