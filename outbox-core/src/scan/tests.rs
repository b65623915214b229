use super::*;
use crate::Envelope;

const NOW: Duration = Duration::ZERO;
const FENCED: Result<bool, StepError> = Err(StepError::Fenced);

fn key(row: RowId, event: &str) -> Option<RowKey> {
    Some(RowKey { row, event: event.into() })
}

fn ids(rows: impl IntoIterator<Item = RowId>) -> IdSet {
    rows.into_iter().collect()
}

fn sequence_at(sequence: RowId) -> Sighting {
    let survey = Some(Survey { highest: Some(sequence), writers: Vec::new() });
    Sighting { sequence, ended: Vec::new(), survey }
}

/// A fetch that takes these rows and events. One with no event is to move to another table.
fn fetch(scan: &mut Scan, rows: &[(RowId, &str)], sighting: Sighting) -> Result<bool, StepError> {
    let lookout = scan.begin_fetch(&scan.handed_out.clone(), NOW);
    let fetched = rows.iter().filter(|(_, event)| !event.is_empty()).map(|&(row, event)| Fetched {
        row,
        envelope: Envelope { id: event.into(), ..Envelope::default() },
        defect: None,
        size: 0,
        failures: Default::default(),
        held: false,
    });
    let fetched = Vec::from_iter(fetched);
    let for_the_relay = fetched.iter().collect();
    let taken = Taken { rows: rows.to_vec(), for_the_relay, leaves_more: false };
    scan.end_fetch(&lookout, &taken, sighting, NOW)
}

fn having_fetched(rows: &[(RowId, &str)]) -> Scan {
    let mut scan = Scan::default();
    fetch(&mut scan, rows, Sighting::default()).unwrap();
    scan
}

fn settling(keys: &[(RowId, &str)]) -> Write {
    let settle = keys.iter().filter_map(|(row, event)| key(*row, event)).collect();
    Write { settle, ..Write::default() }
}

#[test]
fn a_fetch_fails_if_the_newest_row_that_it_skips_is_gone_or_another_event() {
    let mut scan = having_fetched(&[(1, "a"), (2, "b")]);
    let lookout = scan.begin_fetch(&ids(1..=2), NOW);
    assert_eq!(lookout.newest, Some(2));
    assert_eq!(scan.check_fetch(&lookout, key(2, "b"), None), Ok(true));
    assert_eq!(scan.check_fetch(&lookout, key(2, "restored"), None), FENCED);
    assert_eq!(scan.check_fetch(&lookout, None, None), FENCED);
}

#[test]
fn a_fetch_takes_nothing_if_a_write_beside_it_has_settled_its_newest_row() {
    let mut scan = having_fetched(&[(1, "a"), (2, "b")]);
    let lookout = scan.begin_fetch(&ids(1..=2), NOW);
    scan.begin_write(&settling(&[(2, "b")]));
    assert_eq!(scan.check_fetch(&lookout, None, None), Ok(false));
    assert_eq!(scan.check_fetch(&lookout, key(2, "restored"), None), FENCED);

    let next = scan.begin_fetch(&ids(1..=2), NOW);
    assert_eq!((next.newest, &next.settling), (Some(1), &ids([2])));
    assert_eq!(scan.check_fetch(&next, key(1, "a"), key(2, "b")), Ok(true));
    assert_eq!(scan.check_fetch(&next, key(1, "a"), key(2, "restored")), FENCED);
}

#[test]
fn only_the_events_that_were_handed_out_are_settled_by_their_ids_alone() {
    let mut scan = having_fetched(&[(1, "a"), (2, "b")]);
    let leaving = scan.begin_write(&settling(&[(1, "a"), (2, "earlier"), (3, "held")]));
    assert_eq!(leaving, Leaving { newest: Some(1), settling: ids([1]) });
}

#[test]
fn a_late_commit_is_remembered_in_its_place_and_a_reused_id_as_its_latest_event() {
    let mut scan = having_fetched(&[(5, "e")]);
    for row in [(5, "f"), (7, "g"), (3, "c"), (1, "a")] {
        fetch(&mut scan, &[row], Sighting::default()).unwrap();
        assert!(scan.events.is_sorted_by(|a, b| a.0 < b.0), "{:?}", scan.events);
    }
    let expected = [(1, "a"), (3, "c"), (5, "f"), (7, "g")];
    assert_eq!(scan.events, expected.map(|(row, event)| (row, hash(0, event))));
}

#[test]
fn events_that_have_left_are_forgotten_once_they_are_the_greater_part() {
    for (fetched, remembered) in [(6, 6), (7, 3)] {
        let mut scan = having_fetched(&Vec::from_iter((1..=fetched).map(|row| (row, "a"))));
        scan.begin_fetch(&ids(1..=3), NOW);
        assert_eq!(scan.events.len(), remembered);
    }
}

/// Its floor is just above id 1,000, and it may rise to 2,000.
fn with_a_raised_floor() -> Scan {
    let mut scan = Scan::with_floor(NOW);
    for sequence in [1000, 2000] {
        fetch(&mut scan, &[], sequence_at(sequence)).unwrap();
    }
    scan
}

#[test]
fn a_row_below_the_floor_ends_the_lease_unless_a_pause_came_between() {
    let mut scan = with_a_raised_floor();
    assert_eq!(fetch(&mut scan, &[(1000, "a")], sequence_at(2000)), FENCED);
    let mut scan = with_a_raised_floor();
    scan.pause(NOW);
    assert_eq!(fetch(&mut scan, &[(1000, "a")], sequence_at(2000)), Ok(false));
}

#[test]
fn the_floor_stays_below_a_row_that_is_yet_to_move_or_that_the_relay_has_dropped() {
    let mut scan = with_a_raised_floor();
    fetch(&mut scan, &[(1001, "a"), (1002, ""), (1003, "c")], sequence_at(2000)).unwrap();
    let mut start = |in_memory| scan.begin_fetch(&in_memory, NOW).start.unwrap().from;
    assert_eq!([start(ids([1001, 1003])), start(ids([1003]))], [1002 - 256, 1001 - 256]);
}

#[test]
fn the_last_size_may_run_over_so_that_a_first_always_fits() {
    let fitting = [0, 4, 5, 8, 9].map(|bytes| count_within(bytes, [4, 4, 4].into_iter()));
    assert_eq!(fitting, [1, 1, 2, 2, 3]);
}
