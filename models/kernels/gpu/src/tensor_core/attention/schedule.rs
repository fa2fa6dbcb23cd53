//! Which queries meet which keys in each cube. It is made on the host, once for all layers of a pass.
//!
//! The device gets one list of entries, each of four numbers. Entries name each other by index.
//!
//! | Entry | Holds |
//! |---|---|
//! | The first | The first block of queries and their number; the same for the blocks of keys |
//! | Then one for each row | Its slot, its first part, and its number of parts |
//! | A page | Its first slot, its first position, and how many it has |
//! | A member | A row, its position, and the row or part that its result goes to |
//! | A block of queries | Its first member and their number, its first page and their number |
//! | A block of keys | Its number of keys, 0, its first page and their number. The pages hold the queries that see it, and it starts where they do |

use std::cmp::Reverse;
use std::ops::Range;

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::tiles::PAGE;
use crate::Heads;
use crate::buffer::{overwrite, upload};
use crate::copy::NO_ROW;
use crate::tensor_core::fragments::TILE;
use crate::tensor_core::multiprocessors;

/// The warps of a cube for whole sequences, for decoding, and for the gradients of keys.
const PASS_WARPS: usize = 8;
const DECODING_WARPS: usize = 4;
pub(super) const KEY_WARPS: usize = 4;
/// Decoding gives each multiprocessor about this many cubes, which have no fewer pages than this.
const CUBES_EACH: usize = 4;
const MIN_PAGES: usize = 4;
/// Prefixes that sequences share, one after another: a system prompt, a task, earlier turns.
const SHARED_LEVELS: usize = 3;

type Entry = [u32; 4];

/// Consecutive slots of a cache, at most 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page {
    /// The first.
    pub slot: usize,
    /// How many.
    pub len: usize,
}

/// Consecutive rows of a batch that are the last positions of one sequence.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// How many rows.
    pub rows: usize,
    /// All of it, these rows included.
    pub pages: Vec<Page>,
}

/// The work of one pass, on the device.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(super) entries: CubeTensor,
    /// The cubes to launch for each key head. They go round if there are more blocks.
    pub(super) query_blocks: usize,
    pub(super) key_blocks: usize,
    /// In decoding, the most partial results that are merged.
    pub(super) parts: Option<usize>,
    rows: usize,
    /// No slot is past this.
    slots: usize,
}

/// A schedule on the host.
struct List {
    entries: Vec<Entry>,
    query_blocks: Vec<Entry>,
    key_blocks: Vec<Entry>,
    /// The rows of each sequence, and the position of the first.
    places: Vec<(Range<usize>, usize)>,
}

/// Pages that some sequences have in common, or that one has to itself.
struct Stretch {
    sequences: Vec<usize>,
    pages: Range<usize>,
}

impl Schedule {
    /// For sequences whose keys and values are in a cache.
    pub fn prefill(like: &CubeTensor, heads: Heads, sequences: &[Sequence]) -> Self {
        List::whole(heads, sequences).upload(like, sequences)
    }

    /// For a prefix tree, in both directions. Each span is its rows, and the span that it follows.
    pub fn tree(like: &CubeTensor, heads: Heads, spans: &[(usize, Option<usize>)]) -> Self {
        let mut sequences = Vec::<Sequence>::new();
        let mut slot = 0;
        for &(rows, parent) in spans {
            let mut pages = parent.map_or(Vec::new(), |parent| sequences[parent].pages.clone());
            let own = (0..rows).step_by(PAGE);
            pages.extend(own.map(|at| Page { slot: slot + at, len: PAGE.min(rows - at) }));
            sequences.push(Sequence { rows, pages });
            slot += rows;
        }
        let mut list = List::whole(heads, &sequences);
        list.add_key_blocks(spans);
        list.upload(like, &sequences)
    }

    /// For decoding up to `rows` rows, in a cache of this many pages. It is idle until it is
    /// [given sequences](Schedule::set_sequences), and its launches are the same whatever they are.
    pub fn decoding(like: &CubeTensor, heads: Heads, rows: usize, cache_pages: usize) -> Self {
        let query_blocks = (CUBES_EACH * multiprocessors(&like.client)).div_ceil(heads.keys);
        let parts = 2 * (SHARED_LEVELS + 1) * rows + 2 * query_blocks;
        // Each part may be a block, and each sequence list every page. Few ever do.
        let room = 1 + rows + 2 * parts + rows * cache_pages;
        let entries = crate::buffer::empty(like, [4 * room], DType::U32);
        let slots = cache_pages * PAGE;
        let schedule =
            Self { entries, query_blocks, key_blocks: 0, parts: Some(parts), rows, slots };
        schedule.set_sequences(heads, &[]);
        schedule
    }

