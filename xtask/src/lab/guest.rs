//! The machines that the lab boots.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::image::{Image, PREFIX};
use super::packages::{self, Kernel, LINUX_6_1, LINUX_6_12};
use crate::native::STAGE;

/// Both of these CPUs have six event counters and the cycle counter.
const COUNTERS_32_BIT: &str = "neoverse-n1";
/// The clock of `max` is held at the 62.5 MHz of the other CPU. QEMU 10 would run it at 1 GHz.
const COUNTERS_64_BIT: &str = "max,pauth=off,cntfrq=62500000";
/// QEMU 10 has instructions that copy any length in one step. `arm64.nomops` keeps memcpy from using those, so that counts
/// are the same on every release of QEMU.
const KERNEL_OPTIONS: &str = "console=ttyAMA0 quiet panic=-1 arm64.nomops";

/// A NIC on a root port, and two behind a switch. No driver is bound to them, and QEMU warns that they lead nowhere.
const PCIE_DEVICES: [&str; 8] = [
    "pcie-root-port,id=first,chassis=1,addr=4,x-speed=8,x-width=16",
    "e1000e,bus=first,romfile=",
    "pcie-root-port,id=second,chassis=2,addr=5,x-speed=16,x-width=8",
    "x3130-upstream,id=switch,bus=second",
    "xio3130-downstream,id=left,bus=switch,chassis=3,addr=0",
    "xio3130-downstream,id=right,bus=switch,chassis=4,addr=1",
    "e1000e,bus=left,romfile=",
    "virtio-net-pci,bus=right,romfile=",
];

const NATIVE_ONLY: [&str; 23] = [
    "compiled_out",
    "docs",
    "deployed",
    "dpdk",
    "profile",
    "examples",
    "export_access",
    "export_limits",
    "install",
    "loom",
    "outputs",
    "pcie",
    "peers",
    "per_packet",
    "scaling",
    "segments",
    "soak",
    "stored",
    "top",
    "trace",
    "uncore",
    "undisturbed",
    "vpp",
];

/// Keeps one event open for the life of a guest whose CPUs really run at once.
///
/// The kernel patches perf's hooks into the scheduler when the first event of any task opens, and takes them out a
/// second after the last one closes. QEMU discards its translation of that code before it stores the patch, so the
/// other CPU can translate the old code again and keep it. A task is then switched out with its events still active,
/// and `event_function_call` waits for it for ever. So the patch is made once, with the other CPU offline.
/// docs/testing.md has the evidence.
const HOLD_SCHEDULER_HOOKS: &str = "
    echo 0 >/sys/devices/system/cpu/cpu1/online; mkfifo /tmp/held
    $PREFIX/bin/pmuscope stat -e page-faults -- sh -c 'echo >/tmp/held; exec sleep 1d' &
    cat /tmp/held; echo 1 >/sys/devices/system/cpu/cpu1/online";

/// The name of every test has an underscore in it.
const EVERY_TEST: &str = "--skip=_";
const PASSED: &str = "lab: every command succeeded";
const TIMEOUT: &str = "20m";

pub(crate) struct Guest {
    pub(crate) name: &'static str,
    pub(crate) purpose: Purpose,
    pub(super) kernel: Kernel,
    cpu: &'static str,
}

/// What a guest is good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// One CPU, whose instruction counts are exact and repeatable.
    Exact,
    /// Two CPUs with exact counts. A busy one pollutes the other's counts, so only one thread may run.
    Migration,
    /// Two CPUs that really run at once, and count only cycles.
    Races,
}

pub(crate) const GUESTS: [Guest; 6] = [
    Guest { name: "exact-32bit-6.1", purpose: Purpose::Exact, kernel: LINUX_6_1, cpu: COUNTERS_32_BIT },
    Guest { name: "exact-64bit-6.12", purpose: Purpose::Exact, kernel: LINUX_6_12, cpu: COUNTERS_64_BIT },
    Guest { name: "migration-32bit-6.12", purpose: Purpose::Migration, kernel: LINUX_6_12, cpu: COUNTERS_32_BIT },
    Guest { name: "migration-64bit-6.1", purpose: Purpose::Migration, kernel: LINUX_6_1, cpu: COUNTERS_64_BIT },
    Guest { name: "races-32bit-6.12", purpose: Purpose::Races, kernel: LINUX_6_12, cpu: COUNTERS_32_BIT },
    Guest { name: "races-64bit-6.1", purpose: Purpose::Races, kernel: LINUX_6_1, cpu: COUNTERS_64_BIT },
];

impl Purpose {
    /// Where the tests of a file run, or `None` for those that need the host's programs or its speed.
    pub(crate) fn of_test(file: &str) -> Option<Self> {
        match file {
            "migration" => Some(Self::Migration),
            "races" => Some(Self::Races),
            _ if NATIVE_ONLY.contains(&file) => None,
            _ => Some(Self::Exact),
        }
    }
}

