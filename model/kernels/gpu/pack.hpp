#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <type_traits>

#include "model/core/kokkos.hpp"
#include "model/core/matrix.hpp"
#include "model/kernels/gpu/intrinsics.hpp"

namespace lockstep::gpu {

template <class T, int count>
struct Array {
  T values[count];  // NOLINT(modernize-avoid-c-arrays): also device code

  LOCKSTEP_INLINE T& operator[](int i) { return values[i]; }
  LOCKSTEP_INLINE const T& operator[](int i) const { return values[i]; }
};

/// Neighbouring elements that a thread moves in accesses of up to 16 bytes.
template <class T, int width>
struct alignas(sizeof(T) * width < 16 ? sizeof(T) * width : 16) Pack : Array<T, width> {};

template <int width>
using Floats = Pack<float, width>;

template <int width, class T>
LOCKSTEP_INLINE Pack<std::remove_const_t<T>, width>& pack_at(T* address) {
  using Plain = std::remove_const_t<T>;
  return *reinterpret_cast<Pack<Plain, width>*>(const_cast<Plain*>(address));
}

/// The bits of a pack of any type, as memory has them. A thread waits for a load only when it uses
/// the result, so one that fetches all its packs before it widens any has their loads in flight
/// together.
template <int width>
struct Fetched {
  Pack<std::uint32_t, width> words;

  LOCKSTEP_INLINE Floats<width> widened(DType dtype) const {
    Floats<width> values;
    if (dtype == DType::fp32) {
      for (int i = 0; i < width; ++i) values[i] = bits_as<float>(words[i]);
    } else if (dtype == DType::bf16) {
      for (int i = 0; i < width; ++i) values[i] = from_bf16(half(i));
    } else {
      for (int i = 0; i < width; ++i) values[i] = widen_fp16(half(i));
    }
    return values;
  }

  LOCKSTEP_INLINE std::uint16_t half(int i) const {
    return static_cast<std::uint16_t>(words[i / 2] >> (i % 2 * 16));
  }
};

template <int width>
LOCKSTEP_INLINE Fetched<width> fetch(const Matrix& matrix, Index row, Index column) {
  const Index index = row * matrix.stride + column;
  Fetched<width> fetched{};
  if (matrix.dtype == DType::fp32) {
    const Floats<width> values = pack_at<width>(static_cast<float*>(matrix.data) + index);
    for (int i = 0; i < width; ++i) fetched.words[i] = bits_as<std::uint32_t>(values[i]);
  } else if constexpr (width == 1) {
    fetched.words[0] = static_cast<std::uint16_t*>(matrix.data)[index];
  } else {
    const auto pairs = pack_at<width / 2>(
        reinterpret_cast<std::uint32_t*>(static_cast<std::uint16_t*>(matrix.data) + index));
    for (int i = 0; i < width / 2; ++i) fetched.words[i] = pairs[i];
  }
  return fetched;
}

template <int width>
LOCKSTEP_INLINE Floats<width> load(const Matrix& matrix, Index row, Index column) {
  return fetch<width>(matrix, row, column).widened(matrix.dtype);
}

template <class Word, int count>
LOCKSTEP_INLINE void store_words(void* address, const Pack<Word, count>& words) {
  if constexpr (count % 4 == 0) {
    for (int i = 0; i < count; i += 4) store_four_words(static_cast<Word*>(address) + i, &words[i]);
  } else {
    pack_at<count>(static_cast<Word*>(address)) = words;
  }
}

template <int width>
LOCKSTEP_INLINE void store(const Matrix& matrix, Index row, Index column,
                           const Floats<width>& values) {
  const Index index = row * matrix.stride + column;
  if (matrix.dtype == DType::fp32) {
    store_words(static_cast<float*>(matrix.data) + index, values);
  } else if constexpr (width == 1) {
    static_cast<std::uint16_t*>(matrix.data)[index] = narrow(matrix.dtype, values[0]);
  } else {
    Pack<std::uint32_t, width / 2> pairs;
    if (matrix.dtype == DType::bf16) {
      for (int i = 0; i < width; i += 2)
        pairs[i / 2] = narrow_pair(DType::bf16, values[i], values[i + 1]);
    } else {
      for (int i = 0; i < width; i += 2)
        pairs[i / 2] = narrow_pair(DType::fp16, values[i], values[i + 1]);
    }
    store_words(static_cast<std::uint16_t*>(matrix.data) + index, pairs);
  }
}

inline bool is_aligned(const void* address, Index bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

/// Whether every row of every matrix is whole, aligned packs. Tensors and activations start on 256
/// bytes in every layout, so the answer follows from their shapes.
inline bool has_packs(int width, std::initializer_list<Matrix> matrices) {
  return std::all_of(matrices.begin(), matrices.end(), [&](const Matrix& matrix) {
    return matrix.columns % width == 0 && matrix.stride % width == 0 &&
           is_aligned(matrix.data, std::min<Index>(16, width * size_of(matrix.dtype)));
  });
}

/// Finds a pack's row with a 32-bit division, since a 64-bit one costs a GPU more than the rest of
/// a small kernel.
template <int width, class Body>
struct PackOfIndex {
  Body body;
  Index first_row;
  std::uint32_t packs_per_row;

  LOCKSTEP_INLINE void operator()(Index index) const {
    const auto pack = static_cast<std::uint32_t>(index);
    body.template run<width>(first_row + pack / packs_per_row, Index{pack % packs_per_row} * width);
  }
};

template <int width, class Body>
void for_each_pack(const ExecSpace& space, const char* label, Index rows, Index columns,
                   const Body& body) {
  constexpr Index most_packs = Index{1} << 30;
  // These kernels wait for memory, so they must leave a multiprocessor registers for 1,024 threads.
  using Bounds = Kokkos::LaunchBounds<256, 4>;
  const Index packs = columns / width;
  if (packs == 0) return;
  if (packs > most_packs) throw std::logic_error(std::string(label) + ": a row is too long");
  for (Index first = 0; first < rows; first += most_packs / packs) {
    for_each_index<Bounds>(
        space, label, std::min(most_packs / packs, rows - first) * packs,
        PackOfIndex<width, Body>{body, first, static_cast<std::uint32_t>(packs)});
  }
}

/// Calls `body.run<width>(row, column)` for every pack of a matrix, or `run<1>` for every element
/// if it is not `packed`. Neighbouring threads take neighbouring packs.
template <int width, class Body>
void for_each_pack(const ExecSpace& space, const char* label, Index rows, Index columns,
                   bool packed, const Body& body) {
  packed ? for_each_pack<width>(space, label, rows, columns, body)
         : for_each_pack<1>(space, label, rows, columns, body);
}

}  // namespace lockstep::gpu
