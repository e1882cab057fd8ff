// Downloads into the cache's blobs. A blob gets its name only once its size and hash are those that the hub lists.
#pragma once

#include <span>
#include <string>

#include "hub/cache.h"
#include "hub/client.h"

namespace millrace {

// Several files at once, with a progress bar. It goes on from wherever an earlier process stopped.
void download_blobs(const HubClient& client, const RepoCache& cache, const std::string& commit,
                    std::span<const RemoteFile> files, const std::string& label);

}  // namespace millrace