impl Guest {
    /// The flags that leave out those of a file's tests which this guest is not to run.
    pub(crate) fn skips_of(&self, file: &str) -> &'static [&'static str] {
        match (file, self.kernel) {
            // No guest has tmux or the modules for a qdisc or a bridge, and Linux 6.1 has no tcx. The two share the rest, to save time.
            ("xdp", LINUX_6_1) => &[
                "--skip=outputs::",
                "--skip=interfaces::",
                "--skip=clsact",
                "--skip=accuracy::",
                "--skip=_and_tc_",
                "--skip=refusals::",
            ],
            ("xdp", _) => &[
                "--skip=outputs::",
                "--skip=interfaces::",
                "--skip=clsact",
                "--skip=peers::",
                "--skip=is_replaced",
                "--skip=another_event",
            ],
            // These need no PMU, and most need two CPUs or the host's programs.
            ("stat", _) => &["--skip=perfs_lines::", "--skip=isolated::"],
            ("host", _) => &["--skip=qualify::"],
            // These depend on neither the kernel's release nor the counters' width, so each runs in just one of the guests.
            ("apps" | "export" | "properties", LINUX_6_1) | ("containers", LINUX_6_12) => &[EVERY_TEST],
            ("suite", LINUX_6_1) => &["--skip=telemetry::", "--skip=missing_threads::", "--skip=pools::"],
            ("demo", LINUX_6_12) => &["--skip=capture", "--skip=every_link_layer"],
            ("library", LINUX_6_12) => &["--skip=watcher::"],
            _ => &[],
        }
    }

    /// Starts booting, to run the commands as root with user-space reads on.
    pub(crate) fn boot<'a>(
        &self,
        shell: &Shell,
        image: &Image,
        commands: impl Iterator<Item = Vec<&'a str>>,
    ) -> Result<Booted> {
        let quoted = |word: &&str| format!("'{}'", word.replace('\'', r"'\''"));
        let commands: String =
            commands.map(|words| words.iter().map(quoted).collect::<Vec<_>>().join(" ") + " || ok=\n").collect();
        let preparation = if self.purpose == Purpose::Races { HOLD_SCHEDULER_HOOKS } else { "" };
        let name = self.name;
        let script = format!(
            "#!/bin/busybox sh
            /bin/busybox --install -s /bin
            export PATH=/bin PMUSCOPE_LAB={name} {STAGE}={PREFIX}
            mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
            mkdir /dev/shm /dev/pts; mount -t tmpfs shm /dev/shm; mount -t devpts pts /dev/pts
            chmod 1777 /tmp; ip link set lo up; insmod /lib/veth.ko
            mkdir /etc; echo root:x:0: >/etc/group
            echo 1 >/proc/sys/kernel/perf_user_access
            PREFIX={PREFIX}
            {preparation}
            uname -rm; sleep 1; ok=1
            {commands}
            [ $ok ] && echo '{PASSED}'
            poweroff -f\n"
        );
        let files = packages::kernel(shell, self.kernel)?;
        shell.copy_file(files.join("veth.ko"), image.root.join("lib"))?;
        let (kernel, initramfs, cpu) = (files.join("vmlinuz"), image.pack(shell, self.name, &script)?, self.cpu);
        let timing: &[&str] = match self.purpose {
            Purpose::Exact => &["-smp", "1", "-icount", "shift=0,sleep=off"],
            Purpose::Migration => &["-smp", "2", "-icount", "shift=0,sleep=off"],
            Purpose::Races => &["-smp", "2"],
        };
        let devices: &[&str] = if self.purpose == Purpose::Exact { &PCIE_DEVICES } else { &[] };
        let qemu =
            cmd!(shell, "timeout --foreground {TIMEOUT} qemu-system-aarch64 -M virt -cpu {cpu} {timing...} -m 2048")
                .args(["-nographic", "-nic", "none", "-no-reboot", "-append", KERNEL_OPTIONS])
                .args(devices.iter().flat_map(|device| ["-device", device]))
                .args(["-kernel".as_ref(), kernel.as_os_str(), "-initrd".as_ref(), initramfs.as_os_str()]);

        let qemu =
            Command::from(qemu).stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start QEMU")?;
        Ok(Booted { name: self.name, qemu })
    }
}

/// A running guest, whose console waits in a pipe.
pub(crate) struct Booted {
    pub(crate) name: &'static str,
    qemu: Child,
}

impl Booted {
    /// Prints the guest's console until it powers off, and says whether every command succeeded.
    pub(crate) fn follow(&mut self) -> Result<bool> {
        println!("\nlab: {}", self.name);
        let mut passed = false;
        for line in BufReader::new(self.qemu.stdout.take().context("QEMU has no console")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            passed |= line == PASSED;
            if line != PASSED && !line.ends_with("reboot: Power down") {
                println!("{line}");
            }
        }
        Ok(self.qemu.wait()?.success() && passed)
    }
}
