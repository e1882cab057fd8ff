// Keeps a mapped checkpoint from counting as resident memory beside the packed copy of it.
#pragma once

namespace millrace {

// Drops the resident pages of every file that map_file has mapped. They stay readable, and in the system's file cache.
void release_mapped_pages();

}  // namespace millrace
