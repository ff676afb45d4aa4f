# Runs a throwaway host until standard input closes, then removes what it leaves.
# Arguments: the host's scratch folder, then its cgroup in each hierarchy.
set -eu
scratch=$1
shift

# A second shell becomes the host's PID 1. It reports its outer PID once the host is set up.
init='
set -eu
read -r outer_pid _ </proc/self/stat
hierarchies=$(grep -E "^[^ ]+ /sys/fs/cgroup[^ ]* cgroup2? " /proc/self/mounts)
mount -t proc proc /proc
hostname "$HOST_NAME"
ip -batch - <<END
link set lo up
link add eth0 type veth peer name eth0-peer
address add $HOST_ADDRESS/24 dev eth0
link set eth0 up
link set eth0-peer up
END

# Fresh mounts show the network and the cgroups of this host alone.
umount --recursive /sys/fs/cgroup
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
echo "$hierarchies" | while read -r _ path type options _; do
    mount --mkdir -t "$type" -o "$options" "$type" "$path"
done

mount --bind "$1/lib" /var/lib
mount --bind "$1/log" /var/log
mount --no-mtab -t tmpfs tmpfs /run
mount --no-mtab --make-rshared /
echo "$outer_pid"
# While it waits for cat, the shell reaps orphans.
cat >/dev/null
exit
'

# On cgroup v1 a frozen process cannot die, and runc may be killed between freezing a container and thawing it.
exec 3<&0
(
    cat <&3
    for _ in $(seq 60); do
        sleep 1
        find "$@" -name freezer.state -exec sh -c 'echo THAWED >"$1"' thaw {} \; || true
    done
) >/dev/null 2>&1 &
thawer=$!
exec 3<&-

(
    for group; do echo 0 >"$group/cgroup.procs"; done
    exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child sh -c "$init" init "$scratch"
) || true
kill "$thawer" 2>/dev/null || true
find "$@" -depth -type d -delete
rm -rf --one-file-system "$scratch"
