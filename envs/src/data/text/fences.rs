//! The fenced blocks of a completion, found in one pass.
//!
//! This follows CommonMark, and forgives what small models do to it: a fence that shares its line
//! with prose or code, a block that is never closed, and one that the prompt opened.

use super::reasoning;

/// A run of lines that may be code.
#[derive(Default)]
pub(crate) struct Block<'a> {
    /// The first word after the opening fence; empty if there is none.
    pub tag: &'a str,
    pub lines: Vec<&'a str>,
    /// Whether a closing fence ends it.
    pub closed: bool,
    /// Whether it is the start of the reply, up to a fence that closes nothing else.
    pub opened_by_prompt: bool,
}

#[derive(Clone, Copy)]
struct Fence<'a> {
    /// The backticks or tildes.
    marks: &'a str,
    /// The bytes before them on their line, if those are blank or a list's marker.
    indent: usize,
    tag: &'a str,
}

/// The blocks of `completion` outside its reasoning. A reply with no fence is one untagged block.
pub(crate) fn blocks(completion: &str) -> Vec<Block<'_>> {
    match divide(completion) {
        (blocks, prose) if blocks.is_empty() => vec![Block { lines: prose, ..Block::default() }],
        (blocks, _) => blocks,
    }
}

/// `completion` without its fenced blocks and its reasoning.
pub(crate) fn prose(completion: &str) -> String {
    divide(completion).1.join("\n")
}

/// Whether `completion` has a fenced block outside its reasoning.
pub(crate) fn any(completion: &str) -> bool {
    !divide(completion).0.is_empty()
}

/// The fenced blocks of `completion`, and the lines between them.
fn divide(completion: &str) -> (Vec<Block<'_>>, Vec<&str>) {
    let (mut blocks, mut prose) = (Vec::new(), Vec::new());
    let mut open: Option<(Fence, Block)> = None;
    // What stands before the first fence, if that has no tag.
    let mut lead = Vec::new();
    let mut rest = completion;
    while !rest.is_empty() {
        if open.is_none() && reasoning::starts(rest) {
            // Reasoning that was cut short hides the rest.
            rest = reasoning::after_leading(rest).unwrap_or_default();
            continue;
        }
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let mut line = line.trim_end_matches('\r');
        rest = after;
        if let Some((fence, mut block)) = open.take() {
            if let Some(last) = fence.closed_by(line) {
                block.lines.push(last);
                blocks.push(Block { closed: true, ..block });
                continue;
            } else if !fence.reopened_by(line) {
                block.lines.push(line);
                open = Some((fence, block));
                continue;
            }
            blocks.push(block);
        } else if let Some(after) = reasoning::after_unopened(line) {
            blocks.clear();
            prose.clear();
            lead.clear();
            line = after;
        }
        match Fence::opening(line) {
            Some(fence) => {
                if blocks.is_empty() && fence.tag.is_empty() {
                    lead.clone_from(&prose);
                    lead.extend(line.split(fence.marks).next());
                }
                open = Some((fence, Block { tag: fence.tag, ..Block::default() }));
            }
            None => prose.push(line),
        }
    }
    blocks.extend(open.map(|(_, block)| block));
    let has_odd_fence = blocks.iter().any(|block| block.tag.is_empty() && !block.closed);
    if has_odd_fence && ends_as_code(&lead) {
        blocks.insert(0, Block { tag: "", lines: lead, closed: true, opened_by_prompt: true });
    }
    (blocks, prose)
}

/// Whether the last of `lines` is more like code than like the words that introduce some.
fn ends_as_code(lines: &[&str]) -> bool {
    lines.iter().rfind(|line| !line.trim().is_empty()).is_some_and(|line| {
        let line = line.trim_end();
        let is_call = line.split_once('(').is_some_and(|(callee, _)| !callee.contains(' '));
        let is_statement = line.starts_with("def ") || line.contains(" = ");
        !line.ends_with([':', '.', '!', '?'])
            && (indent(line) > 0 || line.ends_with(['}', ';']) || is_call || is_statement)
    })
}

impl<'a> Block<'a> {
    pub(crate) fn is_blank(&self) -> bool {
        self.lines.iter().all(|line| line.trim().is_empty())
    }

    /// The lines, moved left until the first one starts at the margin.
    pub(crate) fn code(&self) -> String {
        format!("{}\n", self.at_margin().join("\n").trim_end())
    }

    /// The lines of [`Self::code`].
    pub(crate) fn at_margin(&self) -> Vec<&'a str> {
        let mut lines = self.lines.iter().skip_while(|line| line.trim().is_empty()).peekable();
        let margin = lines.peek().map_or(0, |first| indent(first));
        let mut lines = Vec::from_iter(lines.map(|line| &line[indent(line).min(margin)..]));
        while lines.pop_if(|line| line.trim().is_empty()).is_some() {}
        lines
    }
}

impl<'a> Fence<'a> {
    fn opening(line: &'a str) -> Option<Self> {
        let start = line.find("```").or_else(|| line.find("~~~"))?;
        let (before, from) = line.split_at(start);
        let info = from.trim_start_matches(from.chars().next()?);
        let marks = &from[..from.len() - info.len()];
        let mut words = info.split([' ', '\t', '{', '}', '.', ',', ':']).filter(|w| !w.is_empty());
        let tag = words.next().unwrap_or("");
        let leads = before.chars().all(|c| c.is_ascii_digit() || " \t-*.)".contains(c));
        // After prose, as in "Here it is: ```python", nothing but a tag may follow.
        let trails = marks.starts_with('`')
            && info.trim().chars().all(|c| c.is_alphanumeric() || "+#".contains(c));
        let indent = if leads { start } else { 0 };
        ((leads || trails) && !info.contains('`')).then_some(Self { marks, indent, tag })
    }

    /// If `line` closes this fence, the code that stands before the closing marks.
    fn closed_by<'l>(&self, line: &'l str) -> Option<&'l str> {
        let mark = self.marks.chars().next()?;
        let code = line.trim_end().strip_suffix(self.marks)?.trim_end_matches(mark);
        let closes = if code.trim().is_empty() {
            self.is_level_with(line)
        } else {
            // Comments are ruled with tildes, so only backticks may share a line with code.
            mark == '`' && !code.contains(mark)
        };
        closes.then_some(code)
    }

    /// Whether `line` starts the next block although this one was never closed.
    fn reopened_by(&self, line: &str) -> bool {
        self.is_level_with(line)
            && line.trim_start().starts_with(self.marks)
            && Fence::opening(line).is_some()
    }

    /// A fence that is indented further belongs to the code, as in a docstring.
    fn is_level_with(&self, line: &str) -> bool {
        indent(line) < self.indent + 4
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// `code` in a fence that nothing in it can close.
pub(crate) fn fenced(tag: &str, code: &str) -> String {
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{tag}\n{}\n{fence}", code.trim_end())
}