    /// Gives a decoding schedule its next step.
    pub fn set_sequences(&self, heads: Heads, sequences: &[Sequence]) {
        assert!(slots(sequences) <= self.slots, "a page is outside the cache");
        let mut list = List::new(sequences, self.rows);
        list.add_parts(heads, sequences, self.query_blocks, self.parts.unwrap_or(0));
        overwrite(&self.entries, &list.finish());
    }

    pub(super) fn warps(&self) -> usize {
        if self.parts.is_some() { DECODING_WARPS } else { PASS_WARPS }
    }

    pub(super) fn assert_within(&self, rows: usize, slots: usize) {
        assert!(rows == self.rows && self.slots <= slots, "a schedule does not fit its buffers");
    }

    /// The most query heads to a key head, so that a row's fit one cube.
    pub const MAX_GROUP: usize = DECODING_WARPS * TILE;
}

impl List {
    /// With the entries of `rows` rows. Those that no sequence has are stored nowhere.
    fn new(sequences: &[Sequence], rows: usize) -> Self {
        let mut entries = vec![Entry::default()];
        let mut places = Vec::new();
        for Sequence { rows, pages } in sequences {
            let first = entries.len();
            let len = pages.iter().map(|page| page.len).sum::<usize>();
            let backwards =
                pages.iter().rev().flat_map(|page| (page.slot..page.slot + page.len).rev());
            entries.extend(backwards.take(*rows).map(|slot| entry([slot, 0, 0, 0])));
            entries[first..].reverse();
            places.push((first - 1..first - 1 + rows, len - rows));
        }
        assert!(entries.len() <= 1 + rows);
        entries.resize(1 + rows, [NO_ROW, 0, 0, 0]);
        Self { entries, query_blocks: Vec::new(), key_blocks: Vec::new(), places }
    }

    /// Each block of queries meets all keys that it sees.
    fn whole(heads: Heads, sequences: &[Sequence]) -> Self {
        let mut list = Self::new(sequences, sequences.iter().map(|sequence| sequence.rows).sum());
        let limit = PASS_WARPS * TILE / heads.group;
        for (sequence, (rows, position)) in sequences.iter().zip(list.places.clone()) {
            let pages = list.add_pages(&sequence.pages, 0);
            let members =
                Vec::from_iter(rows.zip(position..).map(|(row, at)| entry([row, at, row, 0])));
            for members in members.chunks(limit) {
                let last = members[members.len() - 1][1];
                let seen = list.entries[pages.clone()].partition_point(|page| page[1] <= last);
                list.add_query_block(members, pages.start..pages.start + seen);
            }
        }
        list
    }

    /// A block of keys meets the rest of its span, and every span below that.
    fn add_key_blocks(&mut self, spans: &[(usize, Option<usize>)]) {
        let mut seers = vec![Vec::new(); spans.len()];
        for (index, (rows, position)) in self.places.iter().enumerate() {
            let page =
                |at: usize| entry([rows.start + at, position + at, PAGE.min(rows.len() - at), 0]);
            for above in std::iter::successors(Some(index), |span| spans[*span].1) {
                seers[above].extend((0..rows.len()).step_by(PAGE).map(page));
            }
        }
        for (pages, (rows, _)) in seers.into_iter().zip(spans) {
            let limit = KEY_WARPS * TILE;
            self.key_blocks.extend((0..*rows).step_by(limit).map(|at| {
                let passed = at / PAGE;
                entry([limit.min(rows - at), 0, self.entries.len() + passed, pages.len() - passed])
            }));
            self.entries.extend(pages);
        }
    }

