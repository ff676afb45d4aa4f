//! Seccomp filters in the OCI format.

use libcontainer::oci_spec::runtime::LinuxSeccomp;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use crate::error::Context;
use crate::files::read_json;
use crate::{Result, Seccomp};

/// What the default filter lets every container call, by subject. Each architecture has only some.
const ALLOWED: &str = "
    open openat openat2 creat close close_range dup dup2 dup3 fcntl fcntl64 flock ioctl pipe pipe2 lseek _llseek
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 sendfile sendfile64 splice tee vmsplice
    copy_file_range readahead fadvise64 fadvise64_64 fallocate truncate truncate64 ftruncate ftruncate64 cachestat
    fsync fdatasync sync syncfs sync_file_range sync_file_range2 io_setup io_destroy io_submit io_cancel io_getevents
    io_pgetevents io_pgetevents_time64

    stat stat64 lstat lstat64 fstat fstat64 fstatat64 newfstatat statx statfs statfs64 fstatfs fstatfs64 access
    faccessat faccessat2 chdir fchdir getcwd getdents getdents64 mkdir mkdirat rmdir mknod mknodat link linkat symlink
    symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2 chmod fchmod fchmodat fchmodat2 umask chown
    chown32 fchown fchown32 fchownat lchown lchown32 utime utimes utimensat utimensat_time64 futimesat
    name_to_handle_at getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr
    removexattr lremovexattr fremovexattr inotify_init inotify_init1 inotify_add_watch inotify_rm_watch fanotify_mark

    brk mmap mmap2 munmap mremap mprotect msync madvise mincore mlock mlock2 mlockall munlock munlockall mseal
    remap_file_pages membarrier memfd_create memfd_secret pkey_alloc pkey_free pkey_mprotect map_shadow_stack
    process_mrelease

    fork vfork execve execveat exit exit_group wait4 waitid waitpid getpid getppid gettid getpgid getpgrp setpgid
    getsid setsid prctl arch_prctl modify_ldt set_tid_address set_thread_area get_thread_area set_robust_list
    get_robust_list rseq restart_syscall pidfd_open ptrace process_vm_readv process_vm_writev seccomp
    landlock_create_ruleset landlock_add_rule landlock_restrict_self getrlimit ugetrlimit setrlimit prlimit64 getrusage
    times uname sysinfo getrandom getcpu riscv_flush_icache riscv_hwprobe set_tls cacheflush

    getuid getuid32 geteuid geteuid32 getgid getgid32 getegid getegid32 getresuid getresuid32 getresgid getresgid32
    getgroups getgroups32 setuid setuid32 setgid setgid32 setreuid setreuid32 setregid setregid32 setresuid setresuid32
    setresgid setresgid32 setfsuid setfsuid32 setfsgid setfsgid32 setgroups setgroups32 capget capset

    sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam sched_setparam
    sched_getscheduler sched_setscheduler sched_get_priority_max sched_get_priority_min sched_rr_get_interval
    sched_rr_get_interval_time64 getpriority setpriority ioprio_get ioprio_set

    kill tkill tgkill pidfd_send_signal pause alarm sigaltstack signalfd signalfd4 sigprocmask sigreturn rt_sigaction
    rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_sigtimedwait_time64
    rt_tgsigqueueinfo

    time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 clock_nanosleep
    clock_nanosleep_time64 nanosleep adjtimex clock_adjtime clock_adjtime64 getitimer setitimer timer_create
    timer_delete timer_getoverrun timer_gettime timer_gettime64 timer_settime timer_settime64 timerfd_create
    timerfd_gettime timerfd_gettime64 timerfd_settime timerfd_settime64

    futex futex_time64 futex_wait futex_waitv futex_wake futex_requeue poll ppoll ppoll_time64 select _newselect
    pselect6 pselect6_time64 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2

    socketcall socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
    send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg recvmmsg_time64

    ipc msgget msgctl msgsnd msgrcv semget semctl semop semtimedop semtimedop_time64 shmget shmctl shmat shmdt mq_open
    mq_unlink mq_notify mq_getsetattr mq_timedsend mq_timedsend_time64 mq_timedreceive mq_timedreceive_time64";

