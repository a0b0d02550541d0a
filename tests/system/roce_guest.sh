#!/usr/bin/env bash
# roce_guest.sh relay|consumer HEADRACE PYTHON: one guest's part in test_roce.py. It leaves logs and
# reports in $SHARED, and the test judges them.
set -u
role=$1 headrace=$2 python=$3
cd "$SHARED" || exit 1
# UCX's usual memory hooks take many seconds under emulation, and these serve its registration cache
# as well. With RCACHE_ENABLE, UCX fails rather than go without that cache. Each rail has a subnet of
# its own.
export UCX_MEM_MMAP_HOOK_MODE=reloc UCX_RCACHE_ENABLE=y UCX_IB_ROCE_LOCAL_SUBNET=y

# Waiting uses only bash's builtins. Under emulation, starting grep and sleep over and over takes
# so much of the one core that a handshake can miss its deadline.
mkfifo "$TMPDIR/silence"

# has PATTERN FILE. Only the header of a .npy file is read.
has() {
  local line
  [[ -e $2 ]] || return 1
  while read -r line; do
    if [[ $line =~ $1 ]]; then return 0; fi
    if [[ $2 == *.npy ]]; then break; fi
  done <"$2"
  return 1
}

await() {
  until has "$1" "$2"; do
    if has ^error "$2" || [[ -e a.status || -e b.status ]]; then exit 1; fi
    read -rt 0.5 <>"$TMPDIR/silence"
  done
}

# relay NAME PORT SOURCE OUTPUT
relay() {
  cat >"$1.yaml" <<END
source: {type: generator, threads: 1, $3}
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
output: {listen: "$SELF:$2", pool: 48MiB, $4}
END
  "$headrace" run "$1.yaml" --report "$1.json" >"$1.log" 2>&1 &
}

# consumer NAME PORT [OPTIONS]
consumer() {
  "$headrace" recv "$PEER:$2" --verify --capacity 32 --report "$1.json" "${@:3}" >"$1.log" 2>&1 &
}

if [[ $role == relay ]]; then
  relay both-rails 5001 "frames: 200" "wait_for: 1, require: rdma"
  wait
  relay survivor 5002 "rate: 2Mbit" "when_full: drop"
  await . survivor.done
  kill -INT $!
  wait
  relay one-rail 5003 "frames: 20" "wait_for: 1, rails: 1, devices: ['rxe0:1', eth0]"
  wait
  # UD has no RDMA. The low estimate of memcpy makes UCX send without a copy, as on a real NIC.
  UCX_TLS=ud_verbs UCX_BCOPY_BW=20MBs relay datagrams 5004 "frames: 20" "wait_for: 1"
  wait
  UCX_IB_ROCE_LOCAL_SUBNET=n relay unpaired 5005 "frames: 20" "wait_for: 1"
  wait
  relay outage 5006 "frames: 20" "wait_for: 1"
  await listening outage.log
  ip link set eth1 down
  echo down >outage.begun
  wait
  ip link set eth1 up
  "$python" -I -S "${0%/*}/ethernet_guest.py" "$headrace"
else
  await listening both-rails.log
  consumer verified 5001 --require rdma
  wait

  await listening survivor.log
  consumer doomed 5002 --delay 1h --save doomed.npy
  await "'shape': [(] *[1-9]" doomed.npy
  kill -KILL $!
  wait
  await "lost consumer" survivor.log
  "$headrace" doctor "$PEER:5002" --json >doctor.json
  UCX_NET_DEVICES=rxe0:1,eth0 "$headrace" doctor "$PEER:5002" --json >doctor-one-rail.json
  UCX_TLS=tcp consumer refused 5002 --require rdma
  wait
  consumer heir 5002 --save heir.npy
  await "'shape': [(] *[1-9]" heir.npy
  echo over >survivor.done
  wait

  await listening one-rail.log
  consumer narrow 5003 --require zero-copy
  wait

  await listening datagrams.log
  UCX_TLS=ud_verbs UCX_BCOPY_BW=20MBs consumer strict 5004 --require zero-copy
  wait
  UCX_TLS=ud_verbs UCX_BCOPY_BW=20MBs consumer lenient 5004 --require rdma
  wait

  await listening unpaired.log
  UCX_IB_ROCE_LOCAL_SUBNET=n consumer advised 5005
  wait

  await . outage.begun
  consumer latecomer 5006 --require zero-copy
  wait
fi
