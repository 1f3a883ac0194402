#!/bin/bash
# Runs in the guest for tests/waits/guests.rs: a database host whose clock is five minutes fast.
# The test writes `settings`, drives the servers over the network, and ends this with `stop`.
set -euo pipefail
set -a
# shellcheck source=/dev/null
. ./settings
set +a

wait_until() {
  { set +x; } 2>/dev/null
  until "$@"; do sleep 0.5; done
  set -x
}

modprobe -a virtio_net nvme ext4
ip address add "${ADDRESS:?}/24" dev eth0
ip link set eth0 up
hostname guest
date -s '+5 minutes'
mkdir -m 1777 /dev/shm /run/data
wait_until test -b /dev/nvme0n1
mount -o noatime /dev/nvme0n1 /run/data

# See Guest::boot.
second_cpu=/sys/devices/system/cpu/cpu1/online
echo 0 >$second_cpu
./deepspan --config config.yaml >deepspan.log 2>&1 &
deepspan=$!
trap 'cat ./*.log' EXIT
setpriv --reuid=65534 --regid=65534 --clear-groups "${POSTGRES:?}" -D /run/data/postgres \
  -h '*' -k /run/data/postgres >postgres.log 2>&1 &
redis-server --dir /run/data --appendonly yes --appendfsync always --protected-mode no >redis.log &
"${PYTHON%/*}/opentelemetry-instrument" "$PYTHON" "${SHOP:?}" "$ADDRESS:8080" postgres \
  'host=127.0.0.1 user=postgres' >shop.log 2>&1 &
shop=$!
has_started() { grep -q "$2" "$1" || ! kill -0 "$3"; }
wait_until has_started deepspan.log 'Everything is ready' $deepspan
echo 1 >$second_cpu
wait_until grep -q 'accept connections' postgres.log
wait_until has_started shop.log 'Debug mode' $shop
kill -0 $deepspan $shop
touch ready

wait_until test -e stop
# Longer than the SDK holds its last spans.
sleep 7
busybox wget -q -O metrics http://127.0.0.1:8888/metrics
echo 0 >$second_cpu
kill $deepspan
wait $deepspan
trap - EXIT
