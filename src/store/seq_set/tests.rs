use std::collections::BTreeSet;

use super::*;

#[test]
fn it_behaves_like_a_plain_set() {
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The model counts in units, so that runs are also long and cross buckets.
        let unit = [1, 700, 40_000][seed as usize % 3];
        let (mut set, mut model) = (SeqSet::default(), BTreeSet::new());
        for _ in 0..200 {
            let start = random.u64(..80);
            let longest = *random.choice(&[1, 1, 3, 30]).unwrap();
            let units = start..start + random.u64(..=longest);
            let run = units.start * unit..units.end * unit;
            let (changed, expected) = match random.bool() {
                true => (set.insert_run(run), units.filter(|&seq| model.insert(seq)).count()),
                false => (set.remove_run(run), units.filter(|seq| model.remove(seq)).count()),
            };
            assert_eq!(changed, expected as u64 * unit, "seed {seed}");
            assert_eq!(set.len(), model.len() as u64 * unit);
            assert_eq!(set.first(), model.first().map(|seq| seq * unit));
            assert_eq!(set.last(), model.last().map(|seq| (seq + 1) * unit - 1));
            assert_eq!(set.run_count(), model.iter().filter(|&seq| !model.contains(&(seq + 1))).count());
            let from = random.u64(..90);
            assert_eq!(set.first_from(from * unit), model.range(from..).next().map(|seq| seq * unit));
            let listed =
                set.runs_within(from * unit..100 * unit).flat_map(|run| run.start / unit..run.end / unit);
            assert!(listed.eq(model.range(from..).copied().take_while(|&seq| seq < 100)), "seed {seed}");
        }
    }
}

#[test]
fn a_queue_in_order_allocates_nothing() {
    let mut set = SeqSet::default();
    for seq in 0..1000 {
        set.insert(seq);
        set.remove(seq.wrapping_sub(10));
    }
    assert!(set.middle.is_none());
    assert_eq!(set, (990..1000).collect());
}

#[test]
fn a_fragmented_set_takes_a_few_bytes_per_member() {
    for step in [2, 10, 100] {
        let set: SeqSet = (0..50_000).map(|member| member * step).collect();
        assert!(set.middle.unwrap().heap_bytes() < 8 * 50_000, "one in {step}");
    }
}

#[test]
fn the_ends_of_the_number_range_are_harmless() {
    let mut set = SeqSet::default();
    assert!(!set.insert(Seq::MAX) && !set.remove(Seq::MAX));
    assert_eq!(set.insert_run(0..Seq::MAX), Seq::MAX);
    assert!(set.remove(5) && set.remove(Seq::MAX - 2));
    assert_eq!(set.first_from(Seq::MAX - 2), Some(Seq::MAX - 1));
    assert_eq!(set.remove_run(0..Seq::MAX), Seq::MAX - 2);
    assert_eq!(set, SeqSet::default());
}
