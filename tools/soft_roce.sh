#!/bin/bash
# Run two commands in two QEMU guests (software emulation) joined only by Soft-RoCE links.
#
#   soft_roce.sh WORKDIR 'command for guest a' 'command for guest b'
#
# Each guest sees the host's files read-only and runs its command with bash, as root, in the
# caller's directory. Rail N is ethN / rxeN, with 10.77.N.1 in guest a and 10.77.N.2 in guest b.
# The commands start together, once both guests are up, and get $SELF and $PEER (rail 0
# addresses) and $SHARED (WORKDIR/roce-run: writable by guests and host, emptied each run).
#
# Exit status: a's if not 0, else b's; 124 on timeout; 125 if the rig itself failed.
# Needs: qemu-system-x86 iproute2 kmod cpio xz-utils. Kernel and busybox are downloaded with apt
# and unpacked in WORKDIR on first use, not installed.
#
# Settings: ROCE_TIMEOUT (seconds, 300)  ROCE_RAILS (1)  ROCE_MTU (4200)  ROCE_MEM (MiB, 1024)
#           ROCE_PCAP=1 (writes $SHARED/railN.pcap)  ROCE_KERNEL (Debian meta-package)
#           ROCE_SUITE (a Debian suite to take the kernel from, such as trixie-backports)
#           ROCE_NIC (more options for each virtio-net-pci device)
set -Eeuo pipefail
trap 'echo "soft_roce: failed at line $LINENO" >&2; exit 125' ERR
[ $# = 3 ] || { echo "usage: $0 WORKDIR COMMAND_A COMMAND_B" >&2; exit 125; }
PATH=$PATH:/usr/sbin:/sbin
limit=${ROCE_TIMEOUT:-300} rails=${ROCE_RAILS:-1} kernel=${ROCE_KERNEL:-linux-image-amd64}
mkdir -p "$1"
work=$(realpath "$1") caller=$PWD
cache=$work/$kernel${ROCE_SUITE:+-$ROCE_SUITE} run=$work/roce-run

# Points apt's options at ROCE_SUITE on this machine's mirror, with lists of its own in the current
# folder, so that the machine's own settings stay as they are.
choose_suite() {
    local mirror
    # shellcheck disable=SC2016  # apt expands it.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | tail -n 1)
    mkdir -p lists/partial
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $ROCE_SUITE main" > suite.list
    apt+=(-o "Dir::Etc::SourceList=$PWD/suite.list" -o Dir::Etc::SourceParts=-
          -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
    apt-get "${apt[@]}" -qq update
}

# Once per WORKDIR: keep the kernel image, a static busybox and the modules in load order.
if [ ! -e "$cache/ready" ]; then
    rm -rf "$cache"; mkdir -p "$cache"/{unpack,root/{bin,mod}}; cd "$cache/unpack"
    apt=(-o "APT::Sandbox::User=$(id -un)")
    apt-get "${apt[@]}" -qq download busybox-static
    if [ -n "${ROCE_SUITE:-}" ]; then choose_suite; fi
    image=$(apt-cache "${apt[@]}" depends "$kernel" | awk '/Depends: linux-image/ {print $2}')
    # A newer kernel's package only depends on those that hold its files.
    mapfile -t parts < <(apt-cache "${apt[@]}" depends "$image" | awk '/Depends: linux-(base|binary|modules)-/ {print $2}')
    apt-get "${apt[@]}" -qq download "$image" "${parts[@]}"
    for deb in *.deb; do dpkg -x "$deb" .; done
    [ -e lib ] || ln -s usr/lib lib
    version=$(ls lib/modules)
    depmod -b . "$version"
    # crc32_generic is asked for by name at run time, so it is no listed dependency of rdma_rxe.
    # Newer kernels have no such module.
    crc=$(find "lib/modules/$version" -name 'crc32_generic.ko*' -printf crc32_generic)
    modprobe -C /dev/null -d . -S "$version" --show-depends -a \
        virtio_pci virtio_net 9pnet_virtio 9p ${crc:+"$crc"} rdma_rxe rdma_ucm |
        awk '$1 == "insmod" && !seen[$2]++ {printf "%02d %s\n", n++, $2}' |
        while read -r n file; do xz -dcf "$file" > "../root/mod/$n-$(basename "$file" .xz)"; done
    cp "$(find . -name busybox -type f -path '*/bin/*')" ../root/bin/
    cp "$(find . -name 'vmlinuz*' -type f -size +1M -print -quit)" ../vmlinuz
    cd ..; rm -rf unpack; touch ready
fi

rm -rf "$run"; mkdir "$run"; cd "$run"
cp -r "$cache/root" root
printf 'cd %q\n%s\n' "$caller" "$2" > a.sh
printf 'cd %q\n%s\n' "$caller" "$3" > b.sh
printf 'run=%q rails=%q mtu=%q\n' "$run" "$rails" "${ROCE_MTU:-4200}" > root/settings
cat > root/init <<'INIT'
#!/bin/busybox sh
# $me, $other, $id and $other_id come from the kernel command line. Any failure here ends init,
# which panics the kernel, which ends QEMU.
set -e
/bin/busybox --install -s /bin
. /settings
for module in /mod/*; do insmod "$module"; done
mkdir /host
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose host /host
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 shared "/host$run"
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm; mount -t tmpfs shm /host/dev/shm
ln -s /proc/self/fd /host/dev/fd
hostname "$me"
# IPv4 only; its GID is at index 1.
echo 1 > /host/proc/sys/net/ipv6/conf/all/disable_ipv6
ip link set lo up
for n in $(seq 0 $((rails - 1))); do
    ip addr add "10.77.$n.$id/24" dev "eth$n"
    ip link set "eth$n" mtu "$mtu" up
    chroot /host /usr/bin/rdma link add "rxe$n" type rxe netdev "eth$n"
done
ulimit -l unlimited
cd "/host$run"
touch "$me.up"
until [ -e "$other.up" ]; do sleep 0.1; done
status=0
env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/dev/shm TMPDIR=/dev/shm SHARED="$run" \
    SELF="10.77.0.$id" PEER="10.77.0.$other_id" \
    chroot /host /bin/bash "$run/$me.sh" > "$me.log" 2>&1 < /host/dev/null || status=$?
echo "$status" > "$me.status"
# Stay up for the peer: it may still need this kernel's acknowledgements.
until [ -e "$other.status" ]; do sleep 0.2; done
poweroff -f
INIT
chmod +x root/init
(cd root; find . | cpio --quiet -o -H newc) > initrd
rm -rf root

start_guest() { # me other id other_id
    local net=() n
    for ((n = 0; n < rails; n++)); do
        net+=(-netdev "dgram,id=n$n,local.type=unix,local.path=$1$n.sock,remote.type=unix,remote.path=$2$n.sock"
              -device "virtio-net-pci,netdev=n$n,mac=52:54:00:77:0$n:0$3,romfile=${ROCE_NIC:+,$ROCE_NIC}")
        if [ "$1${ROCE_PCAP:-}" = a1 ]; then
            net+=(-object "filter-dump,id=d$n,netdev=n$n,file=rail$n.pcap,maxlen=128")
        fi
    done
    timeout -k 5 "$limit" qemu-system-x86_64 -accel tcg -cpu max -smp 1 -m "${ROCE_MEM:-1024}" \
        -nodefaults -display none -no-reboot -serial "file:$1.console" \
        -kernel "$cache/vmlinuz" -initrd initrd \
        -append "console=ttyS0 quiet panic=-1 mitigations=off me=$1 other=$2 id=$3 other_id=$4" \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs local,path=.,mount_tag=shared,security_model=none \
        "${net[@]}" < /dev/null &
}
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
start_guest a b 1 2
start_guest b a 2 1

# A guest powers off only when both commands have ended, so the first exit ends the run.
qemu_status=0
wait -n || qemu_status=$?
if [ -s a.status ] && [ -s b.status ]; then wait; fi
result=0
for guest in b a; do
    [ ! -e $guest.log ] || sed "s/^/[$guest] /" $guest.log
    if [ -s $guest.status ]; then
        status=$(< $guest.status)
        [ "$status" = 0 ] || result=$status
    else
        echo "soft_roce: guest $guest did not finish; see $run/$guest.console" >&2
        unfinished=1
    fi
done
[ -z "${unfinished:-}" ] || result=$((qemu_status == 124 ? 124 : 125))
exit "$result"
