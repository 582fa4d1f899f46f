#pragma once

#include <functional>
#include <string>

#include "io/system/file.hpp"

namespace lockstep {

/// Runs `write`, which makes `out`, unless another task of the same launch has done so for the same
/// `request`. It returns only once `out` is complete.
///
/// The tasks meet in a hidden folder beside `out`, since MPI can start only once in a task, and
/// only if all tasks take part. One that comes seconds after the rest have ended finds `out` taken.
void write_once_among_tasks(const Path& out, const std::string& request,
                            const std::function<void()>& write);

}  // namespace lockstep
