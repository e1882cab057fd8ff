#include "serve/records.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/log.h"
#include "io/staged_file.h"
#include "serve/http.h"

namespace millrace {
namespace {

constexpr int kRecordFormat = 1;
constexpr size_t kIdDigits = 24;

std::string take_parameter(Query& query, const std::string& name, std::string fallback) {
  auto entry = query.extract(name);
  return entry ? std::move(entry.mapped()) : std::move(fallback);
}

}  // namespace

std::string random_id(std::string_view prefix) {
  std::array<uint32_t, 3> bits{};
  if (getentropy(bits.data(), sizeof(bits)) != 0) fail("cannot make an id: {}", system_error_text());
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, bits[0], bits[1], bits[2]);
}

void link_or_copy(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::filesystem::remove(to);
  std::error_code no_link;
  std::filesystem::create_hard_link(from, to, no_link);
  if (no_link) std::filesystem::copy_file(from, to);
  File(to, O_RDONLY).sync();
  sync_folder_of(to);
}

void make_private_folder(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  std::error_code unsupported;
  std::filesystem::permissions(folder, std::filesystem::perms::owner_all, unsupported);
}

Records::Records(std::filesystem::path folder, std::string kind, std::string_view id_prefix, const Test& is_whole)
    : folder_(std::move(folder)), kind_(std::move(kind)) {
  make_private_folder(folder_);
  std::map<std::filesystem::path, std::string> owners;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder_)) {
    const std::filesystem::path& path = entry.path();
    const std::string name = path.filename();
    const std::string id = name.substr(0, name.find('.'));
    const bool is_ours = id.starts_with(id_prefix) && id.size() == id_prefix.size() + kIdDigits &&
                         id.find_first_not_of("0123456789abcdef", id_prefix.size()) == std::string::npos;
    if (is_ours && name == id + ".json") load(path, is_whole);
    if (is_ours) owners.emplace(path, id);
  }
  for (const auto& [path, id] : owners) {
    // A crash came before its record was written.
    if (!owners.contains(folder_ / (id + ".json"))) std::filesystem::remove_all(path);
  }
}

void Records::load(const std::filesystem::path& path, const Test& is_whole) {
  Json record;
  try {
    record = read_json_file(path);
  } catch (const Error& error) {
    log_warning("a {} is skipped: {}", kind_, error.what());
    return;
  }
  if (record.is_object() && record["format"].is_number_integer() && record["format"] > kRecordFormat) {
    fail("{} is not a record of format {}. Use the Millrace that wrote it, or another --state-dir", path.string(),
         kRecordFormat);
  }
  if (!record.is_object() || record["format"] != kRecordFormat || !record["sequence"].is_number_unsigned() ||
      record["sequence"].get<uint64_t>() > INT64_MAX / 2 || !record["object"].is_object() ||
      record["object"]["id"] != path.stem().string() || !is_whole(record["object"])) {
    log_warning("a {} is skipped: {} is damaged", kind_, path.string());
    return;
  }
  const auto sequence = record["sequence"].get<int64_t>();
  next_sequence_ = std::max(next_sequence_, sequence + 1);
  entries_[path.stem()] = {sequence, std::move(record["object"])};
}

Json& Records::at(const std::string& id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) throw StatusError(404, fmt::format("there is no {} '{:.100}'", kind_, id), "not_found");
  return found->second.object;
}

void Records::save(const Json& object) {
  const auto id = object["id"].get<std::string>();
  Entry entry{contains(id) ? entries_[id].sequence : next_sequence_++, object};
  StagedFile file(folder_ / (id + ".json"));
  file.append(dump_json({{"format", kRecordFormat}, {"sequence", entry.sequence}, {"object", object}}, 2) + "\n");
  file.seal();
  file.publish();
  entries_[id] = std::move(entry);
}

void Records::remove(const std::string& id) {
  const std::filesystem::path path = folder_ / (at(id)["id"].get<std::string>() + ".json");
  std::filesystem::remove(path);
  sync_folder_of(path);
  entries_.erase(id);
}

std::vector<const Json*> Records::oldest_first() const {
  std::map<int64_t, const Json*> ordered;
  for (const auto& [id, entry] : entries_) ordered.emplace(entry.sequence, &entry.object);
  std::vector<const Json*> objects;
  objects.reserve(ordered.size());
  for (const auto& [sequence, object] : ordered) objects.push_back(object);
  return objects;
}

Json Records::page(Query query, int default_limit, int max_limit, const Test& wanted) const {
  const std::string after = take_parameter(query, "after", "");
  const std::string order = take_parameter(query, "order", "desc");
  const std::string count = take_parameter(query, "limit", std::to_string(default_limit));
  int limit = 0;
  if (*std::from_chars(count.data(), count.data() + count.size(), limit).ptr != '\0' || limit < 1 ||
      limit > max_limit) {
    fail_request("limit", "'limit' must be from 1 to {}", max_limit);
  }
  if (order != "asc" && order != "desc") fail_request("order", "'order' must be asc or desc");
  if (!after.empty() && !contains(after)) fail_request("after", "'after' is not the id of a {}", kind_);
  if (!query.empty()) fail_request("", "'{:.100}' is not a parameter of this list", query.begin()->first);

  std::vector<const Json*> objects = oldest_first();
  if (order == "desc") std::ranges::reverse(objects);
  if (!after.empty()) objects.erase(objects.begin(), std::ranges::find(objects, &entries_.at(after).object) + 1);
  if (wanted) std::erase_if(objects, [&wanted](const Json* object) { return !wanted(*object); });
  Json data = Json::array();
  for (size_t i = 0; i < objects.size() && std::cmp_less(i, limit); ++i) data.push_back(*objects[i]);
  return {{"object", "list"},
          {"data", data},
          {"first_id", data.empty() ? Json() : data.front()["id"]},
          {"last_id", data.empty() ? Json() : data.back()["id"]},
          {"has_more", objects.size() > data.size()}};
}

}  // namespace millrace