/// Calls that come with a capability, since the capability is of no use without them.
const WITH_CAPABILITY: [(CapabilitySet, &str); 14] = [
    (
        CapabilitySet::SYS_ADMIN,
        "clone clone3 unshare setns mount umount umount2 open_tree move_mount mount_setattr fsopen fsconfig fsmount \
         fspick sethostname setdomainname quotactl quotactl_fd fanotify_init bpf perf_event_open syslog",
    ),
    (CapabilitySet::BPF, "bpf"),
    (CapabilitySet::DAC_READ_SEARCH, "open_by_handle_at"),
    (CapabilitySet::PERFMON, "perf_event_open"),
    (CapabilitySet::SYSLOG, "syslog"),
    (CapabilitySet::SYS_BOOT, "reboot"),
    (CapabilitySet::SYS_CHROOT, "chroot"),
    (CapabilitySet::SYS_MODULE, "init_module finit_module delete_module"),
    (CapabilitySet::SYS_NICE, "get_mempolicy set_mempolicy mbind"),
    (CapabilitySet::SYS_PACCT, "acct"),
    (CapabilitySet::SYS_PTRACE, "kcmp pidfd_getfd process_madvise"),
    (CapabilitySet::SYS_RAWIO, "iopl ioperm"),
    (CapabilitySet::SYS_TIME, "settimeofday clock_settime clock_settime64 stime"),
    (CapabilitySet::SYS_TTY_CONFIG, "vhangup"),
];

pub fn filter(choice: &Seccomp, capabilities: CapabilitySet) -> Result<Value> {
    let mut filter = match choice {
        Seccomp::Unconfined => return Ok(Value::Null),
        Seccomp::RuntimeDefault => default_filter(capabilities),
        Seccomp::Localhost(path) => {
            let profile: LinuxSeccomp = read_json(path).context("load the seccomp profile")?;
            serde_json::to_value(profile).context("load the seccomp profile")?
        }
    };
    // In the OCI format `value` is the mask, but libcontainer 0.7 takes the mask from `valueTwo`.
    for rule in filter["syscalls"].as_array_mut().into_iter().flatten() {
        let tests = rule.get_mut("args").and_then(Value::as_array_mut).into_iter().flatten();
        for test in tests.filter(|test| test["op"] == "SCMP_CMP_MASKED_EQ") {
            let (mask, expected) = (test["value"].take(), test["valueTwo"].as_u64().unwrap_or(0));
            (test["value"], test["valueTwo"]) = (expected.into(), mask);
        }
    }
    Ok(filter)
}

fn default_filter(capabilities: CapabilitySet) -> Value {
    const NEW_NAMESPACES: u64 = 0x7e02_0000;
    /// Linux and its 32-bit form, each also with a 2.6 version number, and the query.
    const PERSONALITIES: [u64; 5] = [0, 8, 0x2_0000, 0x2_0008, 0xffff_ffff];
    let allow_if = |name: &str, op: &str, value: u64| json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [{"index": 0, "op": op, "value": value}]});
    let unlocked = WITH_CAPABILITY.iter().filter(|(needed, _)| capabilities.contains(*needed)).map(|(_, names)| *names);
    let names: Vec<_> = unlocked.chain([ALLOWED]).flat_map(str::split_whitespace).collect();
    let mut rules = vec![json!({"names": names, "action": "SCMP_ACT_ALLOW"})];
    // Sockets to the hypervisor know no network namespace.
    rules.push(allow_if("socket", "SCMP_CMP_NE", libc::AF_VSOCK as u64));
    rules.extend(PERSONALITIES.map(|personality| allow_if("personality", "SCMP_CMP_EQ", personality)));
    if !capabilities.contains(CapabilitySet::SYS_ADMIN) {
        rules.push(allow_if("clone", "SCMP_CMP_MASKED_EQ", NEW_NAMESPACES));
        // A filter cannot see clone3's flags. This error makes callers fall back on clone.
        rules.push(json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS}));
    }
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86"],
        "aarch64" => &["SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({"defaultAction": "SCMP_ACT_ERRNO", "architectures": architectures, "syscalls": rules})
}
