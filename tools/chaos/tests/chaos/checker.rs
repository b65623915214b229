use outbox_chaos::{Entry, Evidence, Violations, check};

const WINDOW: usize = 2;

fn entry(version: i64) -> Entry {
    Entry { account: 1, version, attempt: version, round: version, charged: true }
}

/// The violations in a faultless run of three events, once `spoil` has changed its evidence.
fn found(spoil: impl FnOnce(&mut Evidence)) -> Violations {
    let all = [1, 2, 3].map(entry).to_vec();
    let stored = vec![all.iter().copied().map(Some).collect()];
    let mut evidence =
        Evidence { committed: all.clone(), stored, effects: all, ..Evidence::default() };
    spoil(&mut evidence);
    check(&evidence, WINDOW).violations
}

fn none() -> Violations {
    Violations::default()
}

#[test]
fn late_duplicates_within_each_faults_window_break_nothing() {
    assert_eq!(
        found(|run| run.stored[0] = [1, 2, 1, 2, 3, 1, 3].map(entry).map(Some).into()),
        none()
    );
}

#[test]
fn more_than_a_window_of_duplicates_is_caught() {
    let storm = found(|run| run.stored[0].extend([Some(entry(1)); WINDOW + 1]));
    assert_eq!(storm, Violations { duplicate_storms: 1, ..none() });
}

#[test]
fn a_lost_message_a_missing_effect_and_a_dead_event_are_caught() {
    assert_eq!(found(|run| run.stored[0].truncate(2)), Violations { lost: 1, ..none() });
    assert_eq!(found(|run| run.effects.truncate(2)), Violations { missing_effects: 1, ..none() });
    assert_eq!(found(|run| run.dead = 1), Violations { dead: 1, ..none() });
}

#[test]
fn a_message_or_an_effect_of_a_rolled_back_change_is_caught() {
    let (rolled_back, invented) =
        (Entry { attempt: 9, ..entry(2) }, Violations { invented: 1, ..none() });
    assert_eq!(found(|run| run.stored[0].push(Some(rolled_back))), invented);
    assert_eq!(found(|run| run.effects.push(rolled_back)), invented);
    assert_eq!(found(|run| run.stored[0].push(None)), invented);
}

#[test]
fn an_altered_id_or_payload_is_not_taken_for_the_event() {
    let (id, body) = (entry(1).event_id(), entry(1).payload());
    assert_eq!(Entry::from_message(id.as_bytes(), &body), Some(entry(1)));
    assert_eq!(Entry::from_message(b"another", &body), None);
    assert_eq!(Entry::from_message(id.as_bytes(), &[&body[..], b" "].concat()), None);
}

#[test]
fn disorder_within_a_partition_across_partitions_or_of_effects_is_caught() {
    let disorder = Violations { out_of_order: 1, ..none() };
    assert_eq!(found(|run| run.stored[0].swap(0, 1)), disorder);
    let strayed = found(|run| {
        let tail = run.stored[0].split_off(2);
        run.stored.push(tail);
    });
    assert_eq!(strayed, disorder);
    assert_eq!(
        found(|run| run.effects.swap(0, 1)),
        Violations { effects_out_of_order: 1, ..none() }
    );
}

/// Events 1 to 4 are stored in these partitions and handled in this order. Partitions were added
/// in these rounds, and each event has a round of its own.
fn found_after_adding(rounds: &[i64], stored: [&[i64]; 2], effects: [i64; 4]) -> Violations {
    found(|run| {
        run.committed.push(entry(4));
        run.stored = stored.map(|log| log.iter().map(|&it| Some(entry(it))).collect()).into();
        run.effects = effects.map(entry).into();
        run.partitions_added = rounds.into();
    })
}

#[test]
fn an_account_may_move_once_each_time_that_partitions_are_added() {
    let in_order = [1, 2, 3, 4];
    assert_eq!(found_after_adding(&[2], [&[1, 2], &[3, 4]], in_order), none());
    assert_eq!(found_after_adding(&[2], [&[3, 4], &[1, 2]], in_order), none());
    assert_eq!(found_after_adding(&[2, 4], [&[1, 4], &[2, 3]], in_order), none());
    // An event that was in flight is sent again, to the new partition.
    assert_eq!(found_after_adding(&[2], [&[1, 2], &[2, 3, 4]], in_order), none());
}

#[test]
fn a_move_back_or_at_another_time_is_caught() {
    let (in_order, disorder) = ([1, 2, 3, 4], Violations { out_of_order: 1, ..none() });
    assert_eq!(found_after_adding(&[2], [&[1, 3, 4], &[2]], in_order), disorder);
    assert_eq!(found_after_adding(&[1], [&[1, 2], &[3, 4]], in_order), disorder);
    assert_eq!(found_after_adding(&[4], [&[1, 2], &[3, 4]], in_order), disorder);
}

#[test]
fn order_must_hold_on_each_side_of_a_move_but_not_across_it() {
    let moved: [&[i64]; 2] = [&[1, 2], &[3, 4]];
    assert_eq!(found_after_adding(&[2], moved, [3, 1, 4, 2]), none());
    assert_eq!(
        found_after_adding(&[2], moved, [2, 1, 4, 3]),
        Violations { effects_out_of_order: 2, ..none() }
    );
    assert_eq!(
        found_after_adding(&[2], [&[2, 1], &[4, 3]], [1, 2, 3, 4]),
        Violations { out_of_order: 2, ..none() }
    );
    // This account stayed where it was.
    assert_eq!(
        found_after_adding(&[2], [&[1, 2, 3, 4], &[]], [1, 3, 2, 4]),
        Violations { effects_out_of_order: 1, ..none() }
    );
}

#[test]
fn a_double_effect_is_caught() {
    assert_eq!(found(|run| run.effects.push(entry(1))), Violations { double_effects: 1, ..none() });
}
