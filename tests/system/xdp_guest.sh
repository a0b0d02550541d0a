#!/usr/bin/env bash
# xdp_guest.sh relay|instrument HEADRACE: one guest's part in xdp_in_guests.py. It leaves logs and
# reports in $SHARED, and the test judges them.
set -u
role=$1 headrace=$2
cd "$SHARED" || exit 1
# UCX's usual memory hooks take many seconds under emulation.
export UCX_MEM_MMAP_HOOK_MODE=reloc UCX_TLS=tcp

# await PATTERN FILE
await() {
  until grep -qs "$1" "$2"; do
    if grep -qs ^error "$2" || [[ -e a.status || -e b.status ]]; then exit 1; fi
    sleep 1
  done
}

# pipeline NAME MODE PAYLOAD
pipeline() {
  cat >"$1.yaml" <<END
source: {type: xdp, interface: eth0, port: 4096, mode: $2, ring: 16MiB}
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: sls}
test_pattern: {payload: $3}
assemble: {timeout: 10s}
compute: {device: cpu}
output: {listen: "$SELF:5001", pool: 48MiB, when_full: wait}
END
}

relay() {
  "$headrace" doctor --pipeline "$1.yaml" --json >"$1-doctor.json"
  "$headrace" run "$1.yaml" --report "$1.json" --save "$1.npy" >"$1.log" 2>&1 &
  await . "$1.done"
  kill -INT $!
  wait
}

instrument() {
  await ^ready "$1.log"
  # ARP and TCP share the queue with the stream, and work only if the program passes them on.
  ip neighbour flush all
  if true <>"/dev/tcp/$PEER/5001"; then echo connected >"$1.tcp"; fi
  "$headrace" send "$1.yaml" --frames 100 --rate 5Mbit >"$1-sender.log" 2>&1
  echo over >"$1.done"
}

if [[ $role == relay ]]; then
  pipeline small zero-copy 1024
  relay small
  ip link set eth0 mtu 9000
  pipeline jumbo auto 8192
  "$headrace" run jumbo.yaml --set source.mode=zero-copy >refused.log 2>&1
  relay jumbo
else
  instrument small
  ip link set eth0 mtu 9000
  instrument jumbo
fi
