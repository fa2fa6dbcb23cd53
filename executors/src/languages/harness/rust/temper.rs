//! The library that a Rust completion is linked with, to be called or tested.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A JSON value.
pub enum Node {
    Word(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

/// A type that a parameter may have.
pub trait Argument: Sized {
    fn read(node: &'static Node) -> Option<Self>;
}

/// A type that a result may have.
pub trait Show {
    fn show(&self) -> String;
}

pub fn argument<T: Argument>(node: &'static Node) -> T {
    T::read(node).unwrap_or_else(|| panic!("the function asks for {}", std::any::type_name::<T>()))
}

pub fn show<T: Show>(value: &T) -> String {
    value.show()
}

/// Calls `call` with each list of arguments on stdin, and reports what it gives.
pub fn calls(call: fn(&'static [Node]) -> String) {
    let mut input = String::new();
    std::io::stdin().read_to_string(&mut input).unwrap();
    for case in items(read(&input)).unwrap() {
        match attempt(&|| call(items(case).unwrap())) {
            Ok(json) => tell(&format!("value {json}")),
            Err(message) => tell(&format!("raised panic: {message}")),
        }
    }
    std::process::exit(0)
}

/// Runs each test, with whether it must panic.
pub fn tests(tests: &[(fn(), bool)], secret: u64) {
    let failures = tests.iter().filter_map(|&(test, must_panic)| {
        match attempt(&|| (test(), String::new()).1) {
            Ok(_) => must_panic.then(|| "failed a test did not panic".into()),
            Err(_) if must_panic => None,
            Err(message) if message.starts_with("assertion") => Some(format!("failed {message}")),
            Err(message) => Some(format!("raised panic: {message}")),
        }
    });
    let failures: Vec<String> = failures.collect();
    tell(&format!("counted {secret} {} {}", tests.len() - failures.len(), tests.len()));
    tell(failures.first().unwrap_or(&format!("passed {secret}")));
    std::process::exit(0)
}

fn attempt(work: &dyn Fn() -> String) -> Result<String, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let fixed = payload.downcast_ref::<&str>().map(|text| text.to_string());
        fixed.or_else(|| payload.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

fn tell(line: &str) {
    let mut stdout = std::io::stdout().lock();
    let _ = write!(stdout, "\n\x1e{}\n", line.replace('\n', " ")).and_then(|()| stdout.flush());
}

fn read(mut json: &str) -> &'static Node {
    Box::leak(Box::new(parse(&mut json)))
}

/// Panics on what is not JSON.
fn parse(rest: &mut &str) -> Node {
    *rest = rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
    let mut chars = rest.chars();
    match chars.next().unwrap() {
        opener @ ('[' | '{') => {
            *rest = chars.as_str();
            let mut items = Vec::new();
            while !rest.trim_start().starts_with([']', '}']) {
                items.push(parse(rest));
            }
            *rest = &rest.trim_start()[1..];
            if opener == '[' { Node::List(items) } else { Node::Map(items) }
        }
        '"' => {
            let mut units = Vec::new();
            loop {
                match chars.next().unwrap() {
                    '"' => break,
                    '\\' => units.push(match chars.next().unwrap() {
                        'u' => u16::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16).unwrap(),
                        c => "btnfr".find(c).map_or(c as u16, |index| [8, 9, 10, 12, 13][index]),
                    }),
                    c => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
                }
            }
            *rest = chars.as_str();
            Node::Text(String::from_utf16_lossy(&units))
        }
        _ => {
            let word;
            (word, *rest) = rest.split_at(rest.find([' ', '\t', '\r', '\n', ',', ']', '}']).unwrap());
            Node::Word(word.into())
        }
    }
}

fn items(node: &'static Node) -> Option<&'static [Node]> {
    if let Node::List(items) = node { Some(items) } else { None }
}

fn join(opener: char, items: &mut dyn Iterator<Item = String>, closer: char) -> String {
    format!("{opener}{}{closer}", items.collect::<Vec<_>>().join(", "))
}

fn entry(key: String, value: String) -> String {
    format!("{}: {value}", if key.starts_with('"') { key } else { key.show() })
}

macro_rules! words {
    ($($kind:ty)*) => {$(
        impl Argument for $kind {
            fn read(node: &'static Node) -> Option<Self> {
                // A map's keys are always text.
                let (Node::Word(word) | Node::Text(word)) = node else { return None };
                word.parse().ok()
            }
        }
        impl Show for $kind {
            fn show(&self) -> String {
                format!("{self:?}").replace("inf", "Infinity")
            }
        }
    )*};
}
words!(bool i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);

macro_rules! lists {
    ($($kind:ident $(: $($bound:ident)+)?),*) => {$(
        impl<T: Argument $($(+ $bound)+)?> Argument for $kind<T> {
            fn read(node: &'static Node) -> Option<Self> {
                items(node)?.iter().map(T::read).collect()
            }
        }
    )*};
}
lists!(Vec, VecDeque, BTreeSet: Ord, HashSet: Hash Eq);

macro_rules! shown_lists {
    ($($kind:ty),*) => {$(
        impl<T: Show> Show for $kind {
            fn show(&self) -> String {
                join('[', &mut self.iter().map(T::show), ']')
            }
        }
    )*};
}
shown_lists!([T], Vec<T>, VecDeque<T>, BTreeSet<T>);

macro_rules! maps {
    ($($kind:ident: $($bound:ident)+),*) => {$(
        impl<K: Argument $(+ $bound)+, V: Argument> Argument for $kind<K, V> {
            fn read(node: &'static Node) -> Option<Self> {
                let Node::Map(items) = node else { return None };
                let key = |node: &'static Node| match node {
                    Node::Text(json) => K::read(node).or_else(|| K::read(read(&format!("{json} ")))),
                    _ => None,
                };
                items.chunks(2).map(|pair| key(&pair[0]).zip(V::read(&pair[1]))).collect()
            }
        }
        impl<K: Show, V: Show> Show for $kind<K, V> {
            fn show(&self) -> String {
                join('{', &mut self.iter().map(|(key, value)| entry(key.show(), value.show())), '}')
            }
        }
    )*};
}
maps!(BTreeMap: Ord, HashMap: Hash Eq);

macro_rules! tuples {
    ($(($($name:ident $index:tt)*))*) => {$(
        impl<$($name: Argument),*> Argument for ($($name,)*) {
            fn read(node: &'static Node) -> Option<Self> {
                Some(($($name::read(items(node)?.get($index)?)?,)*))
            }
        }
        impl<$($name: Show),*> Show for ($($name,)*) {
            fn show(&self) -> String {
                join('[', &mut [$(self.$index.show()),*].into_iter(), ']')
            }
        }
    )*};
}
tuples!((A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5));

macro_rules! arguments {
    ($([$($generics:tt)*] $kind:ty, $node:ident => $value:expr;)*) => {$(
        impl<$($generics)*> Argument for $kind {
            fn read($node: &'static Node) -> Option<Self> {
                $value
            }
        }
    )*};
}
arguments! {
    [] (), _node => Some(());
    [] &str, node => if let Node::Text(text) = node { Some(text) } else { None };
    [] String, node => <&str>::read(node).map(Into::into);
    [] char, node => <&str>::read(node)?.parse().ok();
    [T: Argument] &T, node => Some(Box::leak(Box::new(T::read(node)?)));
    [T: Argument] &mut T, node => Some(Box::leak(Box::new(T::read(node)?)));
    [T: Argument] &[T], node => Some(Vec::read(node)?.leak());
    [T: Argument] &mut [T], node => Some(Vec::read(node)?.leak());
    [T: Argument, const N: usize] [T; N], node => Vec::read(node)?.try_into().ok();
    [T: Argument] Option<T>, node => match node {
        Node::Word(word) if word == "null" => Some(None),
        _ => T::read(node).map(Some),
    };
}

macro_rules! results {
    ($([$($generics:tt)*] $kind:ty, $value:ident => $json:expr;)*) => {$(
        impl<$($generics)*> Show for $kind {
            fn show(&self) -> String {
                let $value = self;
                $json
            }
        }
    )*};
}
results! {
    [] (), _nothing => "null".into();
    [] str, text => {
        let escape = |c: char| match c {
            '\0'..' ' | '"' | '\\' => format!("\\u{:04x}", c as u32),
            _ => c.into(),
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    };
    [] String, text => text.as_str().show();
    [] char, letter => letter.to_string().show();
    [T: Show + ?Sized] &T, value => T::show(value);
    [T: Show + ?Sized] &mut T, value => T::show(value);
    [T: Show] HashSet<T>, items => {
        // Its own order differs from run to run.
        join('[', &mut items.iter().map(T::show).collect::<BTreeSet<_>>().into_iter(), ']')
    };
    [T: Show + ?Sized] Box<T>, value => T::show(value);
    [T: Show, const N: usize] [T; N], items => items.as_slice().show();
    [T: Show] Option<T>, value => value.as_ref().map_or("null".into(), T::show);
    [T: Show, E: std::fmt::Debug] Result<T, E>, value => value.as_ref().unwrap().show();
}
