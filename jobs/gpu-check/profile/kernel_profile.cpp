// With this file, `lockstep train` times every kernel of its second step, prints a table and ends.
// The linker sends the program's calls of `tuned_kernels` and `push_region` here.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "jobs/gpu-check/profile/stopwatch.hpp"
#include "jobs/gpu-check/profile/work.hpp"

namespace lockstep::profile {

const Kernels& real_kernels() asm("__real__ZN8lockstep13tuned_kernelsEv");
const Kernels& timed_kernels() asm("__wrap__ZN8lockstep13tuned_kernelsEv");
void real_push_region(const char* name) asm("__real__ZN8lockstep11push_regionEPKc");
void count_steps(const char* name) asm("__wrap__ZN8lockstep11push_regionEPKc");

namespace {

/// The first one loads the kernels.
constexpr int timed_step = 2;
int step = 0;
bool is_in_kernel = false;
std::vector<Call> timed_calls;

/// A kernel that takes no space runs beside the others, and has no share of their time.
template <auto entry, class = decltype(entry)>
struct Timed {
  static void install(Kernels& /*kernels*/, const char* /*name*/) {}
};

template <auto entry, class... Arguments>
struct Timed<entry, void (*Kernels::*)(const ExecSpace&, Arguments...)> {
  static inline const char* name = nullptr;

  static void run(const ExecSpace& space, Arguments... arguments) {
    const auto kernel = real_kernels().*entry;
    if (step != timed_step || is_in_kernel) return kernel(space, arguments...);
    work_of(timed_calls.emplace_back(Call{name}), arguments...);
    is_in_kernel = true;
    mark_time(space);
    kernel(space, arguments...);
    mark_time(space);
    is_in_kernel = false;
  }

  static void install(Kernels& kernels, const char* its_name) {
    name = its_name;
    if (kernels.*entry != nullptr) kernels.*entry = run;
  }
};

[[noreturn]] void report_and_exit() {
  const std::vector<double> times = marked_times();
  for (std::size_t i = 0; i < timed_calls.size(); ++i)
    timed_calls[i].seconds = times[2 * i + 1] - times[2 * i];
  print_tables(timed_calls, times.at(2 * timed_calls.size() - 1));
  std::fflush(stdout);
  std::_Exit(0);
}

}  // namespace

const Kernels& timed_kernels() {
  static const Kernels table = [] {
    Kernels kernels = real_kernels();
// CMake writes a call of `install` for each entry that it finds in kernels.hpp.
#include "timed_entries.hpp"
    return kernels;
  }();
  return table;
}

void count_steps(const char* name) {
  if (std::string_view(name) == "step" && ++step > timed_step) report_and_exit();
  real_push_region(name);
}

}  // namespace lockstep::profile
