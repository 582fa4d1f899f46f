// Attention of one new token to its sequence's cache, with a team to a head.
#include <cfloat>

#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"

namespace lockstep::gpu {
namespace {

/// Each worker scores one key of a stretch. For the values, workers form groups that are as wide as
/// a head, each with a softmax of its own share of the keys. Those are joined at the end.
template <int width>
struct AttendToCache {
  static constexpr int in_flight = 4;
  static constexpr int team_columns = workers * width;
  struct Softmax {
    float highest, sum;
    Floats<width> output;
  };
  struct Shared {
    Array<float, max_head_size> query;
    Array<float, workers> scores;
    Array<Softmax, workers> parts;
  };

  CachedAttention a;
  int group_size = in_flight;  ///< A power of two. A group also takes so many keys of a stretch.

  explicit AttendToCache(const CachedAttention& given) : a(given) {
    while (group_size < workers && Index{group_size} * width < a.head_size) group_size *= 2;
  }

  LOCKSTEP_INLINE Index teams_per_head() const { return ceil_div(a.head_size, team_columns); }

  LOCKSTEP_INLINE float score_of(const Shared& shared, Index slot, Index column) const {
    float score = 0;
    for (int first = 0; first < a.head_size; first += in_flight * width) {
      Array<Fetched<width>, in_flight> packs{};
      LOCKSTEP_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const int at = first + i * width;
        if (at < a.head_size) packs[i] = fetch<width>(a.keys, slot, column + at);
      }
      LOCKSTEP_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const int at = first + i * width;
        if (at >= a.head_size) break;
        const Floats<width> key = packs[i].widened(a.keys.dtype);
        for (int j = 0; j < width; ++j) score += shared.query[at + j] * key[j];
      }
    }
    return score;
  }

  LOCKSTEP_INLINE void add_values(Softmax& own, const float* scores, int count, Index slot,
                                  Index column) const {
    const float before = own.highest;
    for (int key = 0; key < count; ++key) own.highest = fmaxf(own.highest, scores[key]);
    const float shrink = quick_exp(before - own.highest);
    own.sum *= shrink;
    for (int j = 0; j < width; ++j) own.output[j] *= shrink;
    for (int first = 0; first < count; first += in_flight) {
      Array<Fetched<width>, in_flight> packs{};
      LOCKSTEP_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        if (first + i < count) packs[i] = fetch<width>(a.values, slot + first + i, column);
      }
      LOCKSTEP_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        if (first + i >= count) break;
        const float weight = quick_exp(scores[first + i] - own.highest);
        const Floats<width> value = packs[i].widened(a.values.dtype);
        own.sum += weight;
        for (int j = 0; j < width; ++j) own.output[j] += weight * value[j];
      }
    }
  }

  /// One of the team's columns, from all groups.
  LOCKSTEP_INLINE float joined(const Shared& shared, Index head, int column) const {
    const float sink = a.sinks.empty() ? -INFINITY : a.sinks.load(0, head);
    float highest = sink;
    for (int other = column / width; other < workers; other += group_size)
      highest = fmaxf(highest, shared.parts[other].highest);
    float sum = quick_exp(sink - highest);
    float output = 0;
    for (int other = column / width; other < workers; other += group_size) {
      const Softmax& part = shared.parts[other];
      const float weight = quick_exp(part.highest - highest);
      sum += weight * part.sum;
      output += weight * part.output[column % width];
    }
    return output / sum;
  }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index number = team.number() / teams_per_head();
    const Index token = number / a.heads();
    const Index head = number % a.heads();
    const Index offset = team.number() % teams_per_head() * team_columns;
    const Index own = a.positions[token];
    const Index start = a.slots[token] - own;
    const Index column = a.key_column(head);
    PerWorker<Softmax> softmax;
    team.step([&](int worker) {
      softmax[worker] = {-FLT_MAX, 0, {}};
      for (int i = worker; i < a.head_size; i += workers) {
        shared.query[i] = a.queries.load(token, head * a.head_size + i) * a.scale();
      }
    });
    for (Index first = a.mask.first_key(own); first <= own; first += workers) {
      const int count = own - first < workers ? static_cast<int>(own - first) + 1 : workers;
      team.step([&](int worker) {
        if (worker >= count) return;
        shared.scores[worker] =
            a.mask.skips(head, own, first + worker)
                ? -INFINITY
                : capped_score(score_of(shared, start + first + worker, column), a.score_cap).value;
      });
      team.step([&](int worker) {
        const int key = worker & -group_size;
        const Index in_head = offset + first_column<width>(worker - key);
        if (in_head >= a.head_size) return;
        add_values(softmax[worker], &shared.scores[key],
                   count - key < group_size ? count - key : group_size, start + first + key,
                   column + in_head);
      });
    }
    team.step([&](int worker) { shared.parts[worker] = softmax[worker]; });
    team.step([&](int worker) {
      for (int i = worker; i < team_columns && offset + i < a.head_size; i += workers)
        a.output.store(token, head * a.head_size + offset + i, joined(shared, head, i));
    });
  }

  void launch(const ExecSpace& space) const {
    for_each_team<3>(space, "cached_attention", a.queries.rows * a.heads() * teams_per_head(),
                     *this);
  }
};

void cached_attention(const ExecSpace& space, const CachedAttention& a) {
  has_packs(8, {a.keys, a.values, a.keys.column_range(0, a.head_size)})
      ? AttendToCache<8>(a).launch(space)
      : AttendToCache<1>(a).launch(space);
}

}  // namespace

void install_cached_attention(Kernels& kernels) { kernels.cached_attention = cached_attention; }

}  // namespace lockstep::gpu
