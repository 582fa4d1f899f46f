#include "parallel/comm/lifeline.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <utility>

namespace lockstep {

void Lifeline::Socket::open() {
  number = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void Lifeline::Socket::close() {
  if (number >= 0) ::close(std::exchange(number, -1));
}

Lifeline::Lifeline(const Communicator& world) : next_rank_((world.rank() + 1) % world.size()) {
  if (world.size() == 1) return;
  std::vector<std::array<char, HOST_NAME_MAX + 1>> hosts(world.size());
  auto& own_host = hosts[world.rank()];
  gethostname(own_host.data(), own_host.size() - 1);
  world.gather_parts(std::as_writable_bytes(std::span(hosts)));
  next_host_ = hosts[next_rank_].data();

  std::vector<std::int64_t> ports(world.size());
  ports[world.rank()] = listen(own_host == hosts[(world.rank() + world.size() - 1) % world.size()]);
  world.sum(ports);
  if (ports[next_rank_] == 0) return;
  connect(own_host == hosts[next_rank_] ? "127.0.0.1" : next_host_.c_str(),
          static_cast<std::uint16_t>(ports[next_rank_]));
}

std::uint16_t Lifeline::listen(bool locally) {
  own_.open();
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(locally ? INADDR_LOOPBACK : INADDR_ANY);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const bool listens = bind(own_.number, generic, length) == 0 && ::listen(own_.number, 1) == 0 &&
                       getsockname(own_.number, generic, &length) == 0;
  return listens ? address.sin_port : 0;
}

void Lifeline::connect(const char* host, std::uint16_t port) {
  addrinfo wanted{};
  wanted.ai_family = AF_INET;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host, nullptr, &wanted, &found) != 0) return;
  reinterpret_cast<sockaddr_in*>(found->ai_addr)->sin_port = port;
  next_.open();
  if (::connect(next_.number, found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS) {
    next_.close();
  }
  freeaddrinfo(found);
}

bool Lifeline::has_broken() {
  pollfd watched{next_.number, POLLIN, 0};
  if (poll(&watched, 1, 0) <= 0) return false;
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(next_.number, SOL_SOCKET, SO_ERROR, &error, &length);
  next_.close();
  // Any other error is of a connection that was never made.
  return error == ECONNRESET;
}

}  // namespace lockstep
