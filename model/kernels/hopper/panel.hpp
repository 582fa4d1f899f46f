#pragma once

namespace lockstep::hopper {

/// A tile moves in panels whose rows have the width of the copier's swizzle.
inline constexpr int panel_row_bytes = 128;
inline constexpr int panel_columns = panel_row_bytes / 2;  ///< In bf16.

}  // namespace lockstep::hopper
