// The parts that need no server. test_hub.py drives the rest against a mock.
#include "hub/hub.h"

#include "hub/names.h"
#include "hub/sha.h"
#include "net/http.h"
#include "support/support.h"

namespace millrace {
namespace {

std::string digest_in_pieces(Sha::Kind kind, std::string_view text, size_t piece) {
  Sha hash(kind);
  for (size_t at = 0; at < text.size(); at += piece) hash.update(text.substr(at, piece));
  return hash.finish();
}

TEST(Sha, GivesTheStandardsExamples) {
  struct Example {
    std::string text, sha1, sha256;
  };
  const std::vector<Example> examples = {
      {"", "da39a3ee5e6b4b0d3255bfef95601890afd80709",
       "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
      {"abc", "a9993e364706816aba3e25717850c26c9cd0d89d",
       "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
      {"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", "84983e441c3bd26ebaae4aa1f95129e5e54670f1",
       "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"},
      {std::string(1000000, 'a'), "34aa973cd4c4daa4f61eeb2bdbad27316534016f",
       "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
  };
  for (const Example& example : examples) {
    for (const size_t piece : {37, 1000}) {
      EXPECT_EQ(digest_in_pieces(Sha::Kind::sha1, example.text, piece), example.sha1);
      EXPECT_EQ(digest_in_pieces(Sha::Kind::sha256, example.text, piece), example.sha256);
    }
  }
}

TEST(HubNames, PathsStayInside) {
  for (const char* path : {"a", "a/b.gguf", "a..b", ".gitattributes", "refs/pr/1"})
    EXPECT_TRUE(is_contained_path(path)) << path;
  for (const char* path : {"", "/a", "..", "../a", "a/../../b", "a/", "a//b", "./a", "a\\b", "a\nb"}) {
    EXPECT_FALSE(is_contained_path(path)) << path;
  }
}

TEST(HubNames, RepositoriesHaveAnOwnerAndAName) {
  EXPECT_TRUE(is_repo_name("Qwen/Qwen2.5-0.5B_x"));
  for (const char* name : {"gpt2", "a/b/c", "./a", "../a", "/a", "a/..", "a--b/c", "a/b?c", "a b/c"}) {
    EXPECT_FALSE(is_repo_name(name)) << name;
  }
}

TEST(HubNames, AreEscapedInAddresses) {
  EXPECT_EQ(url_escape("refs/pr/1"), "refs%2Fpr%2F1");
  EXPECT_EQ(url_escape("a b/é#?.gguf", "/"), "a%20b/%C3%A9%23%3F.gguf");
}

TEST(ResolveModel, LocalPaths) {
  const testing::TempDir folder;
  const std::filesystem::path file = folder.write("sha256:abc", "");
  EXPECT_EQ(resolve_model(folder.path()), folder.path());
  EXPECT_EQ(resolve_model(file), file);
  EXPECT_EQ(resolve_adapter(folder.path()), folder.path());
  EXPECT_TRUE(
      testing::fails_with([&] { resolve_model(file, {.revision = "v2"}); }, "--revision is for models on the hub"));
  EXPECT_TRUE(testing::fails_with([&] { resolve_model(folder.path() / "absent"); }, "does not exist"));
  EXPECT_TRUE(testing::fails_with([&] { resolve_adapter(folder.path() / "absent"); }, "does not exist"));
}

}  // namespace
}  // namespace millrace
