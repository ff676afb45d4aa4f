//! Records what concurrent clients see while servers are killed, paused and cut off, and checks it.
//! `FAULTS` says how many faults, and `SEED` which.

mod checker;
mod clients;

use std::sync::atomic::Ordering::SeqCst;

use keelson_testbed::Daemon;

use self::checker::{Call, History, Outcome};
use self::clients::Recorder;
use super::*;
use crate::harness::count_from;

/// The checker reads the log from its first revision, which a long run would otherwise outlive.
const KEEP_THE_LOG: &str = "--etcd-compaction-interval=24h";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    /// With other servers, clients still reach it, so it could tell them what is out of date.
    Partition,
    KillMember,
    PauseMember,
}

impl Fault {
    fn set(self, lan: &Lan, machine: &mut Machine, is_on: bool) {
        let kill = |daemon: &mut Daemon| if is_on { daemon.kill() } else { daemon.restart() };
        let signal = if is_on { "STOP" } else { "CONT" };
        match self {
            Self::Kill => kill(machine.daemon()),
            Self::KillMember => kill(&mut machine.others[0]),
            Self::Pause => machine.daemon().signal(signal),
            Self::PauseMember => machine.others[0].signal(signal),
            Self::Partition if machine.others.is_empty() && is_on => lan.cut(machine.number),
            Self::Partition if machine.others.is_empty() => lan.mend(machine.number),
            Self::Partition => {
                let (verb, first) = (if is_on { "add" } else { "delete" }, Lan::address(0));
                machine.host.shell(&format!("ip route {verb} blackhole {first}/29"));
            }
        }
    }
}

fn wait_for_answers(recorder: &Recorder) {
    for count in &recorder.answered {
        let enough = count.load(SeqCst) + 40;
        wait_until("answers from every server", || count.load(SeqCst) >= enough);
    }
}

fn withstands(lan: &Lan, machines: &mut [Machine], kinds: &[Fault]) -> History {
    let (seed, count) = (count_from("SEED", 1) as u64, count_from("FAULTS", kinds.len()));
    let history = Recorder::record(machines.iter().map(Machine::api).collect(), seed, |recorder| {
        let mut random = fastrand::Rng::with_seed(seed);
        wait_for_answers(recorder);
        for &fault in kinds.iter().cycle().take(count) {
            let (machine, answered) = (&mut machines[random.usize(..machines.len())], || {
                recorder.answered.iter().map(|own| own.load(SeqCst)).sum::<usize>()
            });
            fault.set(lan, machine, true);
            let enough = (recorder.unanswered.load(SeqCst) + random.usize(2..10), answered() + 2000);
            wait_until("the fault to be felt or borne", || {
                recorder.unanswered.load(SeqCst) >= enough.0 || answered() >= enough.1
            });
            fault.set(lan, machine, false);
            wait_for_answers(recorder);
        }
    });
    println!("seed {seed}: {} calls and {} events among {count} faults", history.calls.len(), history.log.len());
    assert_eq!(history.check(), Ok(()));
    history
}

fn one_server(lan: &Lan) -> Machine {
    let mut machine = Machine::new(lan, 1);
    machine.up(&["--roles=api,controllers", KEEP_THE_LOG]);
    machine
}

#[test]
fn sqlite_is_linearizable_and_its_watches_are_whole() {
    on_a_lan(|lan| drop(withstands(&lan, &mut [one_server(&lan)], &[Fault::Kill, Fault::Pause, Fault::Partition])));
}

#[test]
fn so_are_three_servers_on_etcd() {
    on_a_lan(|lan| {
        let (_etcd, mut machines) = servers::three_servers(&lan, &[KEEP_THE_LOG]);
        withstands(
            &lan,
            &mut machines,
            &[Fault::Partition, Fault::Kill, Fault::Pause, Fault::KillMember, Fault::PauseMember],
        );
    });
}

#[test]
fn the_checker_catches_a_server_that_goes_back_to_an_earlier_disk() {
    on_a_lan(|lan| {
        let mut machine = one_server(&lan);
        let history = Recorder::record(vec![machine.api()], 1, |recorder| {
            for step in ["cp -a data earlier", "rm -r data; mv earlier data"] {
                machine.daemon().kill();
                machine.host.shell(&format!(r#"cd "$TMPDIR"; {step}"#));
                machine.daemon().restart();
                wait_for_answers(recorder);
            }
        });
        assert!(history.check().unwrap_err().contains("was lost"));
    });
}

#[test]
fn the_checker_catches_each_fault_that_is_planted_in_a_sound_history() {
    fn last(history: &mut History, is_wanted: fn(&Call) -> bool) -> &mut Call {
        history.calls.iter_mut().map(|own| &mut own.call).rfind(|call| is_wanted(call)).unwrap()
    }
    on_a_lan(|lan| {
        let machine = one_server(&lan);
        let sound =
            Recorder::record(vec![machine.api()], 1, |recorder| (0..10).for_each(|_| wait_for_answers(recorder)));
        assert_eq!(sound.check(), Ok(()));
        let stale_read = |history: &mut History| {
            let first = history.log[0];
            *last(history, |call| matches!(call, Call::Read { .. })) =
                Call::Read { key: first.key, found: Some(first.value) };
        };
        let stale_list = |history: &mut History| {
            let revision = history.log[0].revision - 1;
            *last(history, |call| matches!(call, Call::List { .. })) =
                Call::List { found: Default::default(), revision };
        };
        let ignored_conflict = |history: &mut History| {
            if let Call::Swap { outcome, .. } =
                last(history, |call| matches!(call, Call::Swap { to: Some(_), outcome: Outcome::Refused, .. }))
            {
                *outcome = Outcome::Done(None);
            }
        };
        type Case = (fn(&mut History), &'static str);
        let cases: [Case; 6] = [
            (stale_read, "not linearizable"),
            (stale_list, "began after"),
            (ignored_conflict, "was lost"),
            (|history| _ = history.watches[0].remove(5), "a watch misses"),
            (|history| history.watches[1].insert(5, history.log[5]), "a watch repeats"),
            (|history| history.watches[2].swap(5, 6), "out of order"),
        ];
        for (plant, verdict) in cases {
            let mut history = sound.clone();
            plant(&mut history);
            assert!(history.check().is_err_and(|fault| fault.contains(verdict)), "{verdict}: {:?}", history.check());
        }
    });
}
