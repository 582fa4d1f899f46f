// Runs a command as on an old kernel and file system: the kernel refuses it io_uring, direct I/O,
// nameless files, fallocate and locks.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

using Filter = std::vector<sock_filter>;

void refuse(Filter& filter, unsigned call, unsigned error) {
  filter.insert(filter.end(), {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)});
}

void refuse_open_flag(Filter& filter, unsigned flag, unsigned error) {
  filter.insert(filter.end(), {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
                               BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                               BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flag, 0, 1),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)});
}

/// When its argument has any of the `bits`.
void refuse_fcntl(Filter& filter, unsigned command, unsigned bits, unsigned error) {
  filter.insert(filter.end(), {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 5),
                               BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, command, 0, 3),
                               BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                               BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, 1),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)});
}

}  // namespace

int main(int /*argc*/, char** argv) {
  Filter filter;
  refuse(filter, SYS_io_uring_setup, ENOSYS);
  refuse(filter, SYS_fallocate, EOPNOTSUPP);
  refuse_fcntl(filter, F_SETFL, O_DIRECT, EINVAL);
  for (const int lock : {F_OFD_SETLK, F_OFD_GETLK}) refuse_fcntl(filter, lock, ~0U, ENOSYS);
  refuse_open_flag(filter, O_TMPFILE & ~O_DIRECTORY, EOPNOTSUPP);
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0) {
    execvp(argv[1], argv + 1);
  }
  std::perror("with_plain_io");
  return 1;
}
