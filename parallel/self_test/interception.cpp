#include "parallel/self_test/interception.hpp"

#include "parallel/self_test/checked_kernels.hpp"

namespace lockstep::self_test {
namespace {

// The table holds plain functions, which can carry nothing.
thread_local Examiner* current_examiner = nullptr;

template <class Check, class... Parameters>
void intercept(const ExecSpace& space, Parameters... given) {
  Examiner& examiner = *current_examiner;
  if (examiner.tuned().*Check::entry == portable_kernels().*Check::entry) return;
  std::tuple<std::decay_t<Parameters>...> arguments(given...);
  Trial trial(std::get<Check>(checked_kernels).name, examiner.setting());
  std::apply([&](auto&... each) { Check::describe(trial, each...); }, arguments);
  examiner.examine(trial, [&](const Kernels& kernels) {
    std::apply([&](const auto&... each) { (kernels.*Check::entry)(space, each...); }, arguments);
  });
}

template <class Check, class... Parameters>
void install_interceptor(void (*&entry)(const ExecSpace&, Parameters...)) {
  entry = intercept<Check, Parameters...>;
}

}  // namespace

Interception::Interception(Examiner& examiner) {
  const auto install = [&]<class... Check>(const Check&... /*checks*/) {
    (install_interceptor<Check>(kernels_.*Check::entry), ...);
  };
  std::apply(install, checked_kernels);
  current_examiner = &examiner;
}

Interception::~Interception() { current_examiner = nullptr; }

}  // namespace lockstep::self_test
