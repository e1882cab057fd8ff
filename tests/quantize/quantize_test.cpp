#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "formats/folder.h"
#include "formats/safetensors.h"
#include "quantize/safetensors_writer.h"
#include "quantize/staged_output.h"
#include "support/support.h"

namespace millrace {
namespace {

using testing::fails_with;
using testing::TempDir;
using Names = std::vector<std::string>;

TEST(SafetensorsWriter, ShardsKeepCompanionsTogetherAndAligned) {
  const TempDir folder;
  SafetensorsWriter writer(folder.path(), 16);
  for (const std::string name : {"a", "b", "c"}) {
    writer.add({{"", name + ".codes", "U8", {3}, Bytes(std::vector<uint8_t>{1, 2, 3})},
                {"", name + ".scale", "F32", {1}, Bytes(std::vector<float>{0.5F})}});
  }
  writer.finish();
  EXPECT_EQ(file_names(folder.path()), (Names{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                                              "model.safetensors.index.json"}));
  const TensorTable tensors = read_safetensors_folder(folder.path());
  for (const std::string name : {"a", "b", "c"}) {
    EXPECT_EQ(tensors.at(name + ".codes").data.text(), "\1\2\3");
    EXPECT_EQ(tensors.at(name + ".scale").data.as<float>()[0], 0.5F);
    EXPECT_EQ(tensors.at(name + ".codes").file, tensors.at(name + ".scale").file);
  }
}

TEST(StagedOutput, AppearsOnlyOnCommitAndReplacesNothing) {
  const TempDir folder;
  const std::filesystem::path target = folder.path() / "out";
  {
    const StagedOutput abandoned(target);
    write_whole_file(abandoned.path(), "half");
    EXPECT_TRUE(fails_with([&] { const StagedOutput second(target); }, "another process"));
  }
  EXPECT_EQ(file_names(folder.path()), Names{});

  folder.write("out.unfinished/partial", "from a run that was killed");
  std::filesystem::create_directory(target);
  {
    StagedOutput output(target / "");
    write_whole_file(output.path(), "whole");
    EXPECT_EQ(output.commit(), 5);
  }
  EXPECT_EQ(file_names(folder.path()), Names{"out"});
  EXPECT_TRUE(fails_with([&] { const StagedOutput again(target); }, "exists"));
  EXPECT_EQ(map_file(target).text(), "whole");
}

}  // namespace
}  // namespace millrace
