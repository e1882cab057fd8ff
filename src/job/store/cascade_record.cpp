#include "job/store/cascade_record.h"

#include <cmath>
#include <cstring>

#include "base/base64.h"
#include "base/json.h"
#include "base/json_optional.h"

namespace millrace {

std::string cascade_record(const CascadeRecord& record, bool with_head) {
  Json json = {{"key", record.key},
               {"begun_at", value_or_null(record.begun_at)},
               {"verdicts", record.verdicts},
               {"rows", record.rows},
               {"allowed_disagreements", record.allowed_disagreements},
               {"audits", record.audits},
               {"training_rows", record.training_rows},
               {"audited_rows", record.audited_rows},
               {"recalls", Json::array()},
               {"reason", record.reason},
               {"head_rows", record.head_rows}};
  for (const auto& [share, low, high] : record.recalls)
    json["recalls"].push_back(std::isnan(share) ? Json() : Json::array({share, low, high}));
  if (with_head && record.head) {
    json["head"] = encode_base64(std::as_bytes(std::span(record.head->weights)));
    json["landmarks"] = encode_base64(std::as_bytes(std::span(record.head->landmarks)));
  }
  return "cascade " + dump_json(json);
}

CascadeRecord read_cascade_record(const Json& record) {
  const auto count = [&](const char* key) {
    if (!record.at(key).is_number_unsigned() || record[key] >= INT32_MAX) fail("{} is out of range", key);
    return record[key].get<int>();
  };
  CascadeRecord read{.key = record.at("key").get<std::string>(),
                     .verdicts = record.at("verdicts").get<std::vector<OffsetRange>>(),
                     .rows = count("rows"),
                     .allowed_disagreements = count("allowed_disagreements"),
                     .audits = count("audits"),
                     .head_rows = count("head_rows"),
                     .training_rows = count("training_rows"),
                     .audited_rows = count("audited_rows"),
                     .reason = record.at("reason").get<std::string>()};
  if (!record.at("begun_at").is_null()) read.begun_at = record["begun_at"].get<uint64_t>();
  for (const Json& recall : record.at("recalls")) {
    read.recalls.push_back(recall.is_null() ? RecallEstimate{}
                                            : RecallEstimate{recall.at(0).get<double>(), recall.at(1).get<double>(),
                                                             recall.at(2).get<double>()});
  }
  const auto floats = [&](const char* key) {
    const std::string bytes = decode_base64(record.at(key).get<std::string>()).value();
    std::vector<float> values(bytes.size() / sizeof(float));
    if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
    return values;
  };
  if (record.contains("head"))
    read.head = std::make_shared<StoredHead>(StoredHead{floats("head"), floats("landmarks")});
  return read;
}

}  // namespace millrace
