#pragma once

#include "app/commands/command_options.hpp"
#include "model/core/errors.hpp"
#include "parallel/comm/communicator.hpp"

namespace lockstep {

void run_train(const Communicator& world, const Options& options);
void run_generate(const Communicator& world, const Options& options);
void run_eval(const Communicator& world, const Options& options);
void run_prepare(const Communicator& world, const Options& options);
void run_verify(const Communicator& world, const Options& options);
/// These run without MPI and Kokkos, which a login node may not allow.
void run_plan(const Options& options);
void run_import(const Options& options);
void run_inspect(const Options& options);
void run_export(const Options& options);
void run_report(const Options& options);
/// `failed` says that the two differ.
ExitCode run_diff(const Options& options);

}  // namespace lockstep
