#include "eval/datasets.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "hub/cache.h"
#include "hub/settings.h"
#include "hub/sha.h"
#include "io/archive.h"
#include "net/http.h"

namespace millrace::eval {
namespace {

constexpr size_t kMostDownloadBytes = size_t{256} << 20;

using DataFiles = std::map<std::string, std::string>;  // Contents by path under the data folder.

DataFiles take_whole(const std::string& name, std::string_view download) { return {{name, std::string(download)}}; }

// `rename` gives the name under which to keep a member of the archive, or an empty one.
DataFiles take_members(std::string_view download, const std::function<std::string(const std::string&)>& rename) {
  File archive = File::scratch(std::filesystem::temp_directory_path());
  archive.append(download);
  DataFiles files;
  read_archive(archive, kMostDownloadBytes, [&](const std::string& member) -> ByteSink {
    const std::string name = rename(member);
    if (name.empty()) return nullptr;
    return [&contents = files[name]](std::string_view bytes) { contents += bytes; };
  });
  return files;
}

DataFiles take_from_zip(const std::string& name, std::string_view download) {
  return take_members(download, [&](const std::string& member) { return member == name ? name : ""; });
}

DataFiles take_first_lines(const std::string& name, std::string_view download) {
  size_t end = 0;
  for (int lines = 0; end < download.size() && lines < 200; ++end) lines += download[end] == '\n' ? 1 : 0;
  return take_whole(name, download.substr(0, end));
}

DataFiles take_mmlu_tables(const std::string& name, std::string_view download) {
  return take_members(download, [&](const std::filesystem::path& path) {
    const std::string split = path.parent_path().filename().string();
    const std::string file = path.filename().string();
    const bool is_table = (split == "dev" || split == "test") && file.ends_with(".csv") && !file.starts_with('.');
    return is_table ? fmt::format("{}/{}/{}", name, split, file) : "";
  });
}

struct DataSource {
  std::string_view name;  // A file or folder under the data folder.
  std::string_view origin;
  std::string_view file;  // Under `origin`, and under a mirror.
  std::string_view sha256;
  DataFiles (*take)(const std::string& name, std::string_view download) = take_whole;
  std::string_view taken_sha256;  // Of what is kept, in the order of its names: a mirror may pack it otherwise.
};

constexpr std::string_view kGsm8kOrigin =
    "https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/"
    "grade_school_math/data";
constexpr std::string_view kMtBenchOrigin =
    "https://raw.githubusercontent.com/lm-sys/FastChat/587d5cfa1609a43d192cedb8441cac3c17db105d/fastchat/llm_judge/"
    "data";

constexpr DataSource kDataSources[] = {
    {"mmlu", "https://huggingface.co/datasets/cais/mmlu/resolve/c30699e8356da336a370243923dbaf21066bb9fe", "data.tar",
     "bec563ba4bac1d6aaf04141cd7d1605d7a5ca833e38f994051e818489592989b", take_mmlu_tables,
     "f291eb03e9cd7ec4d0ef7046736dc042feb86425902e73e9908cd80943a7b951"},
    {"gsm8k/test.jsonl", kGsm8kOrigin, "test.jsonl",
     "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"},
    {"gsm8k/train_first200.jsonl", kGsm8kOrigin, "train.jsonl",
     "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465", take_first_lines,
     "03a8e89683ff5335dd79e1d8468ede692f263b4de113e59025833eeadc0f05a9"},
    {"humaneval/HumanEval.jsonl.gz",
     "https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data",
     "HumanEval.jsonl.gz", "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef"},
    {"mt_bench/question.jsonl", kMtBenchOrigin, "mt_bench/question.jsonl",
     "119565adbab82227089cefdb44c8d7e2cf04dc0a0ec233634c82e7d4e2a944f7"},
    {"mt_bench/judge_prompts.jsonl", kMtBenchOrigin, "judge_prompts.jsonl",
     "fd283293406d024f44c174b094ef48031d0687a4682fd3a56b29b138f80281b6"},
    {"mt_bench/reference_answer/gpt-4.jsonl", kMtBenchOrigin, "mt_bench/reference_answer/gpt-4.jsonl",
     "f957a5bc977badb66885ec970e6cd08527845780313f0995764260e5777b9b3f"},
    {"wikitext-2-raw/wiki.test.raw", "https://wikitext.smerity.com", "wikitext-2-raw-v1.zip",
     "ef7edb566e3e2b2d31b29c1fdb0c89a4cc683597484c3dc2517919c615435a11", take_from_zip,
     "173c87a53759e0201f33e0ccf978e510c2042d7f2cb78229d9a50d79b9e7dd08"},
};

std::string environment_text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string fetch(const std::string& url) {
  const HubSettings settings = HubSettings::from_environment();
  if (settings.offline) fail("HF_HUB_OFFLINE is set");
  log_info("Downloading {}", url);
  std::string bytes;
  Progress progress("Downloading", 0, "bytes");
  const HttpSink keep = [&](const HttpResponse& response, std::string_view piece) {
    if (bytes.empty()) progress.set_total(std::strtoll(response.header("content-length").c_str(), nullptr, 10));
    bytes += piece;
    if (bytes.size() > kMostDownloadBytes) fail("it is larger than any of the data sets");
    progress.advance(std::ssize(piece));
  };
  const HttpResponse response =
      http_get({.url = url, .token_url = url, .patience_seconds = settings.patience_seconds}, keep);
  if (!response.transport_error.empty()) fail("{}", response.transport_error);
  if (!response.is_success()) fail("HTTP {}", response.status);
  return bytes;
}

DataFiles download_checked(const DataSource& source) {
  std::string mirror = environment_text("MILLRACE_DATA_MIRROR");
  while (mirror.ends_with('/')) mirror.pop_back();
  const std::string url = fmt::format("{}/{}", mirror.empty() ? source.origin : mirror, source.file);
  try {
    const std::string download = fetch(url);
    DataFiles files = source.take(std::string(source.name), download);
    Sha whole(Sha::Kind::sha256);
    Sha taken(Sha::Kind::sha256);
    whole.update(download);
    for (const auto& [name, contents] : files) taken.update(contents);
    const std::string sha256 = whole.finish();
    if (sha256 != source.sha256 && taken.finish() != source.taken_sha256) {
      fail("its SHA-256 is {}, not {}", sha256, source.sha256);
    }
    return files;
  } catch (const Error& error) {
    fail("cannot download {}: {}. Try again, or give a folder with the data as --data.", url, error.what());
  }
}

// Whole or not at all, even with several processes at it.
void install_data(const DataSource& source, const std::filesystem::path& folder) {
  const DataFiles files = download_checked(source);
  const std::filesystem::path staging = folder / fmt::format("partial-{}", getpid());
  for (const auto& [name, contents] : files) {
    make_parent_folders(staging / name);
    File file(staging / name, O_WRONLY | O_CREAT | O_TRUNC);
    file.append(contents);
    file.sync();
  }
  const std::filesystem::path target = folder / source.name;
  make_parent_folders(target);
  std::error_code error;
  std::filesystem::rename(staging / source.name, target, error);
  std::filesystem::remove_all(staging);
  if (!std::filesystem::exists(target)) fail("cannot write {}: {}", target.string(), error.message());
}

}  // namespace

std::filesystem::path cache_folder() {
  const std::filesystem::path caches = environment_text("XDG_CACHE_HOME");
  return (caches.empty() ? std::filesystem::path(environment_text("HOME")) / ".cache" : caches) / "millrace";
}

std::filesystem::path find_data(const std::filesystem::path& data, std::initializer_list<std::string_view> names) {
  if (!data.empty()) {
    for (const std::string_view name : names) {
      if (std::filesystem::exists(data / name)) return data / name;
    }
    fail("--data: there is no {}. Without --data it is downloaded.", (data / *names.begin()).string());
  }
  const auto* source = std::ranges::find(kDataSources, names.end()[-1], &DataSource::name);
  MILLRACE_CHECK(source != std::end(kDataSources));
  const std::filesystem::path folder = cache_folder() / "data";
  if (!std::filesystem::exists(folder / source->name)) install_data(*source, folder);
  return folder / source->name;
}

}  // namespace millrace::eval
