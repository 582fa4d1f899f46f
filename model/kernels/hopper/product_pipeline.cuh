#pragma once

// A matrix product whose result is worked on before it leaves the multiprocessor. Two warp groups
// take tiles in turns, so one multiplies while the other ends its tile. Results leave on trays in
// shared memory, which also bring what an ending reads. Two blocks form a pair that shares one
// factor.

#include "model/kernels/hopper/product_call.hpp"
#include "model/kernels/hopper/ring.cuh"

namespace lockstep::hopper {

inline constexpr int panel_bytes = panel_rows * panel_row_bytes;

/// Where a tray's panels belong in the result.
struct Tray {
  Shared panels;
  int row, column;

  LOCKSTEP_ON_HOPPER Shared panel(int number) const { return panels + number * panel_bytes; }
  /// Of 16 bytes in a row of a panel.
  LOCKSTEP_ON_HOPPER Shared address(int number, int row_in_panel, int chunk) const {
    return panel(number) + row_in_panel * panel_row_bytes + (chunk ^ (row_in_panel % 8)) * 16;
  }
  /// For `load_square` and `store_square`, which take 16 columns of the warp's rows.
  LOCKSTEP_ON_HOPPER Shared square(int number, int which) const {
    return address(number, strip() + lane() % 16, 2 * which + lane() / 16);
  }
  /// A thread has cells of two rows.
  LOCKSTEP_ON_HOPPER static int own_row(int which) { return strip() + lane() / 4 + 8 * which; }
  LOCKSTEP_ON_HOPPER static int strip() { return threadIdx.x / 32 % 4 * 16; }
};

/// The `End` says how the factors lie, how wide a tile's result is, and what its trays hold.
template <class End, int most_calls>
class ProductPipeline {
  static constexpr int strips = tile_lines / panel_rows;
  static constexpr int stages = End::stages;
  static constexpr int trays = End::trays;
  static constexpr int stage_bytes = (strips + 2) * panel_bytes;
  static constexpr int tray_bytes = End::tray_panels * panel_bytes;
  static constexpr int trays_in_strip = End::result_columns / End::tray_columns;
  static constexpr int trays_in_tile = strips * trays_in_strip;
  static constexpr int trays_at = stages * stage_bytes;
  static constexpr int stage_ring_at = trays_at + trays * tray_bytes;
  static constexpr int tray_ring_at = stage_ring_at + Ring<stages>::bytes;
  static constexpr int alignment = 1024;

 public:
  static constexpr int threads = 3 * 128;
  static constexpr int shared_bytes = tray_ring_at + Ring<trays>::bytes + alignment;
  static_assert(shared_bytes <= 227 * 1024);

  LOCKSTEP_ON_HOPPER ProductPipeline(const ProductList<most_calls>& list, Shared memory)
      : list_(list),
        base_((memory + alignment - 1) / alignment * alignment),
        stage_ring_{base_ + stage_ring_at},
        tray_ring_{base_ + tray_ring_at} {
    tasks_ = (list.tasks - pair() + pairs() - 1) / pairs();
    if (threadIdx.x == 0) {
      stage_ring_.start(1, 2 * 4);
      tray_ring_.start(1, 128);
    }
    if (threadIdx.x == 32) {
      const ProductCall& first = list.calls[0];
      prepare_map(first.factors[0].left);
      for (const CUtensorMap& map : first.factors[0].right) prepare_map(map);
      for (int i = 0; i < first.output_count; ++i) prepare_map(first.outputs[i]);
    }
    await_cluster();
  }

  /// For one thread.
  LOCKSTEP_ON_HOPPER void fetch_factors() {
    for (int number = 0; number < tasks_; ++number) {
      const Task task = task_of(number);
      const ProductCall& call = call_of(task);
      for (int step = task.first_step; step < task.end_step; ++step) {
        const int own_steps = call.factors[0].steps;
        const bool is_second = step >= own_steps;
        fetch_stage(task, call.factors[is_second],
                    (step - (is_second ? own_steps : 0)) * panel_rows);
      }
    }
  }

