#pragma once

// What becomes of a tile of a product. `bring` and `send` run in the thread that moves trays, and
// `fill` in the warp group whose cells start at the tray's first column.

#include "model/kernels/hopper/product_pipeline.cuh"

namespace lockstep::hopper {

struct UsualEnding {
  static constexpr bool turns_left = false, turns_right = false, cuts_sums = false;
  static constexpr int result_columns = tile_lines;

  LOCKSTEP_ON_HOPPER static void bring(const ProductCall&, const Tray&, Barrier ready) {
    ready.arrive();
  }
};

/// Its two panels lie side by side in one matrix.
template <int columns>
struct WideEnding : UsualEnding {
  static constexpr int tray_panels = 2, tray_columns = 2 * columns;

  LOCKSTEP_ON_HOPPER static void bring(const ProductCall& call, const Tray& tray, Barrier ready) {
    if (call.input_count == 0) return ready.arrive();
    ready.arrive_expecting(2 * panel_bytes);
    for (int i = 0; i < 2; ++i)
      fetch_panel(tray.panel(i), call.inputs[0], tray.row, tray.column + i * columns, ready);
  }
  LOCKSTEP_ON_HOPPER static void send(const ProductCall& call, const Tray& tray) {
    for (int i = 0; i < 2 * call.output_count; ++i)
      store_panel(tray.panel(i), call.outputs[0], tray.row, tray.column + i * columns);
  }
};

template <bool is_turned>
struct ToBf16 : WideEnding<64> {
  static constexpr bool turns_right = is_turned;
  static constexpr int stages = 6, trays = 2;

  LOCKSTEP_ON_HOPPER static void fill(const ProductCall& call, const Tray& tray, const float* cells,
                                      int) {
#pragma unroll
    for (int square = 0; square < 8; ++square) {
      std::uint32_t pairs[4]{};
      if (call.biases != nullptr) {
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          const int column =
              min(tray.column + 16 * square + 4 * i + lane() % 4 * 2, call.columns - 2);
          pairs[i] = pairs[i + 1] =
              __ldg(reinterpret_cast<const std::uint32_t*>(call.biases + column));
        }
      }
      const Shared place = tray.square(square / 4, square % 4);
      if (call.input_count > 0) load_square(place, pairs);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* own = cells + 8 * square + 2 * i;
        pairs[i] = bf16_pair(own[0] + half_of(pairs[i], 0), own[1] + half_of(pairs[i], 1));
      }
      store_square(place, pairs);
    }
  }
};

template <bool is_turned>
struct ToFp32 : WideEnding<32> {
  static constexpr bool turns_right = is_turned;
  static constexpr int stages = 5, trays = 4;

  LOCKSTEP_ON_HOPPER static void fill(const ProductCall& call, const Tray& tray, const float* cells,
                                      int) {
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      const int chunk = pair / 2 % 4 * 2 + lane() % 4 / 2;
      auto& place =
          pointer_to<float2>(tray.address(pair / 8, Tray::own_row(pair % 2), chunk))[lane() % 2];
      const float2 addend = call.input_count > 0 ? place : float2{};
      place = {cells[2 * pair] + addend.x, cells[2 * pair + 1] + addend.y};
    }
  }
};

/// Its three panels lie at the same place in three matrices.
struct GatedEnding : UsualEnding {
  static constexpr int tray_panels = 3, tray_columns = panel_columns;

  LOCKSTEP_ON_HOPPER static float sigmoid_of(const GateFunction& function, float x) {
    return quick_reciprocal(
        1 + quick_exp2(x * fmaf(x * x, -log2_e * function.cubic, -log2_e * function.linear)));
  }
  LOCKSTEP_ON_HOPPER static void send(const ProductCall& call, const Tray& tray) {
    for (int i = 0; i < call.output_count; ++i)
      store_panel(tray.panel(i), call.outputs[i], tray.row, tray.column);
  }
};

/// The left half of a tile is the gate. The activation is that of the rounded halves, as a backward
/// pass finds them.
struct ToGated : GatedEnding {
  static constexpr int result_columns = panel_columns;
  static constexpr int stages = 5, trays = 2;

  LOCKSTEP_ON_HOPPER static void fill(const ProductCall& call, const Tray& tray, const float* cells,
                                      int) {
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      std::uint32_t gate[4], up[4], out[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* own = cells + 8 * square + 2 * i;
        gate[i] = bf16_pair(own[0], own[1]);
        up[i] = bf16_pair(own[32], own[33]);
        const auto activated = [&](int half) {
          const float x = half_of(gate[i], half);
          return half_of(up[i], half) * (x * sigmoid_of(call.gate, x));
        };
        out[i] = bf16_pair(activated(0), activated(1));
      }
      store_square(tray.square(0, square), gate);
      store_square(tray.square(1, square), up);
      store_square(tray.square(2, square), out);
    }
  }
};

/// The tile is the activation's gradient. The two halves give way to theirs.
template <bool is_shallow>
struct ToGateGradients : GatedEnding {
  static constexpr bool turns_right = true;
  /// A shallow product waits for its trays, and a deep one for its factors.
  static constexpr int stages = is_shallow ? 4 : 5, trays = is_shallow ? 4 : 2;

  LOCKSTEP_ON_HOPPER static void bring(const ProductCall& call, const Tray& tray, Barrier ready) {
    ready.arrive_expecting(2 * panel_bytes);
    for (int i = 0; i < 2; ++i)
      fetch_panel(tray.panel(i), call.inputs[i], tray.row, tray.column, ready);
  }

