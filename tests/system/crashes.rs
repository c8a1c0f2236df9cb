//! Real processes, killed at random moments with many tasks in flight.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use onceward::store::SledStore;

use crate::support::scene::{Ran, Scene};
use crate::support::{checkout, files, size, wait_until};

/// How many kills one store gets before it is judged.
const KILLS_PER_STORE: u64 = 25;
/// The unit that a disk writes atomically.
const SECTOR_BYTES: usize = 512;

/// Compiles `unsynced_writes.c`, with the C compiler that building the dependencies needs too.
fn build_write_recorder(scene: &Scene) -> PathBuf {
    let (source, library) =
        (checkout("tests/system/store/unsynced_writes.c"), scene.path("unsynced_writes.so"));
    Ran::from(
        scene.command("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).spawn().unwrap(),
    )
    .exits(0);
    std::fs::create_dir(scene.path("unsynced")).unwrap();
    library
}

/// The recorder's undo records for each segment that has unsynced writes.
fn read_segment_undo_logs(scene: &Scene) -> Vec<Vec<u8>> {
    let undo_paths = files(&scene.path("unsynced")).into_iter().filter(|path| !path.ends_with("mark"));
    undo_paths.map(|path| std::fs::read(path).unwrap()).collect()
}

/// Reverts each sector of `content` to a random one of the versions that it has had since the last sync.
fn revert_unsynced_writes(content: &mut [u8], mut undo_log: &[u8], random: &mut fastrand::Rng) {
    let mut writes = Vec::new();
    while let Some((header, rest)) = undo_log.split_first_chunk::<16>() {
        let [offset, length] = [0, 1].map(|index| u64::from_ne_bytes(header.as_chunks().0[index]) as usize);
        // An incomplete record precedes a write that never started.
        let Some((old_bytes, rest)) = rest.split_at_checked(length) else { break };
        writes.push((offset, old_bytes));
        undo_log = rest;
    }
    let kept_counts: Vec<usize> =
        content.chunks(SECTOR_BYTES).map(|_| random.usize(..=writes.len())).collect();
    for (write_index, (offset, old_bytes)) in writes.into_iter().enumerate().rev() {
        for (index, &old_byte) in (offset..content.len()).zip(old_bytes) {
            if write_index >= kept_counts[index / SECTOR_BYTES] {
                content[index] = old_byte;
            }
        }
    }
}

/// What a power cut may do: unsynced writes are dropped or torn, sled is in any state, and the boot id changes.
fn cut_power(scene: &Scene, random: &mut fastrand::Rng) {
    for undo_path in files(&scene.path("unsynced")) {
        let directory = scene.path(if undo_path.ends_with("mark") { "store" } else { "store/commits" });
        let path = directory.join(undo_path.file_name().unwrap());
        let mut content = std::fs::read(&path).unwrap();
        revert_unsynced_writes(&mut content, &std::fs::read(&undo_path).unwrap(), random);
        std::fs::write(path, content).unwrap();
        std::fs::remove_file(undo_path).unwrap();
    }
    if let Ok(sled) = std::fs::File::options().write(true).open(scene.path("store/sled/db")) {
        sled.set_len(random.u64(..=sled.metadata().unwrap().len())).unwrap();
    }
    write_boot_id(scene, random);
}

fn write_boot_id(scene: &Scene, random: &mut fastrand::Rng) {
    scene.write("boot_id", uuid::Uuid::from_u128(random.u128(..)).to_string());
}

/// Judges what `rig host` has done by its ledger, and counts its tasks.
pub fn judge(scene: &Scene) -> usize {
    let (ledger, mut effects) = (scene.read("ledger"), BTreeMap::new());
    ledger.lines().for_each(|effect| *effects.entry(effect).or_insert(0) += 1);
    assert_eq!(effects.iter().find(|(_, count)| **count != 1), None, "a write was repeated");
    for task in
        scene.read("acknowledged").lines().chain(effects.keys().filter_map(|effect| effect.split(' ').next()))
    {
        assert!(
            ["pay", "pay#2", "pay#3"]
                .iter()
                .all(|step| effects.contains_key(format!("{task} {step}").as_str())),
            "{task} was lost"
        );
    }
    effects.len() / 3
}

fn survives(kills: u64, with_power_cuts: bool) {
    let (mut random, mut finished) = (fastrand::Rng::with_seed(kills), 0);
    let (mut mid_commit_kills, mut mid_payment_kills) = (0, 0);
    for _ in 0..kills.div_ceil(KILLS_PER_STORE) {
        let scene = Scene::new(&[("ONCEWARD_STORE", "store")]);
        let recorder = build_write_recorder(&scene);
        write_boot_id(&scene, &mut random);
        let spawn_host = |mode, kill_at_write: u32| {
            let mut command = scene.command(env!("CARGO_BIN_EXE_rig"));
            command.env("LD_PRELOAD", &recorder).env("KILL_AT_WRITE", kill_at_write.to_string());
            command.args(["host", mode]).spawn().unwrap()
        };
        for kill_index in 0..KILLS_PER_STORE {
            let (ledger_length, earlier_undo_logs) =
                (scene.read("ledger").len(), read_segment_undo_logs(&scene));
            // In turn: halfway through a write to the commit log, while paying, and while the store opens.
            let kill_phase = kill_index % 3;
            let mut host = spawn_host("busy", if kill_phase == 0 { random.u32(2..80) } else { 0 });
            let process_id = host.id();
            if kill_phase == 1 {
                wait_until("the host has paid", || scene.read("ledger").len() > ledger_length);
            }
            if kill_phase != 0 {
                std::thread::sleep(Duration::from_micros(
                    random.u64(..if kill_phase == 1 { 200_000 } else { 30_000 }),
                ));
                host.kill().unwrap();
            }
            let ran = Ran::from(host);
            assert_eq!(ran.code, None, "{ran:?}");
            let (undo_logs, payments) =
                (read_segment_undo_logs(&scene), scene.read(&format!("payments-{process_id}")));
            mid_commit_kills += u64::from(!undo_logs.is_empty() && undo_logs != earlier_undo_logs);
            mid_payment_kills += u64::from(payments.matches('(').count() > payments.matches(')').count());
            // A kill with no power cut leaves unsynced writes for a later cut to drop.
            if with_power_cuts && random.u8(..4) > 0 {
                cut_power(&scene, &mut random);
            }
        }
        Ran::from(spawn_host("finish", 0)).exits(0);

        let found = SledStore::verify(scene.path("store")).unwrap();
        assert_eq!((found.tasks, found.damage.len()), (judge(&scene), 0), "{found:?}");
        finished += found.tasks;
    }
    println!(
        "{kills} kills ({mid_commit_kills} mid-commit, {mid_payment_kills} mid-payment), {finished} tasks"
    );
    assert!(mid_commit_kills >= kills / 3, "only {mid_commit_kills} of {kills} kills interrupted a commit");
    assert!(
        mid_payment_kills >= kills / 8,
        "only {mid_payment_kills} of {kills} kills interrupted a payment"
    );
}

#[test]
fn kill_9_loses_nothing_acknowledged_and_repeats_no_write() {
    survives(size("KILLS", 25), false);
}

#[test]
fn a_power_cut_loses_nothing_acknowledged_and_repeats_no_write() {
    survives(size("KILLS", 25), true);
}
