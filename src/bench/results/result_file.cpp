#include "bench/results/result_file.h"

#include <fstream>
#include <string>
#include <utility>

#include "base/machine.h"
#include "base/version.h"
#include "io/staged_file.h"

namespace millrace {
namespace {

constexpr int kResultFormat = 1;

Json cpu_model_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return nullptr;
}

}  // namespace

Json result_header(std::string_view command, Json settings) {
  return {{"format", kResultFormat},
          {"command", command},
          {"version", version()},
          {"hardware",
           {{"device", nullptr},
            {"cpu", cpu_model_name()},
            {"cpu_cores", usable_cores()},
            {"host_memory_bytes", host_memory().total_bytes}}},
          {"settings", std::move(settings)},
          {"complete", false}};
}

void save_result_file(const std::filesystem::path& path, const Json& document) {
  if (!path.empty() && (!is_stream(path) || document["complete"] == true))
    write_whole_file(path, dump_json(document, 2) + "\n");
}

ResultFile::ResultFile(std::filesystem::path path, Json settings, bool resume)
    : path_(std::move(path)), document_(result_header("bench", std::move(settings))) {
  document_["cells"] = Json::array();
  if (resume && std::filesystem::exists(path_)) {
    Json earlier = read_json_file(path_);
    for (const char* key : {"format", "command", "version", "settings"}) {
      if (!earlier.is_object() || earlier[key] != document_[key]) {
        fail("cannot resume {}: its `{}` is not this run's. Give --overwrite in place of --resume to start again",
             path_.string(), key);
      }
    }
    if (!earlier["cells"].is_array()) fail("cannot resume {}: it has no cells", path_.string());
    document_ = std::move(earlier);
  }
}

void ResultFile::add(Json cell) {
  if (document_["hardware"]["device"].is_null()) document_["hardware"]["device"] = cell["device"];
  document_["cells"].push_back(std::move(cell));
  save_result_file(path_, document_);
}

void ResultFile::finish() {
  document_["complete"] = true;
  save_result_file(path_, document_);
}

}  // namespace millrace
