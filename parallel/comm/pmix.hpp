#pragma once

#include <functional>

/// Calls into PMIx, through which MPI talks to its launcher. They use the library that MPI has
/// loaded, since a second copy would not know of the launcher, and do nothing if MPI uses none.
namespace lockstep::pmix {

/// Has `stays` asked when the launcher is gone. If it says no, MPI ends the process as usual.
void on_lost_launcher(bool (*stays)());

/// A barrier of all ranks that sends no MPI message, and has the nodes exchange their PMIx data
/// again. It calls `while_waiting` over and over.
void fence_with_data(const std::function<void()>& while_waiting);

}  // namespace lockstep::pmix
