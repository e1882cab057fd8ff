// Result files, up to the page or the Markdown that `report` makes of them.
#include "base/utf8.h"
#include "fuzz/result_samples.h"
#include "fuzz/target.h"
#include "report/report.h"

namespace millrace::fuzz {
namespace {

void run_report(std::string_view input) {
  const Parts parts(input);
  const bool is_page = input.size() % 2 == 0;
  report::ReportOptions options{.output = fresh_folder() / (is_page ? "report.html" : "report.md")};
  for (const char* name : {"bench", "eval", "plan"}) {
    if (const auto text = parts.find(name)) options.results.push_back(write_file(name, *text));
  }
  if (const auto text = parts.find("baseline")) options.baselines.push_back(write_file("baseline", *text));
  report::write_report(options);

  const Bytes written = map_file(options.output);
  require(is_valid_utf8(written.text()) && written.size() < 4 << 20, "a report is UTF-8 text of a modest size");
  const auto adds = [&](std::string_view text) {
    return written.text().find(text) != std::string_view::npos && input.find(text) == std::string_view::npos;
  };
  for (const std::string_view text :
       {"\"nan", "\"-nan", "\"inf\"", "\"-inf", " nan ", " -nan", " inf ", ",nan", ",-nan"}) {
    require(!adds(text), "no figure or coordinate is " + std::string(text));
  }
  require(!is_page || written.text().find("<blink") == std::string_view::npos, "a file's text does not become markup");
}

std::vector<std::string> report_seeds() {
  const std::string bench = sample_bench_file();
  return {
      part("bench", bench) + part("eval", kSampleEvalFile),
      part("eval", kSampleEvalFile) + part("baseline", kSampleEvalFile), part("plan", kSamplePlanFile),
      part("bench", bench) + part("baseline", bench),
      part("bench", R"({"format": 1, "settings": {"url": "<blink>", "dataset": "`|*"}, "cells": [{"model": "<blink>",
              "request_rate": 2, "goodput_per_s": 1, "output_tokens_per_s": 5, "workload": "classification"},
              {"model": "a/b", "error": "<blink>", "failed": 1}]})")};
}

const Registration kReport({"report", run_report, report_seeds, {"report"}, 200});

}  // namespace
}  // namespace millrace::fuzz
