// From canonical layouts to panels.
#pragma once

#include <cstddef>

#include "backend/cpu/panel_format.h"
#include "weights/weight.h"

namespace millrace::cpu {

PanelFormat panel_format(const Segment& segment, int panel_rows);

struct PanelRows {
  int first = 0;
  int count = 0;  // Fewer than `width` in a matrix's last panel.
  int width = 0;
};

// `out` is format.bytes of zeros.
void pack_panel(const Segment& segment, const PanelFormat& format, const PanelRows& rows, std::byte* out);

}  // namespace millrace::cpu
