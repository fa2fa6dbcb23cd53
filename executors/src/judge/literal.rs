//! Python's literals, as its source and `repr` write them. Anything unusual is left to Python.

use rlcore::text::python_string;

/// As deep as a value may nest here.
pub(super) const MAX_DEPTH: usize = 32;

#[derive(Debug)]
pub(super) enum Literal {
    None,
    /// Also `True` and `False`, which equal 1 and 0.
    Int(i64),
    Float(f64),
    Str(String),
    List(Vec<Literal>),
    Tuple(Vec<Literal>),
    Set(Vec<Literal>),
    /// Each key, and then its value.
    Dict(Vec<Literal>),
}

/// The source that is yet to be read.
pub(super) struct Cursor<'a>(pub(super) &'a str);

impl Literal {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut cursor = Cursor(text);
        cursor.literal().filter(|_| cursor.0.is_empty())
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::None => false,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Str(text) => !text.is_empty(),
            Self::List(items) | Self::Tuple(items) | Self::Set(items) | Self::Dict(items) => {
                !items.is_empty()
            }
        }
    }

    /// Python's `==`, or `None` where the order of a set or a dict may hide that they are equal.
    pub(super) fn equals(&self, other: &Self) -> Option<bool> {
        use Literal::{Dict, Float, Int, List, Set, Str, Tuple};
        let all = |a: &[Self], b: &[Self]| {
            let mut pairs = a.iter().zip(b).map(|(a, b)| a.equals(b));
            pairs.try_fold(a.len() == b.len(), |all, one| Some(all & one?))
        };
        match (self, other) {
            (Self::None, Self::None) => Some(true),
            (Int(a), Int(b)) => Some(a == b),
            (Float(a), Float(b)) => Some(a == b),
            (Int(a), Float(b)) | (Float(b), Int(a)) => {
                Some(b.fract() == 0.0 && *b as i128 == i128::from(*a))
            }
            (Str(a), Str(b)) => Some(a == b),
            (List(a), List(b)) | (Tuple(a), Tuple(b)) => all(a, b),
            (Set(a), Set(b)) | (Dict(a), Dict(b)) => all(a, b).filter(|equal| *equal),
            _ => Some(false),
        }
    }
}

impl<'a> Cursor<'a> {
    /// Reads `token`, if it is next on this line.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        let rest = self.0.trim_start_matches(' ').strip_prefix(token);
        rest.map(|rest| self.0 = rest).is_some()
    }

    pub(super) fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    /// Reads a name or a number's digits, which may be none.
    pub(super) fn word(&mut self) -> &'a str {
        let text = self.0.trim_start_matches(' ');
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    /// Reads white space and comments, over any number of lines.
    pub(super) fn skip_blanks(&mut self) {
        self.0 = self.0.trim_ascii_start();
        while self.0.starts_with('#') {
            self.0 = self.0.trim_start_matches(|c| c != '\n' && c != '\r').trim_ascii_start();
        }
    }

    pub(super) fn literal(&mut self) -> Option<Literal> {
        self.nested(MAX_DEPTH)
    }

    /// Reads what `item` reads, between commas, up to `close`. Also says whether there was a comma.
    pub(super) fn items(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<bool> {
        let mut has_comma = false;
        loop {
            self.skip_blanks();
            if self.eat(close) {
                return Some(has_comma);
            }
            item(self)?;
            self.skip_blanks();
            if !self.eat(",") {
                return self.eat(close).then_some(has_comma);
            }
            has_comma = true;
        }
    }

    fn nested(&mut self, depth: usize) -> Option<Literal> {
        let depth = depth.checked_sub(1)?;
        let Some(close) = self.opening() else { return self.scalar() };
        let mut items = Vec::new();
        let mut colons = 0;
        let has_comma = self.items(close, |cursor| {
            items.push(cursor.nested(depth)?);
            if close == "}" && cursor.eat(":") {
                cursor.skip_blanks();
                items.push(cursor.nested(depth)?);
                colons += 1;
            }
            Some(())
        })?;
        match close {
            "]" => Some(Literal::List(items)),
            ")" if items.len() == 1 && !has_comma => items.pop(),
            ")" => Some(Literal::Tuple(items)),
            _ if items.len() == 2 * colons => Some(Literal::Dict(items)),
            _ => (colons == 0).then_some(Literal::Set(items)),
        }
    }

    /// Reads an opening bracket, and gives the one that closes it.
    fn opening(&mut self) -> Option<&'static str> {
        let pairs = [("[", "]"), ("(", ")"), ("{", "}")];
        pairs.into_iter().find(|(open, _)| self.eat(open)).map(|(_, close)| close)
    }

    fn scalar(&mut self) -> Option<Literal> {
        let mut chars = self.0.trim_start_matches(' ').chars();
        if let Some(quote @ ('\'' | '"')) = chars.next() {
            let text = python_string(&mut chars, quote)?;
            self.0 = chars.as_str();
            return Some(Literal::Str(text));
        }
        let start = self.0.trim_start_matches(' ');
        let is_negative = self.eat("-");
        match self.word() {
            "None" if !is_negative => return Some(Literal::None),
            "True" if !is_negative => return Some(Literal::Int(1)),
            "False" if !is_negative => return Some(Literal::Int(0)),
            word if !word.starts_with(|c: char| c.is_ascii_digit()) => return None,
            // Python refuses `07`.
            word if word.len() > 1 && word.starts_with('0') => return None,
            _ => {}
        }
        if self.eat(".") {
            self.word();
        }
        if start[..start.len() - self.0.len()].ends_with('e') && (self.eat("-") || self.eat("+")) {
            self.word();
        }
        let number = &start[..start.len() - self.0.len()];
        if number.contains(['.', 'e']) {
            return number.parse().ok().map(Literal::Float);
        }
        number.parse().ok().map(Literal::Int)
    }
}

#[test]
fn equality_is_pythons() {
    let equals = |a, b| Literal::parse(a)?.equals(&Literal::parse(b)?);
    for (a, b) in [("1", "True"), ("(2)", "2.0"), ("1e-07", "0.0000001"), ("['\\'',]", "[\"'\"]")] {
        assert_eq!(equals(a, b), Some(true), "{a} {b}");
    }
    let wide = ("9007199254740993", "9007199254740992.0");
    for (a, b) in [wide, ("(1,)", "[1]"), ("(1,)", "1"), ("[1]", "[1, 1]"), ("{}", "None")] {
        assert_eq!(equals(a, b), Some(false), "{a} {b}");
    }
    for (a, b) in [("[{1, 2}]", "[{2, 1}]"), ("{1: 2}", "{1: 3, 1: 2}")] {
        assert_eq!(equals(a, b), None, "{a} {b}");
    }
    for text in ["nan", "07", "1 + 1", "'a' 'b'", "'''a'''", "b'a'", "'\\x4'", "1j", "{1: 2, 3}"] {
        assert!(Literal::parse(text).is_none(), "{text}");
    }
}