    /// Cuts the keys into about `blocks` blocks, with at most `room` partial results. Shared pages are
    /// read once for all sequences that have them.
    fn add_parts(&mut self, heads: Heads, sequences: &[Sequence], blocks: usize, room: usize) {
        let stretches = stretches(sequences);
        let rows = |stretch: &Stretch| stretch.sequences.iter().map(|at| sequences[*at].rows).sum();
        let parts = |limit: usize| -> usize {
            stretches
                .iter()
                .map(|one| one.pages.len().div_ceil(limit).saturating_mul(rows(one)))
                .sum()
        };
        let pages: usize = stretches.iter().map(|stretch| stretch.pages.len()).sum();
        let mut limit = pages.div_ceil(blocks).max(MIN_PAGES);
        while parts(limit) > room {
            limit += limit / 2;
        }

        // A row's parts lie together, so their places are counted first.
        let mut counts = vec![0; sequences.len()];
        for Stretch { sequences, pages } in &stretches {
            sequences.iter().for_each(|at| counts[*at] += pages.len().div_ceil(limit) as u32);
        }
        let mut first = 0;
        for ((rows, _), count) in self.places.iter().zip(counts) {
            for row in rows.clone() {
                self.entries[1 + row][1] = first;
                first += count;
            }
        }
        for stretch in &stretches {
            let (before, own) = sequences[stretch.sequences[0]].pages.split_at(stretch.pages.start);
            let position = before.iter().map(|page| page.len).sum();
            let pages = self.add_pages(&own[..stretch.pages.len()], position);
            let even = pages.len().div_ceil(pages.len().div_ceil(limit));
            for start in (0..pages.len().div_ceil(limit)).map(|part| pages.start + part * even) {
                let members = self.next_parts(&stretch.sequences);
                for members in members.chunks(DECODING_WARPS * TILE / heads.group) {
                    self.add_query_block(
                        members,
                        start.min(pages.end)..pages.end.min(start + even),
                    );
                }
            }
        }
    }

    /// The rows of these sequences as members, each with one more part.
    fn next_parts(&mut self, sequences: &[usize]) -> Vec<Entry> {
        let places = sequences.iter().map(|at| self.places[*at].clone());
        let member = |(row, position): (usize, usize)| {
            let [_, first, count, _] = &mut self.entries[1 + row];
            *count += 1;
            [row as u32, position as u32, *first + *count - 1, 0]
        };
        places.flat_map(|(rows, position)| rows.zip(position..)).map(member).collect()
    }

    fn add_pages(&mut self, pages: &[Page], mut position: usize) -> Range<usize> {
        let first = self.entries.len();
        for page in pages {
            self.entries.push(entry([page.slot, position, page.len, 0]));
            position += page.len;
        }
        first..self.entries.len()
    }

    fn add_query_block(&mut self, members: &[Entry], pages: Range<usize>) {
        self.query_blocks.push(entry([
            self.entries.len(),
            members.len(),
            pages.start,
            pages.len(),
        ]));
        self.entries.extend(members);
    }

    /// The longest blocks come first, so that none is left running alone.
    fn finish(mut self) -> Vec<Entry> {
        for (at, mut blocks) in [(0, self.query_blocks), (2, self.key_blocks)] {
            blocks.sort_by_key(|block| Reverse(block[3]));
            (self.entries[0][at], self.entries[0][at + 1]) =
                (self.entries.len() as u32, blocks.len() as u32);
            self.entries.extend(blocks);
        }
        self.entries
    }

    fn upload(self, like: &CubeTensor, sequences: &[Sequence]) -> Schedule {
        Schedule {
            query_blocks: self.query_blocks.len(),
            key_blocks: self.key_blocks.len(),
            parts: None,
            rows: sequences.iter().map(|sequence| sequence.rows).sum(),
            slots: slots(sequences),
            entries: upload(like, &self.finish(), DType::U32),
        }
    }
}

/// Every page of every sequence, in one stretch each.
fn stretches(sequences: &[Sequence]) -> Vec<Stretch> {
    let mut found = Vec::new();
    let mut open = vec![(Vec::from_iter(0..sequences.len()), 0, 0)];
    while let Some((mut members, start, level)) = open.pop() {
        let rest = |member: usize| &sequences[member].pages[start..];
        members.retain(|member| !rest(*member).is_empty());
        members.sort_by_key(|member| rest(*member)[0]);
        for same in members.chunk_by(|a, b| level < SHARED_LEVELS && rest(*a)[0] == rest(*b)[0]) {
            let shared = |other: &usize| {
                rest(same[0]).iter().zip(rest(*other)).take_while(|(a, b)| a == b).count()
            };
            let end = start + same.iter().map(shared).min().unwrap_or(0);
            found.push(Stretch { sequences: same.into(), pages: start..end });
            open.push((same.into(), end, level + 1));
        }
    }
    found
}

fn slots(sequences: &[Sequence]) -> usize {
    let pages = sequences.iter().flat_map(|sequence| &sequence.pages);
    pages.map(|page| page.slot + page.len).max().unwrap_or(0)
}

fn entry(numbers: [usize; 4]) -> Entry {
    numbers.map(|number| number as u32)
}
