//! The chaos command's checker. It shares no code with the relay, the stores or the consumer.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

/// One change to an account: a row of the ledger, an event's payload, and a row of effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// The aggregate.
    pub account: i64,
    /// Rises with each change, under the account's lock.
    pub version: i64,
    /// Tells a change that was rolled back from the one that took its version.
    pub attempt: i64,
    /// The fault that was under way, or next, when it was written.
    pub round: i64,
    /// Whether consumers have a handler for it.
    pub charged: bool,
}

impl Entry {
    /// The id of its event.
    pub fn event_id(&self) -> String {
        format!("{}-{}-{}", self.account, self.version, self.attempt)
    }

    /// The payload of its event.
    pub fn payload(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers can be written as JSON")
    }

    /// The entry in a stored message, if its id and every byte are as a writer makes them.
    pub fn from_message(id: &[u8], body: &[u8]) -> Option<Self> {
        let entry: Self = serde_json::from_slice(body).ok()?;
        (entry.event_id().as_bytes() == id && entry.payload() == body).then_some(entry)
    }
}

/// A partition, stream or queue, in its stored order. `None` is a message that nobody wrote.
pub type Log = Vec<Option<Entry>>;

/// What is found once a run is over.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The business table.
    pub committed: Vec<Entry>,
    /// What the broker has stored.
    pub stored: Vec<Log>,
    /// What consumers did, in the order they did it.
    pub effects: Vec<Entry>,
    /// Events that a relay or a consumer gave up on.
    pub dead: usize,
    /// The rounds in which the topic gained partitions, in order. Each lets an account move once.
    pub partitions_added: Vec<i64>,
}

/// How often each guarantee was broken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Violations {
    /// Committed, and not in the broker.
    pub lost: usize,
    /// Messages and effects that match nothing committed.
    pub invented: usize,
    /// First copies that came after a later one of their account, or moved it to another
    /// partition when none were added.
    pub out_of_order: usize,
    /// Charged and committed, with no effect.
    pub missing_effects: usize,
    /// Effects beyond an event's first.
    pub double_effects: usize,
    /// Effects that came after a later one of their account, with no allowed move between them.
    pub effects_out_of_order: usize,
    /// Events that were given up on. Every event here is good.
    pub dead: usize,
    /// Faults that caused more duplicates than are allowed.
    pub duplicate_storms: usize,
}

/// What the evidence shows.
#[derive(Debug, Default)]
pub struct Verdict {
    /// All zero if the guarantees held.
    pub violations: Violations,
    /// The broker's extra copies, by the round in which they arrived.
    pub duplicates: BTreeMap<i64, usize>,
}

/// Compares the three records. One fault may cause up to `allowed_duplicates`.
pub fn check(evidence: &Evidence, allowed_duplicates: usize) -> Verdict {
    let committed: HashSet<Entry> = evidence.committed.iter().copied().collect();
    let mut found = Violations { dead: evidence.dead, ..Violations::default() };
    let mut duplicates = BTreeMap::new();

    let mut arrivals = Arrivals::default();
    let mut first_copies = Vec::new();
    for (place, log) in evidence.stored.iter().enumerate() {
        let mut round = 0;
        for message in log {
            let Some(entry) = message.filter(|entry| committed.contains(entry)) else {
                found.invented += 1;
                continue;
            };
            round = round.max(entry.round);
            if arrivals.is_first(entry, place) {
                first_copies.push((entry, place));
            } else {
                *duplicates.entry(round).or_default() += 1;
            }
        }
    }
    found.lost = committed.len() - arrivals.seen.len();
    let moves = Moves::find(first_copies, &evidence.partitions_added);
    found.out_of_order = arrivals.out_of_order + moves.forbidden;
    found.duplicate_storms = duplicates.values().filter(|&&n| n > allowed_duplicates).count();

    let mut effects = Arrivals::default();
    for &entry in &evidence.effects {
        if !entry.charged || !committed.contains(&entry) {
            found.invented += 1;
        } else if !effects.is_first(entry, moves.before(entry)) {
            found.double_effects += 1;
        }
    }
    let charged = committed.iter().filter(|entry| entry.charged).count();
    found.missing_effects = charged - effects.seen.len();
    found.effects_out_of_order = effects.out_of_order;

    Verdict { violations: found, duplicates }
}

#[derive(Default)]
struct Arrivals {
    seen: HashSet<Entry>,
    /// The highest version so far, for each account in each part that has an order of its own.
    highest: HashMap<(i64, usize), i64>,
    out_of_order: usize,
}

impl Arrivals {
    fn is_first(&mut self, entry: Entry, part: usize) -> bool {
        if !self.seen.insert(entry) {
            return false;
        }
        let highest = self.highest.entry((entry.account, part)).or_insert(entry.version);
        self.out_of_order += usize::from(entry.version < *highest);
        *highest = entry.version.max(*highest);
        true
    }
}

/// Where accounts went from one partition to another.
#[derive(Default)]
struct Moves {
    /// For each account, the first version after each move that added partitions explain.
    allowed: HashMap<i64, Vec<i64>>,
    forbidden: usize,
}

impl Moves {
    fn find(mut first_copies: Vec<(Entry, usize)>, partitions_added: &[i64]) -> Self {
        let mut moves = Self::default();
        first_copies.sort_by_key(|(entry, _)| (entry.account, entry.version));
        for account in first_copies.chunk_by(|(a, _), (b, _)| a.account == b.account) {
            let mut unused = partitions_added.to_vec();
            for (&(last, from), &(next, to)) in account.iter().zip(&account[1..]) {
                if from == to {
                    continue;
                }
                match unused.iter().position(|round| (last.round..=next.round).contains(round)) {
                    Some(cause) => {
                        unused.remove(cause);
                        moves.allowed.entry(next.account).or_default().push(next.version);
                    }
                    None => moves.forbidden += 1,
                }
            }
        }
        moves
    }

    /// How many allowed moves its account had made when it was stored.
    fn before(&self, entry: Entry) -> usize {
        let versions = self.allowed.get(&entry.account).into_iter().flatten();
        versions.filter(|&&version| version <= entry.version).count()
    }
}
