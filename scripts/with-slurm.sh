#!/usr/bin/env bash
# Usage: with-slurm.sh COMMAND...
# Runs a command against a Slurm of two nodes on the loopback address, from Debian's packages. It needs root.
set -euo pipefail
if ! command -v slurmctld >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge
fi

home=$(mktemp -d)
chmod 755 "$home"
trap 'scancel --me || true; kill $(jobs -p) 2>/dev/null; wait; rm -rf "$home"' EXIT
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=toolkit
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=26817
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$home/munge.socket
SlurmUser=root
StateSaveLocation=$home/state
SlurmctldPidFile=$home/controller.pid
SlurmdPidFile=$home/%n.pid
SlurmdSpoolDir=$home/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=26818 CPUs=2
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port=26819 CPUs=2 Features=serving
PartitionName=all Nodes=one,two Default=YES
CONF

(umask 077 && head -c 128 /dev/urandom >"$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" 2>"$home/munge.log" &
sleep 1
mkdir "$home/state"
slurmctld -D 2>"$home/controller.log" &
for node in one two; do
  mkdir "$home/$node"
  slurmd -D -N "$node" 2>"$home/$node.log" &
done
for _ in $(seq 30); do
  if [ "$(sinfo --noheader --states=idle --format=%D 2>/dev/null)" = 2 ]; then
    "$@"
    exit
  fi
  sleep 1
done
tail "$home"/*.log >&2
echo "error: the two nodes did not come up" >&2
exit 1
