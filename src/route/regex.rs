//! Regexes that shards share, searched with caches that they do not.

use regex_automata::Input;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::primitives::NonMaxUsize;
use regex_syntax::hir::{Hir, HirKind};
use rustc_hash::FxHashMap;

use crate::config::Pattern;

/// Every regex of a router; equal ones are compiled once.
#[derive(Debug, Default)]
pub(super) struct Regexes {
    compiled: Vec<Regex>,
    ids: FxHashMap<String, RegexId>,
}

impl Regexes {
    pub fn add(&mut self, pattern: &Pattern) -> Result<RegexId, String> {
        if let Some(id) = self.id(pattern) {
            return Ok(id);
        }
        // Paths are short and the index has already looked for literals, so the engines that are
        // slow to build would not repay it.
        let engines = Regex::config()
            .utf8_empty(false)
            .auto_prefilter(false)
            .dfa(false)
            .onepass(false)
            .nfa_size_limit(Some(LARGEST_PROGRAM))
            .hybrid_cache_capacity(LARGEST_CACHE);
        let regex = Regex::builder().configure(engines).build_from_hir(pattern.syntax());
        let regex = regex.map_err(|_| {
            format!("the regex {:?} is too large; lower its repeat counts", pattern.as_str())
        })?;
        let id = RegexId(self.compiled.len());
        self.compiled.push(regex);
        self.ids.insert(pattern.as_str().into(), id);
        Ok(id)
    }

    pub fn id(&self, pattern: &Pattern) -> Option<RegexId> {
        self.ids.get(pattern.as_str()).copied()
    }

    pub fn caches(&self) -> Caches {
        Caches(vec![None; self.compiled.len()])
    }

    pub fn is_match(&self, id: RegexId, text: &[u8], caches: &mut Caches) -> bool {
        let (regex, cache) = self.with_cache(id, caches);
        regex.search_half_with(cache, &Input::new(text).earliest(true)).is_some()
    }

    /// The first group, or the whole match of a regex that has none.
    pub fn capture<'a>(
        &self,
        id: RegexId,
        text: &'a [u8],
        caches: &mut Caches,
    ) -> Option<&'a [u8]> {
        let (regex, cache) = self.with_cache(id, caches);
        let mut slots = [None::<NonMaxUsize>; 4];
        let slots = &mut slots[..2 * regex.captures_len().min(2)];
        regex.search_slots_with(cache, &Input::new(text), slots)?;
        let [start, end] = *slots.last_chunk()?;
        text.get(start?.get()..end?.get())
    }

    fn with_cache<'a>(&self, id: RegexId, caches: &'a mut Caches) -> (&Regex, &'a mut Cache) {
        let regex = &self.compiled[id.0];
        (regex, caches.0[id.0].get_or_insert_with(|| Box::new(regex.create_cache())))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RegexId(usize);

/// Each is made at its regex's first use, so a reload costs a shard nothing for the others.
#[derive(Debug)]
pub(super) struct Caches(Vec<Option<Box<Cache>>>);

/// Sets of literals, of each of which every match holds at least one.
pub(super) fn required_literals(syntax: &Hir) -> Vec<Vec<&[u8]>> {
    match syntax.kind() {
        HirKind::Literal(literal) => vec![vec![&literal.0]],
        HirKind::Capture(group) => required_literals(&group.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => required_literals(&repeat.sub),
        HirKind::Concat(parts) => parts.iter().flat_map(required_literals).collect(),
        HirKind::Alternation(branches) => {
            let best =
                |branch| required_literals(branch).into_iter().max_by_key(|set| shortest(set));
            let sets: Option<Vec<_>> = branches.iter().map(best).collect();
            sets.map(|sets| sets.concat()).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn shortest(literals: &[&[u8]]) -> usize {
    literals.iter().map(|literal| literal.len()).min().unwrap_or(0)
}

const LARGEST_PROGRAM: usize = 1 << 20;
/// Per regex and shard.
const LARGEST_CACHE: usize = 128 << 10;
