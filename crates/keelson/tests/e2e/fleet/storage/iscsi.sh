# Stands in for each program that Keelson runs on an iSCSI disk. It counts the steps of both nodes, breaks the one that
# it is told to, and notes whenever both have the disk. A session is a loop device and its folders in /sys/class.
program=${0##*/} session=/sys/class/iscsi_session/session1
echo "$program $*" >>"$shared/steps"
read -r at fault <"$shared/fault"
[ "$(wc -l <"$shared/steps")" = "$at" ] || fault=none

case $fault in crash-before) kill -KILL $PPID ;; esac
case $fault in *-before) exit 9 ;; esac
case "$program $*" in
  iscsiadm*--login)
    [ -d $session ] && exit 15
    [ -z "$(losetup -j "$shared/disk")" ] || echo "$(hostname) logs in while the other node has the disk" >>"$shared/violations"
    mkdir -p "$session/device/target0:0:0/0:0:0:1/block/$(basename "$(losetup --find --show "$shared/disk")")"
    echo "$4" >$session/targetname ;;
  iscsiadm*--logout)
    [ -d $session ] || exit 21
    device=/dev/$(ls $session/device/*/*/block)
    ! grep -q "^$device " /proc/[0-9]*/mounts 2>/dev/null || echo "$(hostname) logs out while it is mounted" >>"$shared/violations"
    losetup -d "$device"
    rm -r $session ;;
  iscsiadm*) ;;
  *) PATH=/usr/sbin:/usr/bin "$program" "$@" || exit ;;
esac
case $fault in crash-after) kill -KILL $PPID ;; esac
case $fault in *-after) exit 9 ;; esac
