//! Keeps a container away from the host's devices, although it may make device nodes.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use super::{Cgroup, is_v2, write};
use crate::Result;
use crate::error::Context;
use crate::sys::{self, Instruction};

/// The character devices null, zero, full, random, urandom, tty, ptmx and every pseudo-terminal.
const HARMLESS: [(i32, Option<i32>); 8] =
    [(1, Some(3)), (1, Some(5)), (1, Some(7)), (1, Some(8)), (1, Some(9)), (5, Some(0)), (5, Some(2)), (136, None)];

impl Cgroup {
    pub fn restrict_devices(&self) -> Result<()> {
        if is_v2() { self.attach_filter() } else { self.write_rules() }.context("restrict the container's devices")
    }

    fn attach_filter(&self) -> io::Result<()> {
        sys::attach_device_filter(File::open(self.file("devices", ""))?.as_fd(), &filter())
    }

    fn write_rules(&self) -> io::Result<()> {
        write(&self.file("devices", "devices.deny"), "a")?;
        let rules = HARMLESS.iter().map(|(major, minor)| match minor {
            Some(minor) => format!("c {major}:{minor} rwm"),
            None => format!("c {major}:* rwm"),
        });
        let mut rules = rules.chain(["c *:* m".into(), "b *:* m".into()]);
        rules.try_for_each(|rule| write(&self.file("devices", "devices.allow"), &rule))
    }
}

/// The same rules as an eBPF program, which is how cgroup v2 takes them.
fn filter() -> Vec<Instruction> {
    const LOAD_WORD: u8 = 0x61;
    const SHIFT_RIGHT: u8 = 0x77;
    const AND: u8 = 0x57;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const SET: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    const MKNOD: i32 = 1;
    const CHARACTER: i32 = 2;
    let (request, access, kind, major, minor) = (1, 2, 3, 4, 5);
    let op = |code, registers, offset, value| Instruction { code, registers, offset, value };
    let load = |register: u8, offset| op(LOAD_WORD, request << 4 | register, offset, 0);

    let mut program = vec![load(access, 0), load(kind, 0), load(major, 4), load(minor, 8)];
    program.extend([op(SHIFT_RIGHT, access, 0, 16), op(AND, kind, 0, 0xffff)]);
    let mut answer = |allow: bool, conditions: &[(u8, i32)]| {
        for (at, (register, value)) in conditions.iter().enumerate() {
            program.push(op(SKIP_UNLESS_EQUAL, *register, (conditions.len() - at + 1) as i16, *value));
        }
        program.extend([op(SET, 0, 0, allow.into()), op(EXIT, 0, 0, 0)]);
    };
    answer(true, &[(access, MKNOD)]);
    for device in HARMLESS {
        let conditions = [(kind, CHARACTER), (major, device.0)].into_iter().chain(device.1.map(|n| (minor, n)));
        answer(true, &conditions.collect::<Vec<_>>());
    }
    answer(false, &[]);
    program
}
