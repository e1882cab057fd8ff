// Finding the public data sets' files, and downloading them where the user gives no folder.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

namespace millrace::eval {

// ~/.cache/millrace, or where XDG_CACHE_HOME puts it.
std::filesystem::path cache_folder();

// The first of `names` that is in the folder `data`. If `data` is empty, the last of them in the cache, downloaded and
// checked if it is not yet there.
std::filesystem::path find_data(const std::filesystem::path& data, std::initializer_list<std::string_view> names);

}  // namespace millrace::eval
