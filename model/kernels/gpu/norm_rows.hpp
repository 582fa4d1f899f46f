#pragma once

// How a team shares out the rows of a norm, so that it can keep them in registers.

#include "model/kernels/gpu/team.hpp"
#include "model/kernels/gpu/workspace.hpp"
#include "model/kernels/kernels.hpp"

namespace lockstep::gpu {

/// Up to four sums over each row. It takes three steps: all workers `give` their parts,
/// `add_groups` runs, and then each can ask for its row's `totals`.
struct RowTotals {
  static constexpr int count = 4;
  static constexpr int group = 16;  ///< The fewest workers that share a row.
  static constexpr int groups = workers / group;

  Array<Array<Floats<group>, groups>, count> of_worker;
  Array<Floats<count>, groups> of_group;

  LOCKSTEP_INLINE void give(int worker, const Floats<count>& parts) {
    for (int which = 0; which < count; ++which) {
      of_worker[which][worker / group][worker % group] = parts[which];
    }
  }

  LOCKSTEP_INLINE void add_groups(int worker) {
    if (worker >= count * groups) return;
    const Floats<group> parts = of_worker[worker / groups][worker % groups];
    float sum = 0;
    for (int i = 0; i < group; ++i) sum += parts[i];
    of_group[worker % groups][worker / groups] = sum;
  }

  LOCKSTEP_INLINE Floats<count> totals(int first_worker, int sharers) const {
    Floats<count> sums{};
    LOCKSTEP_KEEP_LOOP
    for (int i = 0; i < sharers / group; ++i) {
      const Floats<count> part = of_group[first_worker / group + i];
      for (int which = 0; which < count; ++which) sums[which] += part[which];
    }
    return sums;
  }
};

/// Each worker holds a few packs of one row. Narrow rows are taken several at once. A row that is
/// too wide for one team is cut into parts: each team measures all of them, and writes one.
template <int width>
struct NormRows {
  static constexpr int packs = 4;
  using Held = Array<Fetched<width>, packs>;

  /// A worker's row: where it starts in a matrix, and its columns, of which a row past the last has
  /// none.
  struct Place {
    Index row;
    int start, columns;

    LOCKSTEP_INLINE Matrix in(const Matrix& matrix) const {
      return {matrix.address(row, start), matrix.dtype};
    }
  };

  Matrix input;
  Norming norming;
  Index rows;
  int columns, side_by_side;
  float column_share;
  int sharer_bits = 0;
  int parts = 1;

  NormRows(const Matrix& matrix, const Norming& given)
      : input(matrix),
        norming(given),
        rows(given.rows_in(matrix)),
        columns(static_cast<int>(given.width_in(matrix))),
        side_by_side(static_cast<int>(matrix.columns / columns)),
        column_share(1.0F / static_cast<float>(columns)) {
    if (rows >= Index{1} << 31) throw std::logic_error("a norm has too many rows");
    while (sharers() < RowTotals::group || (sharers() < workers && part_columns() < columns)) {
      ++sharer_bits;
    }
    parts = static_cast<int>(ceil_div(columns, part_columns()));
  }

  LOCKSTEP_INLINE int sharers() const { return 1 << sharer_bits; }
  LOCKSTEP_INLINE int at_once() const { return workers >> sharer_bits; }
  int part_columns() const { return sharers() * packs * width; }

  /// Of the backward pass.
  LOCKSTEP_INLINE Index strip_rows() const {
    const Index of_four_turns = Index{4} * at_once();
    return of_four_turns > fewest_norm_strip_rows ? of_four_turns : fewest_norm_strip_rows;
  }
  Index strips() const { return ceil_div(rows, strip_rows()); }

  LOCKSTEP_INLINE Place place_of(Index first_row, int worker) const {
    const auto row = static_cast<std::uint32_t>(first_row + (worker >> sharer_bits));
    const int its_columns = row < rows ? columns : 0;
    if (side_by_side == 1) return {row, 0, its_columns};
    const auto in_each = static_cast<std::uint32_t>(side_by_side);
    return {row / in_each, static_cast<int>(row % in_each) * columns, its_columns};
  }

  LOCKSTEP_INLINE int column_of(int worker, int part, int pack) const {
    return (((pack * parts + part) << sharer_bits) + (worker & (sharers() - 1))) * width;
  }

  /// Calls `body(pack, column)` for those of a worker's packs that lie in its row.
  template <class Body>
  LOCKSTEP_INLINE void for_each(const Place& place, int worker, int part, const Body& body) const {
    LOCKSTEP_UNROLL
    for (int pack = 0; pack < packs; ++pack) {
      const int column = column_of(worker, part, pack);
      if (column < place.columns) body(pack, column);
    }
  }

  LOCKSTEP_INLINE Held hold(const Matrix& matrix, const Place& place, int worker, int part) const {
    const Matrix row = place.in(matrix);
    Held held{};
    for_each(place, worker, part,
             [&](int pack, int column) { held[pack] = fetch<width>(row, 0, column); });
    return held;
  }

  /// Calls `body(part)` for every part. The team's `own` is the last, so that it stays held.
  template <class Body>
  LOCKSTEP_INLINE void for_each_part(int own, const Body& body) const {
    int part = own;
    do {
      part = part + 1 == parts ? 0 : part + 1;
      body(part);
    } while (part != own);
  }

  LOCKSTEP_INLINE Floats<width> weights_at(int column) const {
    Floats<width> factors =
        norming.weight.empty() ? Floats<width>{} : load<width>(norming.weight, 0, column);
    const float offset = norming.weight.empty() || norming.adds_one ? 1 : 0;
    for (int i = 0; i < width; ++i) factors[i] += offset;
    return factors;
  }

  /// The totals of a worker's row, over its number of columns.
  LOCKSTEP_INLINE Floats<RowTotals::count> means(const RowTotals& sums, int worker) const {
    Floats<RowTotals::count> all = sums.totals(worker & -sharers(), sharers());
    for (int which = 0; which < RowTotals::count; ++which) all[which] *= column_share;
    return all;
  }

  /// The steps that `centre` needs. They leave the rows in the cache.
  template <class Shared>
  LOCKSTEP_INLINE void find_centres(const Team<Shared>& team, Index first_row) const {
    if (!norming.centres) return;
    team.step([&](int worker) {
      const Place place = place_of(first_row, worker);
      Floats<RowTotals::count> sums{};
      for_each_part(0, [&](int part) {
        const Held held = hold(input, place, worker, part);
        for_each(place, worker, part, [&](int pack, int /*column*/) {
          const Floats<width> x = held[pack].widened(input.dtype);
          for (int i = 0; i < width; ++i) sums[0] += x[i];
        });
      });
      team.shared.of_values.give(worker, sums);
    });
    team.step([&](int worker) { team.shared.of_values.add_groups(worker); });
  }

  LOCKSTEP_INLINE float centre(const RowTotals& of_values, int worker) const {
    return norming.centres ? means(of_values, worker)[0] : 0.0F;
  }

  LOCKSTEP_INLINE Floats<width> centred(const Fetched<width>& pack, float mean) const {
    Floats<width> x = pack.widened(input.dtype);
    for (int i = 0; i < width; ++i) x[i] -= mean;
    return x;
  }

  LOCKSTEP_INLINE float scale_for(float mean_square) const {
    return quick_inverse_sqrt(mean_square + norming.epsilon);
  }
};

}  // namespace lockstep::gpu
