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

/// A further device that the group may use.
pub struct Grant {
    pub is_block: bool,
    pub major: u32,
    pub minor: u32,
    pub may_read: bool,
    pub may_write: bool,
}

impl Cgroup {
    pub(crate) fn restrict_devices(&self, grants: &[Grant]) -> Result<()> {
        let restricted = if is_v2() { self.attach_filter(grants) } else { self.write_rules(grants) };
        restricted.context("restrict the container's devices")
    }

    fn attach_filter(&self, grants: &[Grant]) -> io::Result<()> {
        sys::attach_device_filter(File::open(self.file("devices", ""))?.as_fd(), &filter(grants))
    }

    fn write_rules(&self, grants: &[Grant]) -> io::Result<()> {
        write(&self.file("devices", "devices.deny"), "a")?;
        let rules = HARMLESS.iter().map(|(major, minor)| match minor {
            Some(minor) => format!("c {major}:{minor} rwm"),
            None => format!("c {major}:* rwm"),
        });
        let granted = grants.iter().map(|&Grant { is_block, major, minor, may_read, may_write }| {
            let [read, write] = [(may_read, "r"), (may_write, "w")].map(|(may, letter)| if may { letter } else { "" });
            format!("{} {major}:{minor} {read}{write}m", if is_block { 'b' } else { 'c' })
        });
        let mut rules = rules.chain(granted).chain(["c *:* m".into(), "b *:* m".into()]);
        rules.try_for_each(|rule| write(&self.file("devices", "devices.allow"), &rule))
    }
}

/// The same rules as an eBPF program, which is how cgroup v2 takes them.
fn filter(grants: &[Grant]) -> Vec<Instruction> {
    const LOAD_WORD: u8 = 0x61;
    const SHIFT_RIGHT: u8 = 0x77;
    const AND: u8 = 0x57;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const SET: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    const MKNOD: i32 = 1;
    const READ: i32 = 2;
    const WRITE: i32 = 4;
    const BLOCK: i32 = 1;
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
    for grant in grants {
        let device = [
            (kind, if grant.is_block { BLOCK } else { CHARACTER }),
            (major, grant.major as i32),
            (minor, grant.minor as i32),
        ];
        let ways = [
            (0, true),
            (READ, grant.may_read),
            (WRITE, grant.may_write),
            (READ | WRITE, grant.may_read && grant.may_write),
        ];
        for (way, _) in ways.into_iter().filter(|(_, is_allowed)| *is_allowed) {
            answer(true, &[&device[..], &[(access, way)]].concat());
        }
    }
    answer(false, &[]);
    program
}
