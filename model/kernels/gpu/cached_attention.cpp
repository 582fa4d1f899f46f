// Attention of one new token to its sequence's cache, with a team to a head, or to half of a
// wide one.
#include <cfloat>

#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"

namespace lockstep::gpu {
namespace {

/// Each worker scores one key of a stretch, and then sums one column of the stretch's values.
struct AttendToCache {
  struct Shared {
    Array<float, max_head_size> query;
    Array<float, workers> scores;
  };
  struct Softmax {
    float highest, sum, output;
  };

  CachedAttention a;

  LOCKSTEP_INLINE Index teams_per_head() const { return ceil_div(a.head_size, workers); }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index number = team.number() / teams_per_head();
    const Index token = number / a.heads();
    const Index head = number % a.heads();
    const Index offset = team.number() % teams_per_head() * workers;
    const Index own = a.positions[token];
    const Index start = a.slots[token] - own;
    const Index column = a.key_column(head);
    PerWorker<Softmax> softmax;
    team.step([&](int worker) {
      softmax[worker] =
          a.sinks.empty() ? Softmax{-FLT_MAX, 0, 0} : Softmax{a.sinks.load(0, head), 1, 0};
      for (int i = worker; i < a.head_size; i += workers) {
        shared.query[i] = a.queries.load(token, head * a.head_size + i) * a.scale();
      }
    });
    for (Index first = a.mask.first_key(own); first <= own; first += workers) {
      const int count = own - first < workers ? static_cast<int>(own - first) + 1 : workers;
      team.step([&](int worker) {
        if (worker >= count) return;
        float score = 0;
        for (int i = 0; i < a.head_size; ++i) {
          score += shared.query[i] * a.keys.load(start + first + worker, column + i);
        }
        shared.scores[worker] = a.mask.skips(head, own, first + worker)
                                    ? -INFINITY
                                    : capped_score(score, a.score_cap).value;
      });
      team.step([&](int worker) {
        if (offset + worker >= a.head_size) return;
        Softmax now = softmax[worker];
        for (int i = 0; i < count; ++i) now.highest = fmaxf(now.highest, shared.scores[i]);
        const float shrink = quick_exp(softmax[worker].highest - now.highest);
        now.sum *= shrink;
        now.output *= shrink;
        for (int i = 0; i < count; ++i) {
          const float weight = quick_exp(shared.scores[i] - now.highest);
          now.sum += weight;
          now.output += weight * a.values.load(start + first + i, column + offset + worker);
        }
        softmax[worker] = now;
      });
    }
    team.step([&](int worker) {
      if (offset + worker >= a.head_size) return;
      a.output.store(token, head * a.head_size + offset + worker,
                     softmax[worker].output / softmax[worker].sum);
    });
  }
};

void cached_attention(const ExecSpace& space, const CachedAttention& a) {
  const AttendToCache kernel{a};
  for_each_team(space, "cached_attention", a.queries.rows * a.heads() * kernel.teams_per_head(),
                kernel);
}

}  // namespace

void install_cached_attention(Kernels& kernels) { kernels.cached_attention = cached_attention; }

}  // namespace lockstep::gpu
