#!/usr/bin/env bash
# A throw-away two-node Slurm cluster on one Linux machine, for tests. Needs root.
#
#   slurm-local.sh up   DIR            start it, with all state under DIR; exits 77 without the rights
#   slurm-local.sh run  DIR CMD...     run CMD on the login host (sbatch, srun, ...)
#   slurm-local.sh rate DIR RATE|off   limit each node's outgoing link, e.g. 1gbit
#   slurm-local.sh down DIR            stop it, running jobs included; logs are kept
#
# Slurm and MUNGE are Debian's, unpacked into .deps/ and not installed, so the machine's own
# services and configuration stay as they are.
#
# The hosts "head", "node1" and "node2" each have their own network namespace and
# host name, and are joined by a bridge with no route out. They share one private
# PID namespace, so ending its first process ends the cluster and nothing else.
# The file system is the machine's own, except for /run, /dev/shm and name look-up.
set -euo pipefail

readonly NODES=(node1 node2)
readonly SUBNET=10.77.0
# What each node claims to have, so that the shipped batch scripts fit. No GPU stands behind it.
readonly CPUS=64 GPUS=4
# DIR as the cluster sees it: a short path, since socket names hold 107 bytes.
readonly STATE=/run/slurm-local
readonly SOFTWARE=/run/slurm-software
self=$(realpath "$0")
checkout=${self%/tests/cluster/*}

die() { echo "slurm-local: $*" >&2; exit 1; }
skip() { echo "slurm-local: $*" >&2; exit 77; }
usage() { sed -n '2,7s/^# \{0,1\}//p' "$0" >&2; exit 2; }

# Prints when a live process started, which tells it from a later one with its pid.
start_time() {
  local stat fields
  stat=$(cat "/proc/$1/stat" 2>/dev/null) || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "${fields[19]}"
}

# Prints the pid of the cluster's first process, or fails if it is not running.
cluster_pid() {
  local pid started
  [[ -s $dir/cluster.pid ]] && read -r pid started <"$dir/cluster.pid" &&
    [[ $(start_time "$pid") == "$started" ]] && echo "$pid"
}

# Runs a command on the login host.
enter() {
  local pid
  pid=$(cluster_pid) || die "no cluster is running in $dir"
  nsenter --target "$pid" --pid --mount --net --uts -- \
    env --chdir="$PWD" "${environment[@]}" TMPDIR="$STATE/tmp/head" "$@"
}

fetch_software() {
  "$checkout/modules/debian.sh" iproute2 libpmix-dev libmunge2 libhwloc15 libjson-c5 libgcrypt20 \
    libdbus-1-3 libreadline8
  "$checkout/tests/cluster/unpack.sh" "$checkout/.deps/slurm" \
    slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge
  # Debian adds a suffix to these, but they tell by their own names that they are daemons.
  local daemon
  for daemon in slurmctld slurmd slurmstepd; do
    ln -sf "$daemon-wlm" "$checkout/.deps/slurm/usr/sbin/$daemon"
  done
}

write_config() {
  local i
  {
    echo "127.0.0.1 localhost"
    echo "$SUBNET.1 head"
    for i in "${!NODES[@]}"; do echo "$SUBNET.$((11 + i)) ${NODES[i]}"; done
  } >"$dir/hosts"
  (umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
  for ((i = 0; i < GPUS; i++)); do touch "$dir/gpu$i"; done
  echo "Name=gpu File=$STATE/gpu[0-$((GPUS - 1))]" >"$dir/gres.conf"
  cat >"$dir/slurm.conf" <<CONF
ClusterName=local
SlurmctldHost=head
SlurmUser=root
PluginDir=$plugins
AuthType=auth/munge
# Lets a requeued job restart after 5 s instead of 120 s.
AuthInfo=cred_expire=5
StateSaveLocation=$STATE/spool/head
SlurmdSpoolDir=$STATE/spool/%n
# One per node: the PMIx plugin fails when two nodes share it.
TmpFS=$STATE/tmp/%n
SlurmctldLogFile=$STATE/log/slurmctld.log
SlurmdLogFile=$STATE/log/%n.log
SlurmdPidFile=/run/slurmd-%n.pid
MailProg=/bin/true
# No control groups and no CPU binding: the nodes share the machine's cores.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MpiDefault=pmix
KillWait=10
GresTypes=gpu
ReturnToService=2
NodeName=$(IFS=,; echo "${NODES[*]}") CPUs=$CPUS RealMemory=4096 Gres=gpu:$GPUS
PartitionName=local Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF
}

# The cluster's first process, inside the new namespaces.
init() {
  local pid i node
  # /proc is still the machine's, so it gives this process's pid as seen outside.
  read -r pid _ </proc/self/stat
  echo "$pid $(start_time "$pid")" >"$dir/cluster.pid"
  mount -t proc proc /proc
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir "$STATE" "$SOFTWARE" /run/munge
  mount --bind "$checkout/.deps/slurm" "$SOFTWARE"
  mount --bind "$dir" "$STATE"
  mount --bind "$STATE/hosts" /etc/hosts
  [[ ! -e /etc/resolv.conf ]] || mount --bind /dev/null /etc/resolv.conf
  export "${environment[@]}"

  hostname head
  ip link set lo up
  ip link add br0 type bridge
  ip address add "$SUBNET.1/24" dev br0
  ip link set br0 up

  # --force: munged otherwise objects to the permissions of DIR and its parents.
  munged --force --key-file="$STATE/munge.key" --seed-file="$STATE/munge.seed" \
    --log-file="$STATE/log/munged.log"
  slurmctld -D -c &

  for i in "${!NODES[@]}"; do
    node=${NODES[i]}
    ip netns add "$node"
    ip link add "$node" type veth peer name eth0 netns "$node"
    ip link set "$node" master br0 up
    ip -n "$node" address add "$SUBNET.$((11 + i))/24" dev eth0
    ip -n "$node" link set eth0 up
    ip -n "$node" link set lo up
    # Not "ip netns exec": it mounts a new /sys, without the /sys/fs/cgroup slurmd needs.
    # shellcheck disable=SC2016
    nsenter --net="/run/netns/$node" unshare --uts --mount sh -ec \
      'hostname "$1"; mount -t tmpfs tmpfs /dev/shm; exec slurmd -D -c -N "$1" -d "$2"' \
      sh "$node" "$SOFTWARE/usr/sbin/slurmstepd" &
  done
  wait
}

up() {
  local node idle deadline
  unshare --pid --fork --mount --net --uts mount -t proc proc /proc 2>/dev/null ||
    skip "this machine does not allow new namespaces"
  fetch_software
  unshare --net ip link add br0 type bridge 2>/dev/null || skip "this machine allows no bridge"
  ! cluster_pid >/dev/null || die "a cluster is already running in $dir"
  mkdir -p "$dir"
  [[ -e $dir/.slurm-local || -z $(ls -A "$dir") ]] || die "$dir holds other files"
  touch "$dir/.slurm-local"
  rm -rf "$dir/spool" "$dir/tmp" "$dir/log" "$dir/cluster.pid"
  mkdir "$dir/log"
  for node in head "${NODES[@]}"; do mkdir -p "$dir/spool/$node" "$dir/tmp/$node"; done
  write_config

  setsid --fork unshare --pid --fork --mount --net --uts \
    bash "$self" _init "$dir" </dev/null >"$dir/log/init.log" 2>&1

  deadline=$((SECONDS + 60))
  while ((SECONDS < deadline)); do
    sleep 0.3
    if cluster_pid >/dev/null; then
      [[ -s $dir/log/slurmctld.log ]] || continue
      idle=$(enter sinfo --noheader --responding --states=idle --format=%D 2>/dev/null) || true
      if [[ $idle == "${#NODES[@]}" ]]; then
        echo "slurm-local: ${NODES[*]} are ready"
        return
      fi
    elif [[ -s $dir/log/init.log ]]; then
      break
    fi
  done
  tail -n 20 "$dir/log/init.log" >&2
  down
  die "the cluster did not start; see $dir/log"
}

rate() {
  local node
  for node in "${NODES[@]}"; do
    if [[ $1 == off ]]; then
      enter tc -n "$node" qdisc replace dev eth0 root pfifo
    else
      enter tc -n "$node" qdisc replace dev eth0 root tbf rate "$1" burst 256kb latency 50ms
    fi
  done
}

down() {
  local pid deadline=$((SECONDS + 30))
  if pid=$(cluster_pid); then
    kill -KILL "$pid"
    while cluster_pid >/dev/null; do
      ((SECONDS < deadline)) || die "process $pid did not end"
      sleep 0.1
    done
  fi
  rm -f "$dir/cluster.pid"
}

(($# >= 2)) || usage
((EUID == 0)) || skip "must run as root"
command -v dpkg-deb >/dev/null || skip "needs Debian's packages"
action=$1
dir=$(realpath -m "$2")
shift 2
[[ $dir != /run && $dir != /run/* ]] || die "DIR cannot be under /run"

plugins=$SOFTWARE/usr/lib/$(uname -m)-linux-gnu/slurm-wlm
environment=("SLURM_CONF=$STATE/slurm.conf" "PATH=$SOFTWARE/usr/bin:$SOFTWARE/usr/sbin:$PATH"
  "LD_LIBRARY_PATH=$plugins${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")

case $action in
  up) up ;;
  run) (($# >= 1)) || usage; enter "$@" ;;
  rate) (($# == 1)) || usage; rate "$1" ;;
  down) down ;;
  _init) (($$ == 1)) || usage; init ;;
  *) usage ;;
esac
