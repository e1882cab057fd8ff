// Reading the two kinds of archive in which data sets are published. Both functions throw for a damaged one.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace millrace::eval {

// The regular files by name, as views of `tar`.
std::map<std::string, std::string_view> list_tar(std::string_view tar);

std::string read_zip_member(std::string_view zip, std::string_view name);

}  // namespace millrace::eval
