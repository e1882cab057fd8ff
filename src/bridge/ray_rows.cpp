#include "bridge/ray_rows.h"

#include <filesystem>
#include <unordered_map>
#include <utility>

#include "base/json.h"
#include "bridge/messages.h"
#include "hub/hub.h"
#include "io/python_helper.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

// A worker has another current folder.
std::string absolute_if_present(const std::string& name) {
  return fs::exists(name) ? fs::absolute(name).string() : name;
}

Json ray_settings(const JobSpec& spec, const RayOptions& options, const RemoteWork& work) {
  const EngineOptions& engine = spec.engine;
  Json settings;
  settings["address"] = options.address;
  settings["workers"] = options.workers.value_or(0);
  settings["batch_size"] = options.batch_size.value_or(0);
  settings["rows"] = work.rows.size();
  settings["model"] = absolute_if_present(engine.model);
  settings["device"] = engine.dtype == DType::f32 && engine.device == "auto" ? "cpu" : engine.device;
  settings["flags"] = options.engine_flags;
  // The branch may move before a worker starts, and its rows would then not be those of the journal's model.
  const std::string commit = resolve_commit(engine.model, {engine.revision, !engine.dummy_weights});
  if (!commit.empty()) settings["flags"].push_back("--revision=" + commit);
  if (!engine.chat_template_file.empty()) {
    settings["flags"].push_back("--chat-template=" + absolute_if_present(engine.chat_template_file));
  }
  for (const AdapterOption& adapter : engine.adapters) {
    const Json module = {{"name", adapter.name}, {"path", absolute_if_present(adapter.path)}};
    settings["flags"].push_back("--lora-modules=" + dump_json(module));
  }
  settings["question"] = question_message(spec);
  // A worker sees no columns, so it cannot tell which placeholders spell that of --truncate.
  settings["opening"]["shortened"] = work.task.shortened_values();
  settings["opening"]["now"] = work.stamp.template_time;
  return settings;
}

class RayRun {
 public:
  RayRun(const RemoteWork& work, const fs::path& scratch_folder) : work_(work), scratch_folder_(scratch_folder) {}

  bool run(const Json& settings) {
    File rows = File::scratch(scratch_folder_);
    rows.append(dump_json(settings) + "\n");
    if (!write_rows(rows)) return false;
    if (!waiting_.empty() && !collect_replies(rows)) return false;
    for (const auto& [row, error] : unreadable_) work_.sink(row, work_.task.reject(error), {});
    return true;
  }

 private:
  // [number, values], in the plan's order: rows that start alike then share a batch, and so a prefix cache.
  bool write_rows(File& file) {
    std::string buffer;
    for (const PlannedRow& row : work_.rows) {
      try {
        (buffer += dump_json(Json::array({row.row, work_.task.sketch(row.row).values}))) += '\n';
        waiting_.emplace(row.row, row);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid_request) throw;
        unreadable_.emplace_back(row, error);
      }
      if (buffer.size() < size_t{1} << 20) continue;
      file.append(std::exchange(buffer, {}));
      if (work_.should_stop()) return false;
    }
    file.append(buffer);
    return true;
  }

  bool collect_replies(const File& rows) {
    PythonHelper driver("ray", {&rows}, scratch_folder_);
    std::string text;
    while (const std::optional<std::string> more = driver.read()) {
      text += *more;
      size_t start = 0;
      for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
        record(parse_json(std::string_view(text).substr(start, end - start), "a worker's reply"));
      }
      text.erase(0, start);
      if (work_.should_stop()) return false;
    }
    if (!waiting_.empty()) fail("Ray ended without answers for {} rows", waiting_.size());
    return true;
  }

  void record(const Json& reply) {
    const auto entry = waiting_.extract(reply.at("row").get<RowNumber>());
    if (!entry) return;  // Ray ran its batch twice.
    if (reply.contains("error")) {
      work_.sink(entry.mapped(), work_.task.reject(read_error_message(reply["error"])), {});
    } else {
      const RowReply row = read_row_message(reply.at("result"));
      work_.sink(entry.mapped(), row.result, row.usage);
    }
  }

  const RemoteWork& work_;
  const fs::path scratch_folder_;
  std::unordered_map<RowNumber, PlannedRow> waiting_;
  // Recorded last: the first result replaces an old output, which a job that cannot start must leave alone.
  std::vector<std::pair<PlannedRow, Error>> unreadable_;
};

}  // namespace

RemoteRunner ray_runner(const JobSpec& spec, const RayOptions& options) {
  return [&spec, &options](const RemoteWork& work) {
    return RayRun(work, fs::absolute(spec.output).parent_path()).run(ray_settings(spec, options, work));
  };
}

}  // namespace millrace