  /// For one thread.
  LOCKSTEP_ON_HOPPER void move_trays() {
    const int count = tasks_ * trays_in_tile;
    for (int number = 0; number < min(trays, count); ++number) offer_tray(number);
    for (int number = 0; number < count; ++number, tray_ring_.advance()) {
      const Task task = task_of(number / trays_in_tile);
      const Tray tray = tray_of(task, number);
      tray_ring_.empty(tray_ring_.buffer).wait(tray_ring_.phase);
      End::send(call_of(task), tray);
      await_sent_panels();
      if (number + trays < count) offer_tray(number + trays);
    }
  }

  /// For warp group 0 or 1. The signals keep it from waiting for a phase that is a whole ring
  /// ahead.
  LOCKSTEP_ON_HOPPER void compute(int group) {
    constexpr int to_multiply = 1, to_end = 3;
    for (int number = 0; number < tasks_; ++number) {
      const Task task = task_of(number);
      if (number % 2 != group) {
        stage_ring_.skip(task.end_step - task.first_step);
        tray_ring_.skip(trays_in_tile);
        continue;
      }
      const bool is_last = number + 1 == tasks_;
      float sums[strips][64];
      if (number > 0) await_signal(to_multiply + group);
      const int last_stage = start_products(task.end_step - task.first_step, sums);
      if (!is_last) signal(to_multiply + 1 - group);
      await_products<0>();
      release(last_stage);
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) pin(sums[strip]);
      if (number > 0) await_signal(to_end + group);
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) end_strip(task, strip, sums[strip]);
      if (!is_last) signal(to_end + 1 - group);
    }
  }

 private:
  struct Task {
    int call;
    int row, column;
    int first_step, end_step;
    int parts;
  };

  LOCKSTEP_ON_HOPPER static int pair() { return blockIdx.x / 2; }
  LOCKSTEP_ON_HOPPER static int pairs() { return gridDim.x / 2; }
  LOCKSTEP_ON_HOPPER const ProductCall& call_of(const Task& task) const {
    return list_.calls[task.call];
  }
  LOCKSTEP_ON_HOPPER static int side() { return blockIdx.x % 2; }

  /// Tiles go down a band of rows and then across, so those at work together share both factors.
  LOCKSTEP_ON_HOPPER Task task_of(int number) const {
    unsigned tile = pair() + number * pairs();
    int which = 0;
    while (most_calls > 1 && tile >= list_.calls[which].schedule.tasks())
      tile -= list_.calls[which++].schedule.tasks();
    const ProductCall& call = list_.calls[which];
    const Schedule& plan = call.schedule;
    const int steps = call.factors[0].steps + call.factors[1].steps;
    Task task{which, 0, 0, 0, steps, 1};
    if (End::cuts_sums && tile >= plan.whole) {
      const unsigned cut_tiles = plan.rows * plan.columns - plan.whole;
      const unsigned part = (tile - plan.whole) / cut_tiles;
      tile -= part * cut_tiles;
      task.parts = plan.parts;
      task.first_step = steps * part / task.parts;
      task.end_step = steps * (part + 1) / task.parts;
    }
    const unsigned first = tile / (plan.band * plan.columns) * plan.band;
    const unsigned height = min(plan.band, plan.rows - first);
    const unsigned in_band = tile - first * plan.columns;
    const unsigned row = first + in_band % height, column = in_band / height;
    task.row = (plan.lie_side_by_side ? row : 2 * row + side()) * tile_lines;
    task.column = (plan.lie_side_by_side ? 2 * column + side() : column) * End::result_columns;
    return task;
  }

  LOCKSTEP_ON_HOPPER Tray tray_of(const Task& task, unsigned number) const {
    const int in_tile = number % trays_in_tile;
    return {base_ + trays_at + number % trays * tray_bytes,
            task.row + in_tile / trays_in_strip * panel_rows,
            task.column + in_tile % trays_in_strip * End::tray_columns};
  }

  LOCKSTEP_ON_HOPPER void offer_tray(unsigned number) const {
    const Task task = task_of(number / trays_in_tile);
    End::bring(call_of(task), tray_of(task, number), tray_ring_.full(number % trays));
  }

  LOCKSTEP_ON_HOPPER void fetch_stage(const Task& task, const Factors& factors, int term) {
    stage_ring_.await_empty();
    const Barrier full = stage_ring_.full();
    const Shared stage = base_ + stage_ring_.buffer * stage_bytes;
    full.arrive_expecting(stage_bytes);
    // Of the factor that the blocks share, each fetches one panel for both.
    const auto fetch = [&](int panel, const CUtensorMap& from, int line, bool is_turned,
                           bool is_shared) {
      const Shared to = stage + panel * panel_bytes;
      const int row = is_turned ? term : line, column = is_turned ? line : term;
      if (!is_shared) return fetch_panel(to, from, row, column, full);
      if (panel % 2 == side()) fetch_panel_for_both(to, from, row, column, full);
    };
    const bool shares_left = call_of(task).schedule.lie_side_by_side;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      fetch(i, factors.left, task.row + i * panel_rows, End::turns_left, shares_left);
      fetch(strips + i, factors.right[i], task.column + i * (End::result_columns - panel_columns),
            End::turns_right, !shares_left);
    }
    stage_ring_.advance();
  }

  /// Both blocks write to a stage, so both must hear that it is free.
  LOCKSTEP_ON_HOPPER void release(int stage) const {
    if (lane() < 2) stage_ring_.empty(stage).arrive_in(lane());
  }

  /// Returns the stage that is still being read.
  LOCKSTEP_ON_HOPPER int start_products(int steps, float (&sums)[strips][64]) {
    // From one group of 16 terms to the next, in the units of a descriptor.
    constexpr int left_stride = End::turns_left ? panel_row_bytes : 2;
    constexpr int right_stride = End::turns_right ? panel_row_bytes : 2;
    int previous = 0;
    for (int step = 0; step < steps; ++step) {
      stage_ring_.await_full();
      const Shared stage = base_ + stage_ring_.buffer * stage_bytes;
      const std::uint64_t left = descriptor_of(stage);
      const std::uint64_t right =
          descriptor_of(stage + strips * panel_bytes, End::turns_right ? panel_bytes : 16);
      begin_products();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) {
          multiply<End::turns_left, End::turns_right>(
              sums[strip], left + strip * (panel_bytes / 16) + i * left_stride,
              right + i * right_stride, step | i);
        }
      }
      end_group();
      await_products<1>();
      if (step > 0) release(previous);
      previous = stage_ring_.buffer;
      stage_ring_.advance();
    }
    return previous;
  }

  LOCKSTEP_ON_HOPPER void end_strip(const Task& task, int strip, const float (&sums)[64]) {
#pragma unroll
    for (int first = 0; first < End::result_columns; first += End::tray_columns) {
      tray_ring_.await_full();
      const Tray tray{base_ + trays_at + tray_ring_.buffer * tray_bytes,
                      task.row + strip * panel_rows, task.column + first};
      // A thread has two cells for every four columns.
      End::fill(call_of(task), tray, sums + first / 2, task.parts);
      show_to_copier();
      tray_ring_.empty(tray_ring_.buffer).arrive();
      tray_ring_.advance();
    }
  }

  const ProductList<most_calls>& list_;
  Shared base_;
  Ring<stages> stage_ring_;
  Ring<trays> tray_ring_;
  int tasks_;
};

template <class End, int most_calls>
__global__ void __cluster_dims__(2, 1, 1)
    __launch_bounds__(ProductPipeline<End, most_calls>::threads, 1)
        product(const __grid_constant__ ProductList<most_calls> list) {
  extern __shared__ char memory[];
  const SoftmaxRows& softmax = list.calls[0].softmax;
  if (softmax.is_second_try && *softmax.has_new_shifts == 0) return;
  const int warp = uniform(threadIdx.x / 32);
  ProductPipeline<End, most_calls> pipeline(list, __cvta_generic_to_shared(memory));
  if (warp < 4) {
    give_up_registers<40>();
    if (warp == 0 && lane() == 0) pipeline.fetch_factors();
    if (warp == 1 && lane() == 0) pipeline.move_trays();
  } else {
    take_registers<232>();
    pipeline.compute(warp / 4 - 1);
  }
  // The other block may still signal this one's barriers.
  __syncwarp();
  await_cluster();
}

}  // namespace lockstep::hopper
