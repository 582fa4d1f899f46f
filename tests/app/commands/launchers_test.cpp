// What each command does alone, under mpirun, and under launchers that MPI does not know.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Launchers : public ResumableRun {
 protected:
  /// Runs a line of shell on each task, with the program as `$0` and the run's folder as `$1`.
  Outcome on_tasks(int tasks, const std::string& line) const {
    return run({LOCKSTEP_MPIEXEC, "-n", std::to_string(tasks), "-wdir", scratch / "", "sh", "-c",
                "task=$OMPI_COMM_WORLD_RANK; " + line, LOCKSTEP_PROGRAM, out});
  }
  std::string weights_in(const std::string& folder) const {
    return read_bytes(scratch / folder / "model.safetensors");
  }
};

TEST_F(Launchers, EachTaskDoesTheWorkThatItWasGiven) {
  succeed(1, train({"--steps=2", "--save-every=2"}));
  const Outcome exports = on_tasks(2, R"("$0" export "$1" --out own$task)");
  EXPECT_EQ(exports.exit_code, 0) << exports.messages;
  for (const char* own : {"own0", "own1"}) EXPECT_TRUE(weights_in(own) == exported_weights(out));
  EXPECT_THAT(names_in(scratch / ""), ElementsAre("own0", "own1", "recipe.yaml", "run"));

  copy(out, scratch / "run0", std::filesystem::copy_options::recursive);
  const std::string with_codes = R"( >/dev/null; echo $? >code$task)";
  for (const std::string command : {"inspect run$task", "diff run run$task"}) {
    on_tasks(2, ("\"$0\" " + command).append(with_codes));
    EXPECT_EQ(read_bytes(scratch / "code0") + read_bytes(scratch / "code1"), "0\n2\n") << command;
  }
  const Words first{LOCKSTEP_MPIEXEC, "-n", "1", LOCKSTEP_PROGRAM, "inspect", out};
  const Words second{":", "-n", "1", LOCKSTEP_PROGRAM, "inspect", scratch / "missing"};
  EXPECT_THAT(error_of(run(first + second), 2), HasSubstr("missing"));
}

TEST_F(Launchers, TasksWithOneRequestWriteItOnce) {
  succeed(1, train({"--steps=2", "--save-every=2"}));
  succeed(4, {"export", out, "--out", scratch / "direct"});
  EXPECT_EQ(succeed(3, {"inspect", out}).results().size(), 1U);

  // The last task comes when the others have done all.
  const Outcome outcome = on_tasks(4, R"([ $task != 3 ] || until [ -e shared ]; do sleep 0.1; done
      "$0" export "$1" --out shared && cmp shared/model.safetensors direct/model.safetensors &&
      "$0" report "$1" --out page.html && test -s page.html)");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.messages;
  EXPECT_TRUE(weights_in("shared") == exported_weights(out));
  EXPECT_THAT(names_in(scratch / ""),
              ElementsAre("direct", "page.html", "recipe.yaml", "run", "shared"));
}

TEST_F(Launchers, NoTaskTakesAnotherExportForItsOwn) {
  succeed(1, train({"--steps=2", "--save-every=2"}));
  const std::string line = R"("$0" export "$1" --out x --max-file-size $((task + 1))G; echo $?)";
  EXPECT_THAT(on_tasks(2, line).output, testing::AnyOf("0\n2\n", "2\n0\n"));
  EXPECT_EQ(on_tasks(2, R"("$0" export "$1" --out x; echo $?)").output, "2\n2\n");
  EXPECT_THAT(names_in(scratch / ""), ElementsAre("recipe.yaml", "run", "x"));
}

TEST_F(Launchers, TasksThatMpiDidNotJoinAreRefused) {
  for (const Words& variables : {Words{"PMI_SIZE=4", "PMI_RANK=0"},
                                 {"PMI_SIZE=4", "PMI_RANK=3", "SLURM_STEP_NUM_TASKS=1"},
                                 {"MV2_COMM_WORLD_SIZE=2", "MV2_COMM_WORLD_RANK=0"},
                                 {"PMI_RANK=1"},
                                 {"PALS_RANKID=1"}}) {
    EXPECT_THAT(error_of(run(Words{"env"} + variables + program() + train()), 2),
                HasSubstr("tasks, but MPI sees 1, so each would run alone; use the mpirun of"));
  }
  EXPECT_FALSE(exists(out));
  const Words lone_task{"env", "PMI_SIZE=1", "PMI_RANK=0", "SLURM_STEP_NUM_TASKS=2"};
  EXPECT_EQ(run(lone_task + program() + train({"--steps=1"})).exit_code, 0);
}

TEST_F(Launchers, ALoneRunSharesNoTemporaryFolderAndLeavesNone) {
  const Path temporary = scratch / "tmp";
  create_directory(temporary);
  // Where Open MPI would make the folder that all lone runs share, it now cannot.
  ASSERT_EQ(
      run({"sh", "-c", R"sh(touch "$0/ompi.$(uname -n | cut -d. -f1).$(id -u)")sh", temporary})
          .exit_code,
      0);
  const Words before = names_in(temporary);
  const Outcome outcome = run(Words{"env", "TMPDIR=" + temporary.string()} + program() +
                              train({"--steps=1", "--offload-optimizer=disk"}));
  EXPECT_EQ(outcome.exit_code, 0) << outcome.messages;
  EXPECT_THAT(outcome.messages, HasSubstr("--offload-dir " + temporary.string() + "\n"));
  EXPECT_EQ(names_in(temporary), before);
}

TEST_F(Launchers, BatchScriptsTakeTheSitesMpiPlugin) {
  const auto stand_in = [&](const char* name, const std::string& line) {
    permissions(scratch.write(name, "#!/bin/sh\n" + line), std::filesystem::perms::owner_all);
  };
  stand_in("scontrol", R"(echo "MpiDefault              = $SITE")");
  stand_in("srun",
           R"([ "$1" = --mpi=list ] && echo "$OFFERED" || echo "${SLURM_MPI_TYPE:-$SITE} $1")");
  const Path jobs = fixture("../../jobs");
  create_symlink(jobs / "slurm/requeue.sh", scratch / "lockstep-requeue");
  stand_in("lockstep-sweep", R"(shift && exec "$@")");
  const auto plugin = [&](const Path& script, const Words& variables) {
    const Words job{"env", "PATH=" + (scratch / "").string() + ":/usr/bin:/bin", "SLURM_JOB_ID=7"};
    const Words list = script.filename() == "sweep.sbatch" ? Words{"settings.txt"} : Words{};
    return run(job + variables + Words{"bash", script} + list + Words{"--out", out}).output;
  };
  int scripts = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(jobs)) {
    if (entry.path().extension() != ".sbatch") continue;
    EXPECT_EQ(plugin(entry, {"SITE=cray_shasta", "OFFERED=pmix"}),
              "cray_shasta --kill-on-bad-exit\n");
    ++scripts;
  }
  EXPECT_GE(scripts, 8);
  const Path cpu = jobs / "slurm/cpu.sbatch";
  using testing::StartsWith;
  EXPECT_THAT(plugin(cpu, {"SITE=none", "OFFERED=pmi2 pmix"}), StartsWith("pmix "));
  EXPECT_THAT(plugin(cpu, {"SITE=(null)", "OFFERED=none pmi2"}), StartsWith("pmi2 "));
  EXPECT_THAT(plugin(cpu, {"SITE=none", "OFFERED=pmix", "SLURM_MPI_TYPE=own"}), StartsWith("own "));
}

}  // namespace
}  // namespace lockstep::test
