// Attention of one new token to its sequence's cache, with a team to a head.
#include <cfloat>

#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"

namespace lockstep::gpu {
namespace {

static_assert(max_head_size <= workers);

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

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index token = team.number() / a.heads();
    const Index head = team.number() % a.heads();
    const Index own = a.positions[token];
    const Index start = a.slots[token] - own;
    const Index column = a.key_column(head);
    PerWorker<Softmax> softmax;
    team.step([&](int worker) {
      softmax[worker] = {-FLT_MAX, 0, 0};
      if (worker >= a.head_size) return;
      shared.query[worker] = a.queries.load(token, head * a.head_size + worker) * a.scale();
    });
    for (Index first = a.mask.first_key(own); first <= own; first += workers) {
      const int count = own - first < workers ? static_cast<int>(own - first) + 1 : workers;
      team.step([&](int worker) {
        if (worker >= count) return;
        float score = 0;
        for (int i = 0; i < a.head_size; ++i) {
          score += shared.query[i] * a.keys.load(start + first + worker, column + i);
        }
        shared.scores[worker] = a.mask.skips(head, own, first + worker) ? -INFINITY : score;
      });
      team.step([&](int worker) {
        if (worker >= a.head_size) return;
        Softmax now = softmax[worker];
        for (int i = 0; i < count; ++i) now.highest = fmaxf(now.highest, shared.scores[i]);
        const float shrink = quick_exp(softmax[worker].highest - now.highest);
        now.sum *= shrink;
        now.output *= shrink;
        for (int i = 0; i < count; ++i) {
          const float weight = quick_exp(shared.scores[i] - now.highest);
          now.sum += weight;
          now.output += weight * a.values.load(start + first + i, column + worker);
        }
        softmax[worker] = now;
      });
    }
    team.step([&](int worker) {
      if (worker >= a.head_size) return;
      a.output.store(token, head * a.head_size + worker,
                     softmax[worker].output / softmax[worker].sum);
    });
  }
};

void cached_attention(const ExecSpace& space, const CachedAttention& a) {
  for_each_team(space, "cached_attention", a.queries.rows * a.heads(), AttendToCache{a});
}

}  // namespace

void install_cached_attention(Kernels& kernels) { kernels.cached_attention = cached_attention; }

}  // namespace lockstep::gpu