  LOCKSTEP_ON_HOPPER static void fill(const ProductCall& call, const Tray& tray, const float* cells,
                                      int) {
    std::uint32_t gates[4][4], ups[4][4];
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      load_square(tray.square(0, square), gates[square]);
      load_square(tray.square(1, square), ups[square]);
    }
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      std::uint32_t(&gate)[4] = gates[square], (&up)[4] = ups[square], out[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float activated[2], d_gate[2], d_up[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float x = half_of(gate[i], half), linear = half_of(up[i], half);
          const float sigmoid = sigmoid_of(call.gate, x), value = x * sigmoid;
          const float given = cells[8 * square + 2 * i + half];
          activated[half] = linear * value;
          d_up[half] = given * value;
          d_gate[half] = given * linear *
                         (sigmoid + value * (1 - sigmoid) *
                                        fmaf(x * x, 3 * call.gate.cubic, call.gate.linear));
        }
        gate[i] = bf16_pair(d_gate[0], d_gate[1]);
        up[i] = bf16_pair(d_up[0], d_up[1]);
        out[i] = bf16_pair(activated[0], activated[1]);
      }
      store_square(tray.square(0, square), gate);
      store_square(tray.square(1, square), up);
      store_square(tray.square(2, square), out);
    }
  }
};

/// Integers add to the same total in any order, so the last tiles can be cut along their sums to
/// keep every multiprocessor busy. The parts share the limit of one term.
struct ToIntegerSums : UsualEnding {
  static constexpr bool turns_left = true, turns_right = true, cuts_sums = true;
  static constexpr int tray_panels = 2, tray_columns = 32;
  static constexpr int stages = 6, trays = 2;

  LOCKSTEP_ON_HOPPER static void send(const ProductCall& call, const Tray& tray) {
    for (int i = 0; i < 2; ++i)
      add_panel(tray.panel(i), call.outputs[0], tray.row, tray.column + 16 * i);
  }

  LOCKSTEP_ON_HOPPER static void fill(const ProductCall& call, const Tray& tray, const float* cells,
                                      int parts) {
    const TermLimits& sums = call.term;
    const float limit = sums.limit, units = sums.units, weight = parts;
    std::int32_t largest = 0;
    const auto integer_of = [&](float term) {
      const float magnitude = fabsf(term * weight);
      largest = max(largest, __float_as_int(magnitude) & 0x7fffffff);
      return __float2ll_rn(magnitude < limit ? term * units : 0);
    };
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      const Shared place =
          tray.address(pair / 4, Tray::own_row(pair % 2), pair / 2 % 2 * 4 + lane() % 4);
      *pointer_to<longlong2>(place) = {integer_of(cells[2 * pair]),
                                       integer_of(cells[2 * pair + 1])};
    }
    if (!(__int_as_float(largest) < limit)) atomicMax(sums.rejected, largest);
  }
};

/// The tile is logits. It leaves as their exponentials, with their sum and the highest logit.
struct ToExponentials : WideEnding<64> {
  static constexpr int stages = 6, trays = 2;

  /// With `has_gaps`, the tile has a target or columns past the last, which count as zero.
  template <bool has_gaps>
  LOCKSTEP_ON_HOPPER static void exponentiate(const Tray& tray, const float* cells, int columns,
                                              const int (&targets)[2], const float (&shifts)[2],
                                              float2 (&figures)[2]) {
#pragma unroll
    for (int square = 0; square < 8; ++square) {
      std::uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float powers[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int column = tray.column + 16 * square + i / 2 * 8 + lane() % 4 * 2 + half;
          const bool is_gap = has_gaps && (column >= columns || column == targets[i % 2]);
          const float logit = is_gap ? -INFINITY : cells[8 * square + 2 * i + half];
          powers[half] = quick_exp2((logit - shifts[i % 2]) * log2_e);
          figures[i % 2] = {figures[i % 2].x + powers[half], fmaxf(figures[i % 2].y, logit)};
        }
        pairs[i] = bf16_pair(powers[0], powers[1]);
      }
      store_square(tray.square(square / 4, square % 4), pairs);
    }
  }

  LOCKSTEP_ON_HOPPER static void fill(const ProductCall& call, const Tray& tray, const float* cells,
                                      int) {
    const int tile = tray.column / tile_lines;
    if (tray.column >= call.columns) return;
    int targets[2];
    float shifts[2];
    float2 figures[2];
    bool has_gaps = tray.column + tile_lines > call.columns;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int row = min(tray.row + Tray::own_row(which), call.rows - 1);
      targets[which] = call.softmax.targets[row];
      shifts[which] = call.softmax.shifts[row];
      figures[which] = {0, -INFINITY};
      has_gaps |= targets[which] / tile_lines == tile;
    }
    if (__any_sync(whole_warp, has_gaps)) {
      exponentiate<true>(tray, cells, call.columns, targets, shifts, figures);
    } else {
      exponentiate<false>(tray, cells, call.columns, targets, shifts, figures);
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const float2 all{sum_of_row(figures[which].x), highest_of_row(figures[which].y)};
      const int row = tray.row + Tray::own_row(which);
      if (row < call.rows && lane() % 4 == 0)
        call.softmax.tile_figures[tile * call.rows + row] = all;
    }
  }
};

}  // namespace lockstep::hopper
