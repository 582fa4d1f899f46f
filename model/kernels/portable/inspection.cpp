#include "model/kernels/inspection.hpp"

#include <algorithm>

#include "model/core/fixed_point.hpp"
#include "model/core/kokkos.hpp"

namespace lockstep::inspection {
namespace {

/// On a GPU, neighbouring threads take neighbouring elements. A core takes them one after another.
constexpr int lanes =
    Kokkos::SpaceAccessibility<Kokkos::HostSpace, DeviceMemory>::accessible ? 1 : 32;
constexpr Index stretch_columns = 4096;

/// Has `work(row, first, end)` take every `lanes`-th column from `first` to `end`.
template <class Work>
struct Stretches {
  Work work;
  Index columns, per_row;

  LOCKSTEP_INLINE void operator()(Index index) const {
    const Index stretch = index / lanes;
    const Index first = stretch % per_row * stretch_columns;
    const Index end = first + stretch_columns;
    work(stretch / per_row, first + index % lanes, end < columns ? end : columns);
  }
};

template <class Work>
void for_each_stretch(const ExecSpace& space, const char* label, const Grid& grid,
                      const Work& work) {
  const Stretches<Work> stretches{work, grid.columns, ceil_div(grid.columns, stretch_columns)};
  const Index count = grid.rows * stretches.per_row * lanes;
  if (count == 0) return;
  // Waking a CPU's threads would take longer than this much work.
  constexpr Index few_elements = Index{1} << 16;
  if (!Device::shares_host_memory() || grid.rows * grid.columns > few_elements) {
    return for_each_index(space, label, count, stretches);
  }
  for (Index index = 0; index < count; ++index) stretches(index);
}

template <template <class> class Work, class... Arguments>
void by_word(const ExecSpace& space, const char* label, const Grid& grid,
             const Arguments&... arguments) {
  if (grid.element_bytes() == 2) {
    for_each_stretch(space, label, grid, Work<std::uint16_t>{grid, arguments...});
  } else if (grid.element_bytes() == 4) {
    for_each_stretch(space, label, grid, Work<std::uint32_t>{grid, arguments...});
  } else {
    for_each_stretch(space, label, grid, Work<std::uint64_t>{grid, arguments...});
  }
}

template <class Word>
LOCKSTEP_INLINE Word* words_of(const Grid& grid, Index row) {
  return static_cast<Word*>(grid.data) + row * grid.stride;
}

LOCKSTEP_INLINE std::uint32_t scrambled(std::uint32_t bits) {
  bits = (bits ^ (bits >> 16)) * 0x21f0aaadU;
  bits = (bits ^ (bits >> 15)) * 0x735a2d97U;
  return bits ^ (bits >> 15);
}

template <class Word>
struct FillPattern {
  Grid grid;
  Pattern pattern;

  LOCKSTEP_INLINE static Word encoded(Element element, float value) {
    if (sizeof(Word) == 2) return element == Element::bf16 ? to_bf16(value) : to_fp16(value);
    if (sizeof(Word) == 8) return static_cast<Word>(static_cast<Fixed>(value * fixed_units));
    return static_cast<Word>(bits_as<std::uint32_t>(value));
  }

  LOCKSTEP_INLINE void operator()(Index row, Index first, Index end) const {
    Word* words = words_of<Word>(grid, row);
    const Element element = grid.element;
    const std::uint32_t key = scrambled(scrambled(pattern.seed) + static_cast<std::uint32_t>(row));
    // An odd number of 24 bits, or of 6, with a sign.
    const int shift = pattern.is_coarse ? 25 : 7;
    const float step = pattern.magnitude * (pattern.is_coarse ? 0x1p-6F : 0x1p-24F);
    for (Index column = first; column < end; column += lanes) {
      const std::uint32_t bits = scrambled(key + static_cast<std::uint32_t>(column) * 0x9e3779b9U);
      const std::int32_t odd = (static_cast<std::int32_t>(bits) >> shift) | 1;
      words[column] = encoded(element, static_cast<float>(odd) * step + 0.0F);
    }
    const Index last = grid.columns - 1;
    if (pattern.last != 0 && row == grid.rows - 1 && end > last && first % lanes == last % lanes) {
      words[last] = encoded(element, pattern.last);
    }
  }
};

template <class Word>
struct FillPoison {
  Grid grid;

  LOCKSTEP_INLINE void operator()(Index row, Index first, Index end) const {
    Word* words = words_of<Word>(grid, row);
    for (Index column = first; column < end; column += lanes) words[column] = static_cast<Word>(-1);
  }
};

template <class Word>
struct AddToSurvey {
  Grid grid;
  std::uint64_t infinity;  ///< The bits of a NaN's magnitude are above these.
  Survey* survey;

  LOCKSTEP_INLINE void operator()(Index row, Index first, Index end) const {
    using Count = unsigned long long;
    constexpr Word magnitude = static_cast<Word>(-1) / 2;
    constexpr Count golden = 0x9e3779b97f4a7c15ULL;
    const Word* words = words_of<Word>(grid, row);
    const Count before = static_cast<Count>(row) * static_cast<Count>(grid.columns);
    // Every element has its own factor. It is odd, so no change of the element is lost.
    Count factor = (2 * (before + static_cast<Count>(first)) + 1) * golden;
    Count sum = 0;
    Word highest = 0;
    for (Index column = first; column < end; column += lanes, factor += golden * 2 * lanes) {
      sum += words[column] * factor;
      const Word own = words[column] & magnitude;
      highest = own > highest ? own : highest;
    }
    if (sum != 0) Kokkos::atomic_add(&survey->checksum, sum);
    if (highest <= infinity) return;
    while ((words[first] & magnitude) <= infinity) first += lanes;
    Kokkos::atomic_fetch_min(&survey->first_nan, before + static_cast<Count>(first));
  }
};

template <class Word>
struct CopySample {
  Grid sample, whole;
  const std::int32_t *rows, *columns;

  LOCKSTEP_INLINE void operator()(Index row, Index first, Index end) const {
    const Word* from = words_of<Word>(whole, rows == nullptr ? row : rows[row]);
    Word* to = words_of<Word>(sample, row);
    for (Index column = first; column < end; column += lanes) {
      to[column] = from[columns == nullptr ? column : columns[column]];
    }
  }
};

std::uint64_t infinity_of(Element element) {
  if (element == Element::fp32) return bits_as<std::uint32_t>(float{INFINITY});
  if (element == Element::bf16) return to_bf16(INFINITY);
  return element == Element::fp16 ? to_fp16(INFINITY) : ~std::uint64_t{0};
}

/// With a stride of 0, one row stands for all.
Grid stored_part(Grid grid) {
  if (grid.stride == 0) grid.rows = std::min<Index>(grid.rows, 1);
  return grid;
}

}  // namespace

void fill_pattern(const ExecSpace& space, const Grid& grid, const Pattern& pattern) {
  by_word<FillPattern>(space, "self_test.pattern", stored_part(grid), pattern);
}

void fill_poison(const ExecSpace& space, const Grid& grid) {
  by_word<FillPoison>(space, "self_test.poison", grid);
}

void add_to_survey(const ExecSpace& space, const Grid& grid, Survey* survey) {
  by_word<AddToSurvey>(space, "self_test.survey", grid, infinity_of(grid.element), survey);
}

void copy_sample(const ExecSpace& space, const Grid& whole, const std::int32_t* rows,
                 const std::int32_t* columns, const Grid& sample) {
  by_word<CopySample>(space, "self_test.sample", sample, whole, rows, columns);
}

}  // namespace lockstep::inspection
